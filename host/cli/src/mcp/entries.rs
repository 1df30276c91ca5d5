//! The servers in a client's settings, and the entry that starts the proxy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oncegate_executor::path_text;
use serde_json::{Map, Value, json};

use super::dialect::Dialect;
use crate::options::GlobalOptions;

/// Where one server stands in a client's settings.
pub(super) struct Place {
    pub(super) name: String,
    pub(super) dialect: Dialect,
    /// Claude Code keeps a list for each project in the user's file.
    pub(super) project: Option<String>,
}

impl Place {
    pub(super) fn all(settings: &Value) -> Result<Vec<Self>> {
        let projects = settings.get("projects").and_then(Value::as_object).into_iter().flatten();
        let of_projects = projects.map(|(folder, own)| (Dialect::Common, Some(folder), own));
        let lists = Dialect::ALL.into_iter().map(|dialect| (dialect, None, settings));
        let mut places = Vec::new();
        for (dialect, project, holder) in lists.chain(of_projects) {
            ensure!(
                dialect.list(holder).is_none_or(|list| list.is_object() || list.is_null()),
                "its `{}` is not an object of servers by their names",
                dialect.keys().join(".")
            );
            let names = dialect.servers(holder).map(|(name, _)| name.clone());
            places.extend(names.map(|name| Self { name, dialect, project: project.cloned() }));
        }
        Ok(places)
    }

    /// What tells it from the others of its file.
    pub(super) fn label(&self, all: &[Self]) -> String {
        let is_shared = all.iter().filter(|other| other.name == self.name).count() > 1;
        match &self.project {
            Some(project) if is_shared => format!("{} ({project})", self.name),
            None if is_shared && self.dialect != Dialect::Common => {
                format!("{} ({})", self.name, self.dialect.keys().join("."))
            }
            _ => self.name.clone(),
        }
    }

    pub(super) fn entry<'s>(&self, settings: &'s Value) -> Option<&'s Value> {
        self.keys().into_iter().try_fold(settings, |value, key| value.get(key))
    }

    /// Makes the entry, and whatever leads to it, if they are not there.
    pub(super) fn entry_mut<'s>(
        &self,
        settings: &'s mut Value,
    ) -> Result<&'s mut Map<String, Value>> {
        let mut members = settings.as_object_mut().context("the settings are not an object")?;
        for key in self.keys() {
            let member = members.entry(key).or_insert_with(|| json!({}));
            members =
                member.as_object_mut().with_context(|| format!("`{key}` is not an object"))?;
        }
        Ok(members)
    }

    fn keys(&self) -> Vec<&str> {
        let mut keys = Vec::from_iter(self.project.iter().flat_map(|folder| ["projects", folder]));
        keys.extend(self.dialect.keys());
        keys.push(&self.name);
        keys
    }
}

/// Makes `entry` start the proxy of the gate's server `name`.
pub(super) fn point_at_proxy(
    entry: &mut Map<String, Value>,
    dialect: Dialect,
    options: &GlobalOptions,
    name: &str,
    more_args: &[String],
) -> Result<()> {
    let dir = path_text(&options.dir.canonicalize()?)?;
    let args = ["mcp", "--dir", &dir, "--upstream", name].map(String::from);
    let program = path_text(&std::env::current_exe()?)?;
    dialect.set_command(entry, &program, &[&args, more_args].concat());
    Ok(())
}

pub(super) fn is_proxy(entry: &Value) -> bool {
    let command = entry.pointer("/command/0").or(entry.get("command"));
    let program = Path::new(command.and_then(Value::as_str).unwrap_or_default());
    program.file_stem().is_some_and(|name| name == "oncegate")
        || std::env::current_exe().is_ok_and(|own| own == program)
}

/// Where the gate keeps what it needs to give clients their files back.
pub(super) fn originals(options: &GlobalOptions) -> PathBuf {
    options.dir.join("imports")
}
