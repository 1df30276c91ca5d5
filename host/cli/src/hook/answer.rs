//! One event in, and one answer out. Clients run the tool when a hook crashes or is late, so the work
//! is on a thread that this one outlives.

use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use oncegate::visible;

use super::client::Client;
use super::event::{self, Event, Moment};
use super::session::{Session, Terms, Verdict};
use crate::options::GlobalOptions;
use crate::output::{Status, note};

/// For all but the wait for a person. With the default wait, it is within each client's default timeout.
pub(super) const WORK_SECONDS: u64 = 8;

pub(super) fn answer(options: &GlobalOptions, client: Client, terms: &Terms) -> Status {
    let (moment, (sender, receiver)) = (Arc::new(OnceLock::new()), mpsc::channel());
    let given = (options.clone(), terms.clone(), moment.clone());
    // If no thread can be made, the sender is dropped, as in a crash.
    _ = std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
        let (options, terms, moment) = given;
        _ = sender.send(work(&options, client, &terms, &moment));
    });
    let mut outcome = receiver.recv_timeout(Duration::from_secs(WORK_SECONDS));
    if matches!(outcome, Err(RecvTimeoutError::Timeout))
        && moment.get() == Some(&Moment::BeforeTool)
    {
        outcome = receiver.recv_timeout(Duration::from_secs(terms.wait.into()));
    }
    let outcome = outcome.unwrap_or_else(|failure| match failure {
        RecvTimeoutError::Timeout => Err(anyhow!("the gate gave no answer in time")),
        RecvTimeoutError::Disconnected => Err(anyhow!("the hook has crashed")),
    });

    match (moment.get(), outcome) {
        (Some(Moment::BeforeTool), Ok(Verdict::Allow)) => {
            let explicit = client.explicit_allow().filter(|_| terms.skip_prompts);
            explicit.map_or(Status::Success, |allow| print(&allow))
        }
        (_, Ok(Verdict::Allow)) => Status::Success,
        (_, Ok(Verdict::Refuse(reason))) => refuse(client, &reason),
        (Some(Moment::BeforeTool), Err(error)) => {
            refuse(client, &format!("the call has not run, since {error:#}"))
        }
        // The user's typing goes on, and less is vouched.
        (Some(_), Err(error)) => {
            note(&format!("Oncegate: {error:#}"));
            Status::Success
        }
        // Whatever the event was, each client stops at this status if it comes with a reason.
        (None, Err(error)) => {
            refuse(client, &format!("{error:#}"));
            Status::Error
        }
    }
}

fn work(
    options: &GlobalOptions,
    client: Client,
    terms: &Terms,
    known: &OnceLock<Moment>,
) -> Result<Verdict> {
    let text = oncegate::read_text(Path::new("-"), event::BYTES_MAX, "an event")?;
    let moment = Moment::of(&text)?;
    known.get_or_init(|| moment);
    if moment == Moment::Idle {
        return Ok(Verdict::Allow);
    }
    let event: Event = serde_json::from_str(&text).context("the event cannot be read")?;
    let session = Session::open(options, client, terms, &event)?;
    match moment {
        Moment::BeforeTool => session.authorize(),
        Moment::Prompt => session.say().map(|()| Verdict::Allow),
        Moment::AfterTool | Moment::Idle => session.settle().map(|()| Verdict::Allow),
    }
}

fn refuse(client: Client, reason: &str) -> Status {
    let reason = format!("Oncegate: {}", visible(reason));
    note(&reason);
    print(&client.refusal(&reason))
}

fn print(answer: &serde_json::Value) -> Status {
    if writeln!(std::io::stdout(), "{answer}").is_ok() { Status::Success } else { Status::Error }
}
