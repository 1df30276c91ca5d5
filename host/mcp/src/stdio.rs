//! One client on standard input and output.

use std::sync::Arc;
use std::time::Duration;

use oncegate::Caller;
use oncegate_api::Connection;
use oncegate_api::wire::CallRequest;
use oncegate_executor::Unlimited;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use crate::message::{self, MESSAGE_BYTES_MAX};
use crate::oauth::Account;
use crate::refusals::record_malformed;
use crate::session::{Origin, Session};

/// How long requests may still run once the client has closed the proxy's input.
const DRAIN: Duration = Duration::from_secs(5);

/// Serves one client on standard input and output, until it closes them.
pub async fn serve_stdio(
    gate: Connection,
    caller: Caller,
    task: Option<String>,
    upstream: Account,
    target: String,
    line_bytes: usize,
) -> std::io::Result<()> {
    let (session, (out, mut lines)) =
        (Session::new(gate, upstream, target), mpsc::channel::<message::Object>(64));
    let (mut notices, listener) = (session.notices.subscribe(), Arc::downgrade(&session));
    let writer = tokio::spawn(async move {
        let mut stdout = tokio::io::stdout();
        loop {
            let message = tokio::select! {
                biased;
                message = lines.recv() => match message { Some(message) => message, None => return std::io::Result::Ok(()) },
                // A stateless client hears only what it subscribes to.
                Ok(notice) = notices.recv() => match listener.upgrade().is_some_and(|session| session.is_legacy()) {
                    true => notice,
                    false => continue,
                },
            };
            stdout.write_all((message.to_line() + "\n").as_bytes()).await?;
            stdout.flush().await?;
        }
    });
    let origin =
        Origin { caller, task, out, headers: None, still_holds: None, memory: Arc::new(Unlimited) };
    let (mut stdin, mut line, mut is_rest) =
        (BufReader::with_capacity(64 << 10, tokio::io::stdin()), Vec::new(), false);
    let most = line_bytes.max(MESSAGE_BYTES_MAX);
    while (&mut stdin).take(most as u64 + 1).read_until(b'\n', &mut line).await? > 0 {
        let is_cut = line.len() > most && !line.ends_with(b"\n");
        let read = match std::mem::replace(&mut is_rest, is_cut) {
            false if is_cut || line.trim_ascii_end().len() > line_bytes => {
                Some(Err(message::too_large(&line, line_bytes)))
            }
            false if !line.trim_ascii().is_empty() => Some(message::read(&line)),
            _ => None,
        };
        match read {
            // What follows `initialize` depends on it, whether or not the client waits.
            Some(Ok(message)) if message.text("method") == "initialize" => {
                if let Some(task) = session.receive(&message, origin.clone()) {
                    _ = task.await;
                }
            }
            Some(Ok(message)) => drop(session.receive(&message, origin.clone())),
            Some(Err(refusal)) => {
                let call = CallRequest::by(&origin.caller, origin.task.clone(), &session.target);
                record_malformed(&session.executor, &call, &refusal.part("error")).await;
                _ = origin.out.send(refusal).await;
            }
            None => {}
        }
        line.clear();
        line.shrink_to(line_bytes);
    }
    _ = tokio::time::timeout(DRAIN, session.executor.finish()).await;
    session.close();
    // Those that were stopped may have a charge to give back.
    _ = tokio::time::timeout(DRAIN, session.executor.finish()).await;
    drop(origin);
    writer.await?
}
