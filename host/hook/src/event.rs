//! One event of any client, as far as the gate needs it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use oncegate::Digest;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// A result can be large, and its event should still settle the call.
pub const EVENT_BYTES_MAX: usize = 32 << 20;
pub(crate) const SKILL_COMMAND: &str = "PreSkillShellCommand";
/// Gemini CLI puts the text of an `@file` after this.
const ATTACHMENT: &str = "--- Content from referenced ";
/// An editor puts these before what its user has typed.
const EDITOR_TAGS: [&str; 2] = ["ide_opened_file", "ide_selection"];
const ORDERING: &str = "wait_for_previous";
const IDLE_EVENTS: &str = "SessionStart Stop SubagentStart SubagentStop Notification \
    PreCompact PreCompress AfterAgent BeforeModel AfterModel BeforeToolSelection";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Prompt,
    BeforeTool,
    /// A command in a skill's text, which Claude Code runs as it loads the skill.
    BeforeSkillCommand,
    AfterTool,
    End,
    /// Nothing that concerns the gate.
    Idle,
}

/// Clients add members often, so unknown ones are passed over. Those of a tool's input are not.
#[derive(Deserialize)]
pub(crate) struct Event {
    session_id: String,
    cwd: Option<String>,
    prompt: Option<String>,
    /// Who wrote the prompt, if it was not the user.
    source: Option<Value>,
    permission_mode: Option<String>,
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

/// What is read first, so that a fault in the rest is answered as its stage needs.
#[derive(Deserialize)]
struct Heading {
    #[serde(alias = "hookEventName")]
    hook_event_name: String,
    cursor_version: Option<Value>,
    timestamp: Option<Value>,
    transcript_path: Option<Value>,
    tool_name: Option<Value>,
}

impl Stage {
    /// `is_claudes` says that the hook was installed for Claude Code.
    pub(crate) fn of(text: &str, is_claudes: bool) -> Result<Self> {
        let heading: Heading = serde_json::from_str(text).context("the event cannot be read")?;
        Ok(match heading.hook_event_name.as_str() {
            _ if is_claudes && heading.is_from_editor() => Self::Idle,
            "UserPromptSubmit" | "BeforeAgent" => Self::Prompt,
            "PreToolUse" | "BeforeTool" => Self::BeforeTool,
            SKILL_COMMAND => Self::BeforeSkillCommand,
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" => Self::AfterTool,
            "SessionEnd" => Self::End,
            name if IDLE_EVENTS.split(' ').any(|idle| idle == name) => Self::Idle,
            name => bail!("this version does not know the event `{name:.64}`"),
        })
    }

    pub(crate) fn is_before_call(self) -> bool {
        matches!(self, Self::BeforeTool | Self::BeforeSkillCommand)
    }
}

impl Heading {
    /// Cursor and VS Code run Claude Code's hooks for agents of their own, whose tools are others.
    /// INVARIANT: nothing that Claude Code's model can write makes this true.
    fn is_from_editor(&self) -> bool {
        let text =
            |member: &Option<Value>| member.as_ref().and_then(Value::as_str).map(str::to_owned);
        let is_editors_tool =
            |name: String| name.starts_with(char::is_lowercase) && !name.starts_with("mcp__");
        let is_vs_code = self.timestamp.is_some()
            && (text(&self.transcript_path).is_some_and(|path| path.contains("copilot-chat"))
                || text(&self.tool_name).is_some_and(is_editors_tool));
        self.cursor_version.is_some() || is_vs_code
    }
}

impl Event {
    pub(crate) fn session(&self) -> &str {
        self.parent_agent_id.as_deref().unwrap_or(&self.session_id)
    }

    pub(crate) fn cwd(&self) -> Result<&str> {
        self.cwd
            .as_deref()
            .filter(|cwd| Path::new(cwd).is_absolute())
            .context("the event has no absolute `cwd`")
    }

    /// Nothing for a subagent's prompt, a scheduled one, or a client's own notice such as
    /// `<task-notification>`. What a client adds to a prompt is left out.
    pub(crate) fn typed_words(&self) -> Option<&str> {
        let is_subagents = self.agent_id.is_some() || self.parent_agent_id.is_some();
        let is_users =
            self.source.as_ref().is_none_or(|source| source == "user" || source == "sdk");
        let mut text = self.prompt.as_deref().filter(|_| is_users && !is_subagents)?.trim_start();
        while let Some(tag) = EDITOR_TAGS.iter().find(|tag| text.starts_with(&format!("<{tag}>"))) {
            // The last one, since a selection could hold the tag that ends it.
            text = text.rsplit_once(&format!("</{tag}>"))?.1.trim_start();
        }
        text.split(ATTACHMENT).next().filter(|text| !text.starts_with('<'))
    }

    /// Whether the client is in a mode in which it asks its user.
    pub(crate) fn shows_prompts(&self) -> bool {
        matches!(self.permission_mode.as_deref(), Some("default" | "acceptEdits" | "plan"))
    }

    /// Empty if the event has none.
    pub(crate) fn tool_name(&self) -> String {
        match &self.mcp_context {
            Some(McpContext { server_name, tool_name }) => {
                format!("mcp__{server_name}__{tool_name}")
            }
            None => self.tool_name.clone().unwrap_or_default(),
        }
    }

    /// JSON text, without the member by which Gemini CLI's model orders any tool's calls.
    pub(crate) fn tool_input(&self) -> Result<Cow<'_, str>> {
        let text = self.tool_input.as_ref().context("the event has no `tool_input`")?.get();
        let may_be_ordered = text.contains(ORDERING)
            && (self.mcp_context.is_some() || !self.tool_name().starts_with("mcp__"));
        if !may_be_ordered || !text.starts_with('{') {
            return Ok(text.into());
        }
        check_is_strict(text)?;
        let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        members.remove(ORDERING);
        Ok(serde_json::to_string(&members)?.into())
    }

    /// The same before a call and after it.
    pub(crate) fn call_key(&self) -> Result<Digest> {
        let which = match &self.tool_use_id {
            Some(id) => id.clone(),
            None => serde_json::from_str::<Value>(&self.tool_input()?)?.to_string(),
        };
        let name = self.tool_name();
        Ok(Digest::of_parts(&[self.session_id.as_bytes(), name.as_bytes(), which.as_bytes()]))
    }

    /// As an MCP proxy reads one: structured content, or else a sole text that is JSON.
    pub(crate) fn result(&self) -> Option<String> {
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

/// Parsers differ on a key that stands twice, which this one refuses.
pub(crate) fn check_is_strict(input: &str) -> Result<()> {
    match oncegate_json::parse_in_order(input, 64) {
        Ok(_) => Ok(()),
        Err(cause) => bail!("its input cannot be read: {cause}"),
    }
}
