//! The commands that a confined program runs. Each hands its work to the gate outside.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use oncegate_confine::{DOOR, is_inside};
use oncegate_hook::EVENT_BYTES_MAX;

use super::messages::{Answer, Request};
use crate::output::{Status, note};
use crate::run::Outside;

pub(crate) fn outside(outside: &Outside) -> Result<Status> {
    ensure!(is_inside(), "this works only inside `oncegate run`; here, run the command itself");
    let status =
        ask(&Request::Outside { words: outside.words.clone(), cwd: std::env::current_dir()? })?;
    std::process::exit(status.into())
}

/// Inside, a hook and an MCP proxy have no gate to open. Their options are passed over, since only the
/// gate says who calls.
pub(super) fn pass_on() -> Option<ExitCode> {
    let words =
        Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let words = Vec::from_iter(words.iter().flat_map(|word| word.splitn(2, '=')));
    let asked = match words.as_slice() {
        ["hook", client, ..] if super::clients::named(client).is_some() && is_inside() => {
            let event = oncegate::read_text(Path::new("-"), EVENT_BYTES_MAX, "an event");
            event
                .map_err(Into::into)
                .and_then(|event| ask(&Request::Hook { client: (*client).into(), event }))
        }
        ["mcp", options @ ..] if is_inside() => {
            let name = options.iter().skip_while(|word| **word != "--upstream").nth(1)?;
            ask(&Request::Server { name: (*name).into() })
        }
        _ => return None,
    };
    Some(ExitCode::from(asked.unwrap_or_else(|error| {
        note(&format!("oncegate: {error:#}"));
        Status::Error as u8
    })))
}

fn ask(request: &Request) -> Result<u8> {
    let mut door = UnixStream::connect_addr(&SocketAddr::from_abstract_name(DOOR)?)
        .context("the gate outside cannot be reached")?;
    door.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    let mut answers = BufReader::new(door.try_clone()?);
    let mut line = String::new();
    while answers.read_line(&mut line)? > 0 {
        match serde_json::from_str(&std::mem::take(&mut line))? {
            Answer::Output(bytes) => write(io::stdout(), &bytes)?,
            Answer::Errors(bytes) => write(io::stderr(), &bytes)?,
            Answer::Status(status) => return Ok(status),
            Answer::Open => {
                std::thread::spawn(move || {
                    _ = pass_lines(io::stdin().lock(), &door);
                    door.shutdown(Shutdown::Write)
                });
                return Ok(pass_lines(answers, io::stdout()).map(|()| 0)?);
            }
        }
    }
    bail!("the gate outside has given no answer")
}

fn pass_lines(from: impl BufRead, mut to: impl Write) -> io::Result<()> {
    from.lines().try_for_each(|line| write(&mut to, (line? + "\n").as_bytes()))
}

fn write(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes)?;
    stream.flush()
}
