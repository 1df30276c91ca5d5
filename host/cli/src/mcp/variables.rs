//! References to variables in a client's entry, in each client's spelling.

use std::path::Path;

use anyhow::{Context, Result, bail};
use oncegate_executor::path_text;
use regex_lite::{Captures, Regex};

use super::dialect::Dialect;

pub(super) struct Variables<'v> {
    reference: Option<Regex>,
    project: Option<&'v Path>,
}

impl<'v> Variables<'v> {
    pub(super) fn new(dialect: Dialect, file: &Path, project: Option<&'v Path>) -> Result<Self> {
        let is_claudes = file.ends_with(".mcp.json") || file.ends_with(".claude.json");
        let pattern = match dialect {
            Dialect::Codex | Dialect::Zed => None,
            Dialect::OpenCode => Some(r"\{(?<name>(?:env|file):[^}]+)\}"),
            Dialect::Common if !is_claudes => {
                Some(r"\$\{(?<name>[^}]+)\}|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)")
            }
            _ => Some(r"\$\{(?<name>[^}]+)\}"),
        };
        Ok(Self { reference: pattern.map(Regex::new).transpose()?, project })
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        self.reference.as_ref().is_some_and(|reference| reference.is_match(text))
    }

    /// The text as the client would read it if it were started here and now.
    pub(super) fn fill_in(&self, text: &str) -> Result<String> {
        self.replace(text, |found| {
            if let Some(bare) = found.name("bare") {
                // A password may hold a dollar sign, and clients leave what names no variable.
                let name = bare.as_str();
                return Ok(std::env::var(name).unwrap_or_else(|_| format!("${name}")));
            }
            let name = found.name("name").map_or("", |name| name.as_str());
            match self.folder(name)? {
                Some(folder) => Ok(folder),
                None => variable(name),
            }
        })
    }

    /// For what the gate stores, which must not follow a variable that may change.
    pub(super) fn fill_in_folders(&self, text: &str) -> Result<String> {
        self.replace(text, |found| {
            let name = found.name("name").or(found.name("bare")).map_or("", |name| name.as_str());
            self.folder(name)?.with_context(|| {
                format!(
                    "only its client can fill in `{name}`; give the value to `oncegate mcp add`"
                )
            })
        })
    }

    fn folder(&self, name: &str) -> Result<Option<String>> {
        let folder = match name {
            "workspaceFolder" | "workspaceRoot" => self.project.map(Path::to_owned),
            "userHome" | "HOME" | "env:HOME" => dirs::home_dir(),
            _ => None,
        };
        Ok(folder.as_deref().map(path_text).transpose()?)
    }

    fn replace(
        &self,
        text: &str,
        value: impl Fn(&Captures<'_>) -> Result<String>,
    ) -> Result<String> {
        let Some(reference) = &self.reference else { return Ok(text.into()) };
        let values: Result<Vec<_>> =
            reference.captures_iter(text).map(|found| value(&found)).collect();
        let mut values = values?.into_iter();
        Ok(reference.replace_all(text, |_: &Captures<'_>| values.next().unwrap_or_default()).into())
    }
}

/// `NAME`, `env:NAME` or `NAME:-DEFAULT`.
pub(super) fn variable(reference: &str) -> Result<String> {
    let reference = reference.strip_prefix("env:").unwrap_or(reference);
    if let Some((name, default)) = reference.split_once(":-") {
        return Ok(std::env::var(name).unwrap_or_else(|_| default.into()));
    }
    if reference.contains(':') {
        bail!("only its client can fill in `{reference}`; give the value to `oncegate mcp add`");
    }
    std::env::var(reference)
        .ok()
        .with_context(|| format!("it needs the variable {reference}, which is not set"))
}
