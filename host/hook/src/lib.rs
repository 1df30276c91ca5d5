//! The gate in front of a coding agent's own tools. It turns a client's events into calls, tells the
//! policy what only the disk can show, and leaves each decision to the executor.
//!
//! This crate is a part of the `oncegate` command.

mod advice;
mod aliases;
mod client;
mod event;
mod housekeeping;
mod notes;
mod own_prompt;
mod paths;
mod project;
mod reach;
mod respond;
mod session;
mod terms;
mod tools;

pub use client::Client;
pub use event::EVENT_BYTES_MAX;
pub use project::{check_gate_is_outside, project_of};
pub use respond::{Reply, WORK_SECONDS, respond};
pub use terms::Terms;

/// For fuzzing: runs each reader on an event, and returns the call of a built-in tool.
#[doc(hidden)]
pub fn read_call(text: &str) -> Option<oncegate_api::wire::CallRequest> {
    event::Stage::of(text, true).ok()?;
    let event: event::Event = serde_json::from_str(text).ok()?;
    _ = (event.call_key(), event.typed_words(), event.result());
    let disk = paths::Disk { cwd: event.cwd().ok()?, trees: &[] };
    let call =
        tools::ToolCall::built_in(&event.tool_name(), &event.tool_input().ok()?, &disk).ok()??;
    let arguments = oncegate_api::wire::Arguments(call.arguments);
    Some(oncegate_api::wire::CallRequest { tool: call.tool, arguments, ..Default::default() })
}
