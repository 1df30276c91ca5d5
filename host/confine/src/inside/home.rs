//! The home folder inside. It is new for each run, but for the project's own package caches.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Layout, OWN_FOLDER};
use crate::git::{Settings, without_sign_in};

/// Where package managers keep what they have fetched.
const CACHES: &str = ".cache .npm .cargo/registry .cargo/git go/pkg .m2/repository .gradle/caches \
    .local/share/pnpm .yarn/berry .bun/install";
/// These name a registry, which would change in silence if they were left out.
const REGISTRY_FILES: &str = ".npmrc .yarnrc.yml .config/pip/pip.conf .pip/pip.conf \
    .config/uv/uv.toml .cargo/config.toml .config/go/env";
const SECRET_WORDS: [&str; 6] = ["auth", "token", "passw", "secret", "key", "credential"];

/// The folder outside that the program has as its home.
pub struct Home {
    /// Once the program has started, all in it is the program's to change.
    folder: PathBuf,
    /// The user's own, whose path it has inside.
    pub(crate) real: PathBuf,
}

impl Home {
    pub(crate) fn new(folder: PathBuf, real: &Path) -> Result<Self> {
        fs::create_dir(&folder)?;
        let home = Self { folder, real: real.into() };
        for name in REGISTRY_FILES.split(' ') {
            if let Ok(text) = fs::read_to_string(real.join(name)) {
                home.write(name, without_secrets(&text).as_bytes())?;
            }
        }
        Ok(home)
    }

    /// Adds a file, before the program starts.
    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let file = self.folder.join(name);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(fs::write(file, bytes)?)
    }

    /// Reads a file that the program may have written, through no link.
    pub fn read(&self, name: impl AsRef<Path>) -> Option<Vec<u8>> {
        crate::place::read(&self.folder.join(name)).ok()
    }

    pub(crate) fn add_to(&self, layout: &mut Layout, caches: &Path) -> Result<()> {
        layout.writable(&self.folder, &self.real);
        for name in CACHES.split(' ') {
            let cache = caches.join(name.replace('/', "-"));
            fs::create_dir_all(&cache)?;
            layout.writable(&cache, &self.real.join(name));
        }
        Ok(())
    }

    /// Gives Git the user's name and habits, and returns the patterns that they ignore everywhere.
    pub(crate) fn set_up_git(&self, settings: &Settings) -> Result<Vec<u8>> {
        let text = settings.in_scope("global").without_secrets().to_text();
        // A branch's upstream would be written to the repository's settings, which are read-only.
        let own = format!(
            "[core]\n\texcludesfile = {OWN_FOLDER}/exclude\n[branch]\n\tautosetupmerge = false\n"
        );
        self.write(".gitconfig", (text + &own).as_bytes())?;
        let ignored = settings.in_scope("global").last("core.excludesfile").map(String::from);
        let ignored =
            crate::git::resolved(&self.real, ignored.unwrap_or(".config/git/ignore".into()));
        Ok(fs::read(ignored).unwrap_or_default())
    }
}

fn without_secrets(text: &str) -> String {
    let is_shown = |line: &&str| {
        let lower = line.to_lowercase();
        !SECRET_WORDS.iter().any(|word| lower.contains(word))
            && !lower.trim_start().starts_with(['#', ';'])
    };
    without_sign_in(text).lines().filter(is_shown).flat_map(|line| [line, "\n"]).collect()
}
