//! One event in, and one answer out. Clients run the tool when a hook crashes or is late, so the work
//! is on a thread that the caller's outlives.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use oncegate::visible;
use oncegate_api::Connection;

use crate::client::Client;
use crate::event::{Event, Stage};
use crate::session::{Answer, Session};
use crate::terms::Terms;

/// For all but the wait for a person. With the default wait, it is within each client's default timeout.
pub const WORK_SECONDS: u64 = 8;
/// Each client stops at this status if it comes with a reason, whatever the event was.
const STOP: u8 = 2;

/// What the hook's process prints and ends with.
#[derive(Default)]
pub struct Reply {
    /// A line of JSON, or nothing.
    pub stdout: String,
    /// A line for people, or nothing.
    pub stderr: String,
    /// The exit status.
    pub status: u8,
}

/// Answers one event, as JSON text. It blocks, and never for long past `terms.wait`.
/// Reading the event and opening the gate can fail or hang too. `connect` is told whether the event
/// brings a prompt.
pub fn respond(
    client: Client,
    terms: &Terms,
    read: impl FnOnce() -> Result<String> + Send + 'static,
    connect: impl FnOnce(bool) -> Result<Connection> + Send + 'static,
) -> Reply {
    let stage = Arc::new(OnceLock::new());
    let (sender, receiver) = mpsc::channel();
    let own_stage = Arc::clone(&stage);
    let own_terms = terms.clone();
    // If no thread can be made, the sender is dropped, as in a crash.
    _ = std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
        let answer = read().and_then(|text| work(client, &own_terms, &text, &own_stage, connect));
        _ = sender.send(answer);
    });
    let mut outcome = receiver.recv_timeout(Duration::from_secs(WORK_SECONDS));
    if matches!(outcome, Err(RecvTimeoutError::Timeout))
        && stage.get().is_some_and(|stage| stage.is_before_call())
    {
        outcome = receiver.recv_timeout(terms.wait);
    }
    let outcome = outcome.unwrap_or_else(|failure| match failure {
        RecvTimeoutError::Timeout => Err(anyhow!("the gate gave no answer in time")),
        RecvTimeoutError::Disconnected => Err(anyhow!("the hook has crashed")),
    });
    match (stage.get().copied(), outcome) {
        (Some(stage), Ok(answer)) => reply(client, stage, answer),
        (Some(stage), Err(error)) if stage.is_before_call() => {
            reply(client, stage, Answer::Refuse(format!("the call has not run, since {error:#}")))
        }
        // The user's typing goes on, and less is vouched.
        (Some(_), Err(error)) => {
            Reply { stderr: labelled(&format!("{error:#}")), ..Reply::default() }
        }
        (None, outcome) => {
            let cause = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
            Reply { status: STOP, ..reply(client, Stage::BeforeTool, Answer::Refuse(cause)) }
        }
    }
}

fn work(
    client: Client,
    terms: &Terms,
    text: &str,
    known: &OnceLock<Stage>,
    connect: impl FnOnce(bool) -> Result<Connection>,
) -> Result<Answer> {
    let stage = Stage::of(text, client == Client::Claude)?;
    known.get_or_init(|| stage);
    if stage == Stage::Idle {
        return Ok(Answer::Pass);
    }
    let event: Event = serde_json::from_str(text).context("the event cannot be read")?;
    let session = Session::open(client, terms, &event, || connect(stage == Stage::Prompt))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(session.answer(stage))
}

fn reply(client: Client, stage: Stage, answer: Answer) -> Reply {
    let line = |word, reason: &str| format!("{}\n", client.verdict(stage, word, reason.trim_end()));
    match answer {
        Answer::Allow if client.takes_allow() && stage == Stage::BeforeTool => {
            Reply { stdout: line("allow", "Oncegate has allowed this call"), ..Reply::default() }
        }
        Answer::Pass | Answer::Allow => Reply::default(),
        Answer::Ask(reason) => {
            Reply { stdout: line("ask", &labelled(&reason)), ..Reply::default() }
        }
        Answer::Refuse(reason) => {
            let reason = labelled(&reason);
            Reply { stdout: line("deny", &reason), stderr: reason, status: 0 }
        }
    }
}

fn labelled(text: &str) -> String {
    format!("Oncegate: {}\n", visible(text))
}
