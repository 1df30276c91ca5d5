//! A policy's lists of files, for a program that must sort many paths without a decision for each.

use oncegate_guest::Value;
use oncegate_guest::field::{Field, Kind, Matcher};

use super::document::Document;
use super::{Definitions, field};

/// The lists of one of a policy's named types of path. Its folders play no part.
pub struct PathType(Field);

impl PathType {
    /// `None` unless `config` has a type of path under this name.
    pub fn read(config: &str, name: &str) -> Option<Self> {
        let read = Document::new(config).read(|root| {
            let definitions = Definitions::with_types(&root.section("types")?);
            definitions.types.get(name).map(|item| field::read_type(item, &definitions)).transpose()
        });
        let mut field = read.ok()??;
        let Kind::Path { under, .. } = &mut field.kind else { return None };
        *under = None;
        field.ask_unless_under = None;
        field.stated.clear();
        Some(Self(field))
    }

    /// The globs of what is refused, in order. One with `!` is an exception to those before it.
    pub fn closed_entries(&self) -> Vec<String> {
        self.0.none_of.iter().map(|entry| entry.text().into()).collect()
    }

    /// The same, for what `ask_unless` takes back out of the paths that pass.
    pub fn guarded_entries(&self) -> Vec<String> {
        let entries = self.0.ask_unless.iter().flatten().map(Matcher::text);
        let flipped = entries.skip_while(|entry| !entry.starts_with('!')).map(|entry| match entry
            .strip_prefix('!')
        {
            Some(guarded) => guarded.into(),
            // A single path is shown in quotes.
            None => format!("!{}", entry.trim_matches('"')),
        });
        flipped.collect()
    }

    /// Whether the lists refuse this absolute path.
    pub fn is_closed(&self, path: &str) -> bool {
        self.0.judge("path", &Value::String(path.into())).is_err()
    }
}
