//! One event of any client, as far as the gate needs it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use oncegate::Digest;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// A result can be large, and its event should still settle the call.
pub(super) const BYTES_MAX: usize = 32 << 20;
const IDLE_EVENTS: &str = "SessionStart SessionEnd Stop SubagentStart SubagentStop Notification \
    PreCompact PreCompress AfterAgent BeforeModel AfterModel BeforeToolSelection";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    Prompt,
    BeforeTool,
    AfterTool,
    /// Nothing that concerns the gate.
    Idle,
}

/// Clients add members often, so unknown ones are passed over. Those of a tool's input are not.
#[derive(Deserialize)]
pub(super) struct Event {
    session_id: String,
    cwd: Option<String>,
    prompt: Option<String>,
    /// Present for a subagent.
    agent_id: Option<String>,
    /// Copilot gives a subagent a session of its own, and names its parent's here.
    parent_agent_id: Option<String>,
    tool_name: Option<String>,
    tool_input: Option<Box<RawValue>>,
    tool_use_id: Option<String>,
    #[serde(alias = "tool_result")]
    tool_response: Option<Value>,
    mcp_context: Option<McpContext>,
}

#[derive(Deserialize)]
struct McpContext {
    server_name: String,
    tool_name: String,
}

impl Moment {
    /// Reads only the event's name, so that a fault in the rest is answered as its moment needs.
    pub(super) fn of(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Named {
            hook_event_name: String,
        }
        let named: Named = serde_json::from_str(text).context("the event cannot be read")?;
        Ok(match named.hook_event_name.as_str() {
            "UserPromptSubmit" | "BeforeAgent" => Self::Prompt,
            "PreToolUse" | "BeforeTool" => Self::BeforeTool,
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" => Self::AfterTool,
            name if IDLE_EVENTS.split(' ').any(|idle| idle == name) => Self::Idle,
            name => bail!("this version does not know the event `{name:.64}`"),
        })
    }
}

impl Event {
    pub(super) fn session(&self) -> &str {
        self.parent_agent_id.as_deref().unwrap_or(&self.session_id)
    }

    pub(super) fn cwd(&self) -> Result<&str> {
        self.cwd
            .as_deref()
            .filter(|cwd| Path::new(cwd).is_absolute())
            .context("the event has no absolute `cwd`")
    }

    /// Nothing for a subagent's prompt, or for a client's own notice such as `<task-notification>`.
    pub(super) fn typed_words(&self) -> Option<&str> {
        let is_subagents = self.agent_id.is_some() || self.parent_agent_id.is_some();
        self.prompt.as_deref().filter(|text| !is_subagents && !text.trim_start().starts_with('<'))
    }

    /// The tool's name, and its input as JSON text.
    pub(super) fn tool(&self) -> Result<(String, &str)> {
        let name = match &self.mcp_context {
            Some(McpContext { server_name, tool_name }) => {
                format!("mcp__{server_name}__{tool_name}")
            }
            None => self.tool_name.clone().context("the event has no `tool_name`")?,
        };
        Ok((name, self.tool_input.as_ref().context("the event has no `tool_input`")?.get()))
    }

    /// The same before a call and after it.
    pub(super) fn call_key(&self) -> Result<Digest> {
        let (name, input) = self.tool()?;
        let which = match &self.tool_use_id {
            Some(id) => id.clone(),
            None => serde_json::from_str::<Value>(input)?.to_string(),
        };
        Ok(Digest::of_parts(&[self.session_id.as_bytes(), name.as_bytes(), which.as_bytes()]))
    }

    /// As an MCP proxy reads one: structured content, or else a sole text that is JSON.
    pub(super) fn result(&self) -> Option<String> {
        let response = self.tool_response.as_ref()?;
        let has = |key| {
            response
                .get(key)
                .is_some_and(|value| !matches!(value, Value::Null | Value::Bool(false)))
        };
        if has("error") || has("isError") {
            return None;
        }
        if has("structuredContent") {
            return response.get("structuredContent").map(Value::to_string);
        }
        let inner = ["content", "llmContent", "text_result_for_llm"]
            .iter()
            .find_map(|key| response.get(key));
        let text = match inner.unwrap_or(response) {
            Value::String(text) => text.as_str(),
            Value::Array(blocks) if let [block] = blocks.as_slice() => {
                block.get("text")?.as_str()?
            }
            other => return other.is_object().then(|| other.to_string()),
        };
        serde_json::from_str::<&RawValue>(text).is_ok().then(|| text.into())
    }
}
