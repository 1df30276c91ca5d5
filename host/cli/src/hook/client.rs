//! What differs between the clients: where their settings are, and how they are answered.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Client {
    Claude,
    Codex,
    Gemini,
    Copilot,
}

impl Client {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
        }
    }

    pub(super) fn before_tool(self) -> &'static str {
        if self == Self::Gemini { "BeforeTool" } else { "PreToolUse" }
    }

    /// The events that bring a prompt or a result.
    pub(super) fn other_events(self) -> &'static [&'static str] {
        match self {
            Self::Claude | Self::Copilot => {
                &["UserPromptSubmit", "PostToolUse", "PostToolUseFailure"]
            }
            Self::Codex => &["UserPromptSubmit", "PostToolUse"],
            Self::Gemini => &["BeforeAgent", "AfterTool"],
        }
    }

    pub(super) fn project_settings(self, project: &Path) -> PathBuf {
        project.join(match self {
            Self::Claude => ".claude/settings.json",
            Self::Codex => ".codex/hooks.json",
            Self::Gemini => ".gemini/settings.json",
            Self::Copilot => ".github/hooks/oncegate.json",
        })
    }

    pub(super) fn user_settings(self) -> Result<PathBuf> {
        Ok(self.home()?.join(match self {
            Self::Claude | Self::Gemini => "settings.json",
            Self::Codex => "hooks.json",
            Self::Copilot => "hooks/oncegate.json",
        }))
    }

    /// The client's folder for this account.
    pub(super) fn home(self) -> Result<PathBuf> {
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
    pub(super) fn entry(self, command: &str, seconds: u64, is_before_tool: bool) -> Value {
        let handler = match self {
            Self::Copilot => {
                return json!({"type": "command", "bash": command, "timeoutSec": seconds});
            }
            Self::Claude if is_before_tool => {
                json!({"type": "command", "command": command, "timeout": seconds, "onFailure": "block"})
            }
            Self::Gemini => {
                json!({"type": "command", "command": command, "timeout": seconds * 1000})
            }
            _ => json!({"type": "command", "command": command, "timeout": seconds}),
        };
        json!({"hooks": [handler]})
    }

    pub(super) fn refusal(self, reason: &str) -> Value {
        self.verdict("deny", reason)
    }

    /// What skips the client's own prompt. Codex takes no such answer.
    pub(super) fn explicit_allow(self) -> Option<Value> {
        (self != Self::Codex).then(|| self.verdict("allow", "Oncegate has allowed this call"))
    }

    fn verdict(self, word: &str, reason: &str) -> Value {
        match self {
            Self::Gemini => json!({"decision": word, "reason": reason}),
            _ => json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": word, "permissionDecisionReason": reason,
            }}),
        }
    }
}
