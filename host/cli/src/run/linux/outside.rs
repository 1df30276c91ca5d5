//! The gate's side of `outside`: one call, and then that very command, once.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use oncegate::{Code, Decision};
use oncegate_api::wire::Arguments;
use oncegate_confine::{Hooks, Outside};
use oncegate_egress::tunnel::Terms;
use oncegate_executor::explain;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc::Sender;

use super::messages::Answer;

pub(super) struct Commands {
    pub(super) terms: Terms,
    pub(super) outside: Outside,
    /// Where the forms that only look pass unasked.
    pub(super) unasked_in: Vec<PathBuf>,
}

/// Ends a command and its children if it is dropped, as when whoever asked has gone.
struct Group(Option<Pid>);

impl Commands {
    pub(super) async fn run(
        &self,
        words: &[String],
        cwd: &Path,
        answers: &Sender<Answer>,
    ) -> Result<u8> {
        let line = Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ");
        let arguments = json!({"command": line, "cwd": cwd});
        let mut call = self.terms.call("outside", Arguments(arguments.to_string()));
        call.attributes
            .get_or_insert_default()
            .insert("roots".into(), json!(self.unasked_in).to_string());
        let refused = |decision: &Decision| {
            let reason = format!("`{line:.200}` has not run outside. {}", explain(decision));
            (self.terms.on_refusal)(&reason);
            anyhow!(reason)
        };
        if let Err(fault) = self.outside.check(words, cwd) {
            let refusal = Decision::new(Code::ValueNotAllowed, format!("{fault:#}"));
            return Err(refused(&self.terms.executor.refuse(&call, refusal).await));
        }
        let waiting =
            |decision: &mut Decision| (self.terms.on_pending)(&format!("`{line:.200}`"), decision);
        let cleared = self.terms.executor.clear_within(&call, self.terms.wait, waiting).await;
        let permit = cleared.map_err(|decision| refused(&decision))?;
        ensure!(
            serde_json::from_str::<Value>(permit.arguments())? == arguments,
            "the policy spells this command or its folder differently, so it has not run"
        );
        let was_seen = !self.terms.gate.intent(permit.intent_id())?.approvers.is_empty();
        let hooks = if was_seen { Hooks::Run } else { Hooks::Skip };
        let (command, prepared) =
            tokio::task::block_in_place(|| self.outside.prepare(words, cwd, hooks))?;

        let running = permit.begin();
        let mut command = tokio::process::Command::from(command);
        let mut child = match command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => {
                running.failed().await;
                return Err(error).context("the command does not start");
            }
        };
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        tokio::join!(
            pass_on(child.stdout.take(), Answer::Output, answers),
            pass_on(child.stderr.take(), Answer::Errors, answers)
        );
        let status = child.wait().await?;
        // Its id may now be another process's.
        group.0 = None;
        // A status other than 0 does not prove that nothing happened.
        running.done(None).await;
        tokio::task::block_in_place(|| self.outside.finish(prepared))?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            _ = rustix::process::kill_process_group(leader, Signal::KILL);
        }
    }
}

async fn pass_on(
    stream: Option<impl AsyncRead + Unpin>,
    as_answer: fn(Vec<u8>) -> Answer,
    answers: &Sender<Answer>,
) {
    let Some(mut stream) = stream else { return };
    let mut bytes = Vec::with_capacity(16 << 10);
    while let Ok(1..) = stream.read_buf(&mut bytes).await {
        _ = answers.send(as_answer(bytes.split_off(0))).await;
    }
}

fn quoted(word: &str) -> String {
    match !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-./:=_,@+".contains(c))
    {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
