//! Where a call's paths really lead. A policy sees only text, so it is told both the name and the place.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use oncegate_guest::field::shell;

use crate::files::{as_text, real_path};

pub(super) struct Paths {
    /// As the client spells it.
    given_cwd: String,
    pub(super) cwd: String,
    /// Where those paths lead that go through a symbolic link.
    pub(super) links: BTreeSet<String>,
}

impl Paths {
    pub(super) fn from(cwd: &str) -> Result<Self> {
        Ok(Self { given_cwd: cwd.into(), cwd: real_path(Path::new(cwd))?, links: BTreeSet::new() })
    }

    /// The absolute name of a file tool's path, unless a client could read it otherwise.
    pub(super) fn name(&mut self, text: &str) -> Result<String> {
        let given = Path::new(text);
        // On Windows, `/c/a`, `C:a` and `a/C:/..` each depend on who reads them.
        let is_anchored =
            matches!(given.components().next(), Some(Component::RootDir | Component::Prefix(_)));
        let has_inner_colon = cfg!(windows) && text.rfind(':').is_some_and(|at| at != 1);
        let is_escaped = percent_encoding::percent_decode_str(text).ne(text.bytes());
        let is_plain = !text.is_empty()
            && is_anchored == given.is_absolute()
            && !has_inner_colon
            && text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') == text
            && !text.starts_with(['~', '$', '"', '\''])
            && !text.to_ascii_lowercase().starts_with("file:");
        ensure!(
            is_plain && !is_escaped,
            "clients read a path such as `{text:.200}` in different ways; write it out in full"
        );
        let whole = Path::new(&self.cwd).join(given.strip_prefix(&self.given_cwd).unwrap_or(given));
        let name = self.follow(&whole)?;
        // Some clients take a leading `@` for the sign of a mention.
        if let Some(mentioned) =
            text.strip_prefix('@').filter(|rest| !rest.is_empty() && !rest.starts_with('@'))
        {
            let other = self.name(mentioned)?;
            self.links.insert(other);
        }
        Ok(name)
    }

    /// Follows each word of a command line that names a link.
    pub(super) fn follow_words(&mut self, line: &str) -> Result<()> {
        // There every line asks, and a word such as `a:b` or `//` is no plain path.
        if cfg!(windows) {
            return Ok(());
        }
        // Given a folder, `diff` opens the files in it, and follows their links.
        let opens_entries = shell::commands(line).unwrap_or_default().iter().any(|command| {
            command.words.iter().take_while(|word| *word != "git").any(|word| word == "diff")
        });
        for path in shell::possible_paths(line, &self.cwd) {
            self.follow(Path::new(&path))?;
            let entries =
                opens_entries.then(|| std::fs::read_dir(&path)).into_iter().flatten().flatten();
            for entry in entries {
                self.links.insert(real_path(&entry?.path())?);
            }
        }
        Ok(())
    }

    /// The path without its dots. Some programs drop those before they follow a link, and some after.
    fn follow(&mut self, path: &Path) -> Result<String> {
        let (name, real) = (as_text(&without_dots(path))?, real_path(path)?);
        ensure!(
            real_path(Path::new(&name))? == real,
            "{} has `..` after a link, and so could mean two files",
            path.display()
        );
        self.links.extend((real != name).then_some(real));
        Ok(name)
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(step),
        }
    }
    plain
}
