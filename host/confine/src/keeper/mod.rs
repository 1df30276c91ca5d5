//! The first process inside. It mounts, makes sockets and starts the program, as the gate tells it.
//! The program cannot signal or trace it, and when it ends the kernel ends all else inside.

mod mounts;
mod powers;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use mounts::Mounts;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::channel::{Channel, Event, Launch, Order, Reply};

pub(crate) const ROLE: &str = "--as-keeper";
/// So that a server inside which accepts nobody cannot hold up a cover.
const CONNECT_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
struct State {
    mounts: Mounts,
    program: Option<Pid>,
}

pub(crate) fn keep() -> Result<()> {
    anyhow::ensure!(rustix::process::getpid().is_init(), "only `oncegate run` starts a keeper");
    powers::shield()?;
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut state = State::default();
    // When the gate has gone, so does the sandbox.
    while let Ok((order, files)) = channel.receive() {
        match state.obey(order, files) {
            Ok(made) => channel.send(&Reply::Ok(()), made.as_ref().map(AsFd::as_fd).as_slice())?,
            Err(error) => channel.send(&Reply::Err(format!("{error:#}")), &[])?,
        }
    }
    Ok(())
}

impl State {
    fn obey(&mut self, order: Order, files: Vec<OwnedFd>) -> Result<Option<OwnedFd>> {
        match order {
            Order::Prepare(folders) => self.mounts = Mounts::prepare(folders)?,
            Order::Cover(covers) => self.mounts.cover_all(covers)?,
            Order::Listen(port) => {
                return Ok(Some(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.into()));
            }
            Order::Door => {
                let address = SocketAddr::from_abstract_name(crate::DOOR)?;
                return Ok(Some(UnixListener::bind_addr(&address)?.into()));
            }
            Order::Connect(port) => {
                let connect = |address| TcpStream::connect_timeout(&address, CONNECT_TIME);
                let stream = connect((Ipv4Addr::LOCALHOST, port).into())
                    .or_else(|_| connect((Ipv6Addr::LOCALHOST, port).into()))?;
                return Ok(Some(stream.into()));
            }
            Order::Start(launch) => self.program = Some(start(launch, files)?),
            Order::SignalAll(number) => {
                let signal = Signal::from_raw(number).context("there is no such signal")?;
                // The group 1 stands for each process that the keeper can see, but for itself.
                _ = rustix::process::kill_process_group(Pid::INIT, signal);
            }
            Order::Signal(number) => {
                let program = self.program.context("no program runs")?;
                let signal = Signal::from_raw(number).context("there is no such signal")?;
                // A terminal sends these to the whole job.
                if matches!(signal, Signal::Int | Signal::Quit | Signal::Tstp | Signal::Cont) {
                    rustix::process::kill_process_group(program, signal)?;
                } else {
                    rustix::process::kill_process(program, signal)?;
                }
            }
        }
        Ok(None)
    }
}

fn start(launch: Launch, files: Vec<OwnedFd>) -> Result<Pid> {
    let [input, output, errors, events] =
        <[OwnedFd; 4]>::try_from(files).map_err(|_| anyhow!("a stream is missing"))?;
    let terminal = [&input, &output, &errors].into_iter().find(|stream| stream.is_terminal());
    let terminal = terminal.map(OwnedFd::try_clone).transpose()?;
    rustix::process::setsid()?;
    if let Some(terminal) = &terminal {
        rustix::process::ioctl_tiocsctty(terminal)?;
    }
    powers::withhold_from_children()?;
    let (name, arguments) = launch.words.split_first().context("no program is named")?;
    let mut command = Command::new(name);
    command.args(arguments).env_clear().envs(launch.variables).current_dir(launch.cwd);
    command.stdin(input).stdout(output).stderr(errors).process_group(0);
    let child = command.spawn().with_context(|| format!("cannot start {}", name.display()))?;
    let program = Pid::from_child(&child);
    if let Some(terminal) = &terminal {
        // It may have ended already, or have stopped because it used the terminal first.
        _ = rustix::termios::tcsetpgrp(terminal, program);
        _ = rustix::process::kill_process_group(program, Signal::Cont);
    }
    std::thread::spawn(move || report(program, &Channel(events.into())));
    Ok(program)
}

/// Collects every process that ends inside, and tells the gate about the program's own fate.
fn report(program: Pid, events: &Channel) -> Result<()> {
    loop {
        let changed = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::UNTRACED))?;
        let Some((_, status)) = changed.filter(|(process, _)| *process == program) else {
            continue;
        };
        let event = match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Event::Exited(code as u8),
            (_, Some(signal)) => Event::Killed(signal as i32),
            _ => Event::Stopped,
        };
        events.send(&event, &[])?;
    }
}
