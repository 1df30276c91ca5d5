//! What differs between the clients: where their settings are, and how they are answered.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::event::{SKILL_COMMAND, Stage};

/// A coding agent.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[expect(missing_docs, reason = "they would be help text that only repeats the names")]
pub enum Client {
    Claude,
    Codex,
    Gemini,
    Copilot,
}

impl Client {
    /// Its program, which is also its agent and its target.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
        }
    }

    /// The events that come before a call, with the one for its tools first.
    pub fn events_before_calls(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["PreToolUse", SKILL_COMMAND],
            Self::Codex | Self::Copilot => &["PreToolUse"],
            Self::Gemini => &["BeforeTool"],
        }
    }

    /// The events that bring a prompt, a result or the conversation's end.
    pub fn other_events(self) -> &'static [&'static str] {
        match self {
            Self::Claude => {
                &["UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "SessionEnd"]
            }
            Self::Copilot => &["UserPromptSubmit", "PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["UserPromptSubmit", "PostToolUse"],
            Self::Gemini => &["BeforeAgent", "AfterTool"],
        }
    }

    /// The files in a project from which it loads hooks, with the most personal one first.
    pub fn project_settings(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[".claude/settings.local.json", ".claude/settings.json"],
            Self::Codex => &[".codex/hooks.json"],
            Self::Gemini => &[".gemini/settings.json"],
            Self::Copilot => &[".github/hooks/oncegate.json"],
        }
    }

    /// The file from which it loads hooks in every folder.
    pub fn user_settings(self) -> Result<PathBuf> {
        Ok(self.home()?.join(match self {
            Self::Claude | Self::Gemini => "settings.json",
            Self::Codex => "hooks.json",
            Self::Copilot => "hooks/oncegate.json",
        }))
    }

    /// The client's folder for this account.
    pub fn home(self) -> Result<PathBuf> {
        let moved = std::env::var_os(match self {
            Self::Claude => "CLAUDE_CONFIG_DIR",
            Self::Codex => "CODEX_HOME",
            Self::Gemini => "GEMINI_CLI_HOME",
            Self::Copilot => "COPILOT_HOME",
        });
        let own = format!(".{}", self.name());
        Ok(match moved.filter(|folder| !folder.is_empty()).map(PathBuf::from) {
            Some(folder) if self == Self::Gemini => folder.join(own),
            Some(folder) => folder,
            None => dirs::home_dir().context("this account has no home folder")?.join(own),
        })
    }

    /// What its settings list under an event, to run `command` for up to `seconds`.
    pub fn entry(self, command: &str, seconds: u64, is_before_call: bool) -> Value {
        let handler = match self {
            Self::Copilot => {
                return json!({"type": "command", "bash": command, "timeoutSec": seconds});
            }
            Self::Claude | Self::Codex if is_before_call => {
                json!({"type": "command", "command": command, "timeout": seconds, "onFailure": "block"})
            }
            Self::Gemini => {
                json!({"type": "command", "command": command, "timeout": seconds * 1000})
            }
            _ => json!({"type": "command", "command": command, "timeout": seconds}),
        };
        json!({"hooks": [handler]})
    }

    /// Whether an allow skips its own prompt. Codex takes no such answer, and Gemini CLI ignores it.
    pub(crate) fn takes_allow(self) -> bool {
        matches!(self, Self::Claude | Self::Copilot)
    }

    /// The answer that stops a tool.
    pub fn refusal(self, reason: &str) -> Value {
        self.verdict(Stage::BeforeTool, "deny", reason)
    }

    pub(crate) fn verdict(self, stage: Stage, word: &str, reason: &str) -> Value {
        let event = if stage == Stage::BeforeSkillCommand { SKILL_COMMAND } else { "PreToolUse" };
        match self {
            Self::Gemini => json!({"decision": word, "reason": reason}),
            _ => json!({"hookSpecificOutput": {
                "hookEventName": event, "permissionDecision": word, "permissionDecisionReason": reason,
            }}),
        }
    }
}
