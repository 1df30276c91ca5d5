//! Where each client lists its servers, and what it calls their parts.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use crate::client_file::ClientFile;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// Claude Code and Desktop, Gemini CLI, Copilot CLI, Cursor and most others.
    Common,
    VsCode,
    VsCodeSettings,
    Codex,
    OpenCode,
    Zed,
}

impl Dialect {
    pub(super) const ALL: [Self; 6] =
        [Self::Common, Self::VsCode, Self::VsCodeSettings, Self::Codex, Self::OpenCode, Self::Zed];

    /// The one that the file's own client reads.
    pub(super) fn of(file: &ClientFile) -> Result<Self> {
        let path = std::path::absolute(&file.path)?;
        if let Some(dialect) = file.is_toml().then_some(Self::Codex).or(Self::of_path(&path)) {
            return Ok(dialect);
        }
        let is_used = |dialect: &Self| match dialect {
            Self::OpenCode => dialect.servers(&file.value).next().is_some(),
            _ => dialect.list(&file.value).is_some(),
        };
        match Vec::from_iter(Self::ALL.into_iter().filter(is_used)).as_slice() {
            [] => Ok(Self::Common),
            [only] => Ok(*only),
            [first, second, ..] => bail!(
                "{} has both `{}` and `{}`; keep the one that its client reads",
                path.display(),
                first.keys().join("."),
                second.keys().join(".")
            ),
        }
    }

    fn of_path(path: &Path) -> Option<Self> {
        let folder = path.parent()?;
        let in_profile = folder.parent().is_some_and(|above| above.ends_with("User/profiles"));
        let is_vs_code = folder.ends_with(".vscode") || folder.ends_with("User") || in_profile;
        let is_zed = ["zed", ".zed", "Zed"].iter().any(|name| folder.ends_with(name));
        match path.file_name()?.to_str()? {
            "mcp.json" if is_vs_code => Some(Self::VsCode),
            "settings.json" if is_vs_code => Some(Self::VsCodeSettings),
            "settings.json" if is_zed => Some(Self::Zed),
            "opencode.json" | "opencode.jsonc" => Some(Self::OpenCode),
            _ => None,
        }
    }

    /// The way from the top of the file to the list.
    pub(super) fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Common => &["mcpServers"],
            Self::VsCode => &["servers"],
            Self::VsCodeSettings => &["mcp", "servers"],
            Self::Codex => &["mcp_servers"],
            Self::OpenCode => &["mcp"],
            Self::Zed => &["context_servers"],
        }
    }

    pub(super) fn list(self, settings: &Value) -> Option<&Value> {
        self.keys().iter().try_fold(settings, |value, key| value.get(key))
    }

    pub(super) fn servers(self, settings: &Value) -> impl Iterator<Item = (&String, &Value)> {
        // VS Code and Gemini CLI keep other things under `mcp`.
        let is_server = move |entry: &Value| {
            let has = |key| entry.get(key).is_some_and(|value| !value.is_object());
            self != Self::OpenCode || ["type", "command", "url"].into_iter().any(has)
        };
        let list = self.list(settings).and_then(Value::as_object).into_iter().flatten();
        list.filter(move |(_, entry)| is_server(entry))
    }

    pub(super) fn env_key(self) -> &'static str {
        if self == Self::OpenCode { "environment" } else { "env" }
    }

    /// Makes `entry` start `program`.
    pub(super) fn set_command(
        self,
        entry: &mut Map<String, Value>,
        program: &str,
        args: &[String],
    ) {
        if self == Self::OpenCode {
            entry.insert("type".into(), json!("local"));
            entry.insert("command".into(), json!([&[program.to_owned()], args].concat()));
            return;
        }
        if entry.contains_key("type") && !entry.contains_key("command") {
            entry.insert("type".into(), json!("stdio"));
        }
        entry.insert("command".into(), json!(program));
        entry.insert("args".into(), json!(args));
    }
}
