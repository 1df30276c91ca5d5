//! The servers in a client's JSON settings. A change touches only the text of its own entry.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::client_file;
use crate::files::as_text;
use crate::options::GlobalOptions;

/// VS Code says `servers`.
const LISTS: [&str; 2] = ["mcpServers", "servers"];

type Members<'m> = IndexMap<String, &'m RawValue>;

pub(super) struct Entries {
    path: PathBuf,
    text: String,
}

impl Entries {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = client_file::read(path)?;
        let entries = Self {
            path: path.into(),
            text: if text.trim().is_empty() { "{\n}\n".into() } else { text },
        };
        entries.all().with_context(|| client_file::unreadable(path))?;
        Ok(entries)
    }

    /// Each server's name and text.
    pub(super) fn all(&self) -> Result<IndexMap<String, String>> {
        let entries: Members<'_> = serde_json::from_str(self.list()?.map_or("{}", RawValue::get))?;
        Ok(entries.into_iter().map(|(name, entry)| (name, entry.get().into())).collect())
    }

    pub(super) fn set(&mut self, name: &str, entry: &str) -> Result<()> {
        let member = format!("\n    {}: {entry}", json!(name));
        let (place, text) = match self.list()? {
            Some(list) => match serde_json::from_str::<Members<'_>>(list.get())?.get(name) {
                Some(old) => (self.place_of(old.get()), entry.into()),
                None => self.as_first(list.get(), member),
            },
            None => {
                let list =
                    if self.path.ends_with(".vscode/mcp.json") { LISTS[1] } else { LISTS[0] };
                self.as_first(self.text.trim(), format!("\n  \"{list}\": {{{member}\n  }}"))
            }
        };
        self.text.replace_range(place, &text);
        Ok(())
    }

    pub(super) fn save(&self) -> Result<()> {
        client_file::replace(&self.path, &self.text)
    }

    fn list(&self) -> Result<Option<&RawValue>> {
        let members: Members<'_> = serde_json::from_str(&self.text)?;
        ensure!(
            !LISTS.iter().all(|list| members.contains_key(*list)),
            "it has both `mcpServers` and `servers`; keep the one that its client reads"
        );
        Ok(LISTS.iter().find_map(|list| members.get(*list).copied()))
    }

    fn as_first(&self, object: &str, member: String) -> (Range<usize>, String) {
        let inside = self.place_of(object).start + 1;
        (
            inside..inside,
            member + if object.split_whitespace().collect::<String>() == "{}" { "" } else { "," },
        )
    }

    /// `part` is a slice of the text.
    fn place_of(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }
}

/// What starts the proxy of the server `name`.
pub(super) fn of_proxy(options: &GlobalOptions, name: &str) -> Result<Map<String, Value>> {
    let args = json!(["mcp", "--dir", as_text(&options.dir.canonicalize()?)?, "--upstream", name]);
    Ok(Map::from_iter([
        ("command".into(), as_text(&std::env::current_exe()?)?.into()),
        ("args".into(), args),
    ]))
}

pub(super) fn to_text(entry: &Map<String, Value>) -> Result<String> {
    Ok(serde_json::to_string_pretty(entry)?.replace('\n', "\n    "))
}

pub(super) fn is_proxy(entry: &str) -> bool {
    let entry: Value = serde_json::from_str(entry).unwrap_or_default();
    let program = Path::new(entry.get("command").and_then(Value::as_str).unwrap_or_default());
    program.file_stem().is_some_and(|name| name == "oncegate")
        || std::env::current_exe().is_ok_and(|own| own == program)
}
