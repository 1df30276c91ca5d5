//! Where a call's paths really lead. A policy sees only text, so it is told both the name and the place.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use oncegate_executor::{PATH_BYTES_MAX, is_git_settings_with_credential, path_text, real_text};
use oncegate_guest::field::shell;

use crate::aliases::Aliases;

const NAME_BYTES_MAX: usize = 1024;

/// Where a call is made.
pub(crate) struct Disk<'d> {
    pub(crate) cwd: &'d str,
    /// The project's working trees.
    pub(crate) trees: &'d [PathBuf],
}

pub(crate) struct Paths {
    /// As the client spells it.
    given_cwd: String,
    pub(crate) cwd: String,
    /// Where those paths lead that go through a symbolic link, and their other names.
    pub(crate) links: BTreeSet<String>,
    /// Those of Git's settings among them all that hold a credential.
    pub(crate) with_credential: Vec<PathBuf>,
    aliases: Aliases,
}

impl Paths {
    pub(crate) fn on(disk: &Disk<'_>) -> Result<Self> {
        let mut paths = Self {
            given_cwd: String::new(),
            cwd: String::new(),
            links: BTreeSet::new(),
            with_credential: Vec::new(),
            aliases: Aliases::default(),
        };
        paths.start_in(disk.cwd)?;
        Ok(paths)
    }

    pub(crate) fn start_in(&mut self, folder: &str) -> Result<()> {
        self.cwd = real_text(Path::new(folder))?;
        self.given_cwd = folder.into();
        self.links.clear();
        Ok(())
    }

    /// For a call that may write. `home` is a further folder whose settings may link into the project.
    pub(crate) fn find_aliases(&mut self, disk: &Disk<'_>, home: Option<PathBuf>) {
        let mut folders = BTreeSet::from_iter(disk.trees.first().cloned().into_iter().chain(home));
        let is_inside = |folder: &&Path| disk.trees.iter().any(|tree| folder.starts_with(tree));
        folders.extend(Path::new(&self.cwd).ancestors().filter(is_inside).map(Into::into));
        self.aliases = Aliases::among(&Vec::from_iter(folders), disk.trees);
    }

    /// The absolute name of a file tool's path, unless a client could read it otherwise.
    pub(crate) fn name(&mut self, text: &str) -> Result<String> {
        ensure!(text.len() <= PATH_BYTES_MAX, "a path is longer than {PATH_BYTES_MAX} bytes");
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
    pub(crate) fn follow_words(&mut self, line: &str) -> Result<()> {
        // There every line asks, and a word such as `a:b` or `//` is no plain path.
        if cfg!(windows) {
            return Ok(());
        }
        // Given a folder, `diff` opens the files in it, and follows their links.
        let opens_entries = shell::commands(line).unwrap_or_default().iter().any(|command| {
            command.words.iter().take_while(|word| *word != "git").any(|word| word == "diff")
        });
        let mut words = shell::possible_paths(line, &self.cwd);
        // No file has so long a name, as a commit's message may be.
        words.retain(|path| path.split('/').all(|name| name.len() <= NAME_BYTES_MAX));
        for path in words {
            self.follow(Path::new(&path))?;
            let entries =
                opens_entries.then(|| std::fs::read_dir(&path)).into_iter().flatten().flatten();
            for entry in entries {
                let real = real_text(&entry?.path())?;
                self.note_credential(&real);
                self.links.insert(real);
            }
        }
        Ok(())
    }

    /// The path without its dots. Some programs drop those before they follow a link, and some after.
    fn follow(&mut self, path: &Path) -> Result<String> {
        let name = path_text(&without_dots(path))?;
        let real = real_text(path)?;
        ensure!(
            real_text(Path::new(&name))? == real,
            "{} has `..` after a link, and so could mean two files",
            path.display()
        );
        for alias in self.aliases.of(Path::new(&real)) {
            self.links.insert(path_text(&alias)?);
        }
        self.note_credential(&name);
        if real != name {
            self.note_credential(&real);
            self.links.insert(real);
        }
        Ok(name)
    }

    fn note_credential(&mut self, file: &str) {
        if is_git_settings_with_credential(Path::new(file)) {
            self.with_credential.push(file.into());
        }
    }
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(step),
        }
    }
    plain
}
