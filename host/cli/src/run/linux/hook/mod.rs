//! A client's events from inside. Any program there can forge one, so none vouches for anything, and
//! each becomes a call of a tool that lets nothing leave.

mod commands;
mod line;

use std::path::Path;

use anyhow::{Context, Result};
use oncegate::{Decision, SESSION_PREFIX, visible};
use oncegate_api::wire::Arguments;
use oncegate_egress::tunnel::Terms;
use oncegate_executor::explain;
use oncegate_hook::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::report::Report;

const SHELLS: [&str; 4] = ["Bash", "bash", "Monitor", "run_shell_command"];
const SEARCHES: [&str; 3] = ["WebSearch", "google_web_search", "web_search"];
/// Of a tool's input, which can be a whole file.
const LOGGED_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    session_id: String,
    #[serde(default)]
    cwd: String,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
}

pub(super) struct Hook<'h> {
    pub(super) client: Client,
    pub(super) terms: &'h Terms,
    pub(super) report: &'h Report,
    pub(super) root: &'h Path,
}

impl Hook<'_> {
    /// What the client is to read, if anything.
    pub(super) async fn answer(&self, event: &str) -> Result<Option<Value>> {
        let event: Event = serde_json::from_str(event).context("the event cannot be read")?;
        Ok(match event.hook_event_name.as_str() {
            "PreToolUse" | "BeforeTool" => self.before(&event).await,
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" => self.after(&event),
            _ => None,
        })
    }

    async fn before(&self, event: &Event) -> Option<Value> {
        let name = event.tool_name.as_str();
        let line = event.tool_input.get("command").and_then(Value::as_str);
        let line = line.filter(|_| SHELLS.contains(&name));
        let input = event.tool_input.to_string();
        let input = input.get(..input.floor_char_boundary(LOGGED_BYTES));
        let is_providers =
            SEARCHES.contains(&name) || self.client == Client::Gemini && name == "web_fetch";
        let (tool, arguments) = match line {
            Some(line) => {
                let discards = commands::discards_work(line, &self.root.to_string_lossy());
                (
                    "confined_shell",
                    json!({"command": line, "cwd": event.cwd, "discards_work": discards}),
                )
            }
            None if is_providers => {
                ("provider_search", json!({"client": self.client.name(), "input": input}))
            }
            None => ("confined_tool", json!({"name": name, "input": input})),
        };
        let mut call = self.terms.call(tool, Arguments(arguments.to_string()));
        call.task = Some(format!("{SESSION_PREFIX}inside {}", event.session_id));
        let waiting =
            |decision: &mut Decision| (self.terms.on_pending)(&format!("{name:.64}"), decision);
        match self.terms.executor.clear_within(&call, self.terms.wait, waiting).await {
            Ok(permit) => permit.begin().done(None).await,
            Err(decision) => {
                let reason = explain(&decision);
                self.report.add(&reason);
                return Some(self.client.refusal(&format!("Oncegate: {}", visible(&reason))));
            }
        }
        let rewritten = line.and_then(commands::with_outside).and_then(|line| {
            let mut input = event.tool_input.as_object()?.clone();
            input.insert("command".into(), line.into());
            Some(input)
        });
        self.allow(rewritten.map(Value::from))
    }

    fn allow(&self, input: Option<Value>) -> Option<Value> {
        let mut output = json!({"hookEventName": "PreToolUse", "permissionDecision": "allow"});
        match (self.client, input) {
            (Client::Gemini | Client::Codex, None) => return None,
            (Client::Gemini, Some(input)) => output = json!({"tool_input": input}),
            (_, Some(input)) => drop(output.as_object_mut()?.insert("updatedInput".into(), input)),
            (_, None) => {}
        }
        Some(json!({"hookSpecificOutput": output}))
    }

    fn after(&self, event: &Event) -> Option<Value> {
        let refusals = self.report.take_untold();
        let context = format!("Oncegate: {}", visible(&refusals.join(" ")));
        let output = json!({"hookEventName": event.hook_event_name, "additionalContext": context});
        (!refusals.is_empty()).then(|| match self.client {
            Client::Copilot => json!({"additionalContext": context}),
            _ => json!({"hookSpecificOutput": output}),
        })
    }
}
