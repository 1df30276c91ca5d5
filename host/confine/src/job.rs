//! The gate stands where the program would: it passes signals on, stops when the program does, and
//! ends as it did.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use signal_hook::consts::signal::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
    SIGWINCH,
};
use signal_hook::iterator::Signals;

use crate::channel::{Channel, Event, Keeper, Order};
use crate::terminal::Terminal;

/// How the program ended.
pub enum Ending {
    /// With this status.
    Exited(u8),
    /// By this signal.
    Killed(i32),
    /// For this reason.
    NotStarted(String),
}

/// Shuts a socket down when it is dropped.
pub(crate) struct ShutDown<'s>(pub(crate) &'s UnixStream);

impl Ending {
    /// Ends this process in the same way.
    pub fn imitate(&self) -> ! {
        std::process::exit(match *self {
            Self::Exited(status) => status.into(),
            Self::NotStarted(_) => 127,
            Self::Killed(signal) => {
                // A dump of this process would hold the gate's keys.
                _ = rustix::process::set_dumpable_behavior(
                    rustix::process::DumpableBehavior::NotDumpable,
                );
                _ = signal_hook::low_level::emulate_default_handler(signal);
                128 + signal
            }
        })
    }
}

pub(crate) fn catch_signals() -> Result<Signals> {
    let passed =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH];
    Ok(Signals::new(passed)?)
}

pub(crate) fn wait(
    mut signals: Signals,
    keeper: &Keeper,
    events: &Channel,
    terminal: Option<&Terminal>,
) -> Result<Ending> {
    let catching = signals.handle();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for signal in signals.forever() {
                match (signal, terminal) {
                    (SIGWINCH, Some(terminal)) => terminal.resize(),
                    _ => drop(keeper.ask(&Order::Signal(signal), &[])),
                }
            }
        });
        let ending = follow(keeper, events, terminal);
        catching.close();
        ending
    })
}

fn follow(keeper: &Keeper, events: &Channel, terminal: Option<&Terminal>) -> Result<Ending> {
    loop {
        match events.receive()?.0 {
            Event::Exited(status) => return Ok(Ending::Exited(status)),
            Event::Killed(signal) => return Ok(Ending::Killed(signal)),
            // With no terminal, nobody would let this process go on.
            Event::Stopped if terminal.is_none() => {}
            Event::Stopped => {
                // The watch stops with this process, so all inside stops too.
                keeper.ask(&Order::SignalAll(SIGSTOP), &[])?;
                terminal.inspect(|terminal| terminal.give_back());
                signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
                terminal.inspect(|terminal| terminal.take_over());
                keeper.ask(&Order::SignalAll(SIGCONT), &[])?;
            }
        }
    }
}

impl Drop for ShutDown<'_> {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Read);
    }
}
