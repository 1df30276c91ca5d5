//! Lists of paths, written as in a policy: globs in any letter case, and exceptions with `!`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::{MatchOptions, Pattern};

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};
const SPECIAL: [char; 4] = ['*', '?', '[', ']'];

/// What the walls keep from the agent in its project.
pub struct Lists {
    /// Files that show no secret.
    pub closed: Names,
    /// Files that other programs load by themselves, and that cannot be changed.
    pub guarded: Names,
}

/// One list. The last entry that matches a path, or a folder above it, counts.
pub struct Names(Vec<Entry>);

struct Entry {
    is_exception: bool,
    /// In lower case, for a whole path.
    pattern: Pattern,
    /// What a match's last name starts and ends with, which rules most files out at little cost.
    name_start: String,
    name_end: String,
    first_byte: Option<u8>,
    last_byte: Option<u8>,
    /// If it has no wildcard: a whole path, or one that may lie in any folder.
    literal: Option<PathBuf>,
}

impl Names {
    /// Reads a list's entries.
    pub fn new(entries: &[String]) -> Result<Self> {
        let mut all = Vec::new();
        for text in entries {
            for choice in choices(text.trim_start_matches('!').trim_matches('"')) {
                let entry = Entry::new(&choice, text.starts_with('!'));
                all.push(entry.with_context(|| format!("`{text}` is not a glob"))?);
            }
        }
        Ok(Self(all))
    }

    /// Whether `path` is in the list, given whether the folder that holds it is.
    pub(crate) fn has(&self, path: &Path, has_its_folder: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let matches = |entry: &&Entry| {
            name.starts_with(&entry.name_start)
                && name.ends_with(&entry.name_end)
                && entry.pattern.matches_with(&path.to_string_lossy().to_lowercase(), OPTIONS)
        };
        self.0.iter().rev().find(matches).map_or(has_its_folder, |entry| !entry.is_exception)
    }

    /// `false` for most names that no entry matches, at far less cost than [`Names::has`].
    pub(super) fn may_match(&self, name: &OsStr) -> bool {
        let first = name.as_bytes().first().map(u8::to_ascii_lowercase);
        let last = name.as_bytes().last().map(u8::to_ascii_lowercase);
        let fits = |own: Option<u8>, byte| own.is_none() || own == byte;
        !name.is_ascii()
            || self
                .0
                .iter()
                .any(|entry| fits(entry.first_byte, first) && fits(entry.last_byte, last))
    }

    /// The places in `tree` that an entry names outright, and those that an exception does.
    pub(crate) fn literals_in(&self, tree: &Path, is_exception: bool) -> Vec<PathBuf> {
        let entries = self.0.iter().filter(|entry| entry.is_exception == is_exception);
        let places = entries.filter_map(|entry| Some(tree.join(entry.literal.as_ref()?)));
        places.filter(|place| place.starts_with(tree) && place != tree).collect()
    }
}

impl Entry {
    fn new(text: &str, is_exception: bool) -> Result<Self> {
        let text = text.trim_end_matches("/**").trim_end_matches('/').trim_start_matches("**/");
        let lower = text.to_lowercase();
        let name = lower.rsplit('/').next().unwrap_or_default();
        let anywhere = if text.starts_with('/') { "" } else { "/**/" };
        let name_start = name.split(SPECIAL).next().unwrap_or_default();
        let name_end = name.rsplit(SPECIAL).next().unwrap_or_default();
        Ok(Self {
            is_exception,
            pattern: Pattern::new(&format!("{anywhere}{}", lower.replace("[^", "[!")))?,
            name_start: name_start.into(),
            name_end: name_end.into(),
            first_byte: name_start.bytes().next(),
            last_byte: name_end.bytes().next_back(),
            literal: (!text.contains(SPECIAL)).then(|| text.into()),
        })
    }
}

/// Each text that the braces in `text` stand for.
fn choices(text: &str) -> Vec<String> {
    let innermost = text.split_once('}').and_then(|(head, after)| {
        head.rsplit_once('{').map(|(before, inside)| (before, inside, after))
    });
    let Some((before, inside, after)) = innermost else { return vec![text.into()] };
    inside.split(',').flat_map(|choice| choices(&format!("{before}{choice}{after}"))).collect()
}
