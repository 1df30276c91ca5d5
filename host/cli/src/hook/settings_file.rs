//! A client's settings. Only its hooks are read; all else is written back as it was.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::client::Client;
use crate::client_file;

pub(super) struct SettingsFile {
    pub(super) path: PathBuf,
    /// Empty if there is no such file.
    pub(super) text: String,
    members: IndexMap<String, Box<RawValue>>,
    /// For each event, its entries.
    pub(super) hooks: IndexMap<String, Vec<Value>>,
}

impl SettingsFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = client_file::read(path)?;
        let unreadable = || client_file::unreadable(path);
        let json = if text.trim().is_empty() { "{}" } else { &text };
        let members: IndexMap<String, Box<RawValue>> =
            serde_json::from_str(json).with_context(unreadable)?;
        let hooks = members.get("hooks").map_or("{}", |hooks| hooks.get());
        let hooks = serde_json::from_str(hooks).with_context(unreadable)?;
        Ok(Self { path: path.into(), text, members, hooks })
    }

    pub(super) fn member(&self, name: &str) -> Value {
        self.members
            .get(name)
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default()
    }

    pub(super) fn set_if_absent(&mut self, name: &str, value: &Value) -> Result<()> {
        self.members.entry(name.into()).or_insert(to_raw_value(value)?);
        Ok(())
    }

    /// The hook's own handler under `event`, with the numbers of its entry and of its place in that.
    pub(super) fn own_handler(
        &self,
        client: Client,
        event: &str,
    ) -> Option<(usize, usize, &Value)> {
        self.hooks.get(event)?.iter().enumerate().find_map(|(number, entry)| {
            let handlers = entry
                .get("hooks")
                .and_then(Value::as_array)
                .map_or(std::slice::from_ref(entry), Vec::as_slice);
            let (place, handler) =
                handlers.iter().enumerate().find(|(_, handler)| is_own(client, handler))?;
            Some((number, place, handler))
        })
    }

    /// Takes out the hook's handlers, and whatever held nothing else.
    pub(super) fn remove_own(&mut self, client: Client) {
        self.hooks.retain(|_, entries| {
            retain_unless_emptied(entries, |entry| {
                match entry.get_mut("hooks").and_then(Value::as_array_mut) {
                    Some(handlers) => {
                        retain_unless_emptied(handlers, |handler| !is_own(client, handler))
                    }
                    None => !is_own(client, entry),
                }
            })
        });
    }

    pub(super) fn to_text(&self) -> Result<String> {
        let mut members = self.members.clone();
        if self.hooks.is_empty() {
            members.shift_remove("hooks");
        } else {
            let hooks = serde_json::to_string_pretty(&self.hooks)?.replace('\n', "\n  ");
            members.insert("hooks".into(), RawValue::from_string(hooks)?);
        }
        Ok(serde_json::to_string_pretty(&members)? + "\n")
    }
}

pub(super) fn command_of(handler: &Value) -> &str {
    handler.get("command").or(handler.get("bash")).and_then(Value::as_str).unwrap_or_default()
}

fn is_own(client: Client, handler: &Value) -> bool {
    let command = command_of(handler);
    command.contains("oncegate")
        && format!("{command} ").contains(&format!(" hook {} ", client.name()))
}

/// Says whether the list itself should stay.
fn retain_unless_emptied(list: &mut Vec<Value>, keep: impl FnMut(&mut Value) -> bool) -> bool {
    let was_empty = list.is_empty();
    list.retain_mut(keep);
    was_empty || !list.is_empty()
}
