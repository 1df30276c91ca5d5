//! What Git outside gets in place of its own folders.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::git::{Git, Settings, shelter};
use crate::place;

/// What Git looks for in a repository's common folder, but for its settings.
const SHARED: &str = "branches hooks info lfs logs objects packed-refs refs reftable remotes rr-cache shallow worktrees";

/// A common folder with its own settings, which are as the run found them.
pub(super) struct Shadow {
    pub(super) original: PathBuf,
    pub(super) folder: PathBuf,
    text: String,
}

impl Shadow {
    pub(super) fn new(original: &Path, settings: &Settings, scratch: &Path) -> Result<Self> {
        let folder = scratch.join("git");
        fs::create_dir(&folder)?;
        for name in SHARED.split(' ') {
            let target = original.join(name);
            if name == "hooks" {
                symlink(target.canonicalize().unwrap_or(target), folder.join(name))?;
            } else if place::exists(&target) || matches!(name, "packed-refs" | "shallow") {
                symlink(target, folder.join(name))?;
            }
        }
        let text = settings.to_text();
        fs::write(folder.join("config"), &text)?;
        Ok(Self { original: original.into(), folder, text })
    }

    /// Makes the same changes in the real settings, which stay the same file. Returns the new settings.
    pub(super) fn write_back(&self, git: &Git) -> Result<Option<Settings>> {
        let text = fs::read(self.folder.join("config"))?;
        if text == self.text.as_bytes() {
            return Ok(None);
        }
        let before = git.parse(self.text.as_bytes())?;
        let after = git.parse(&text)?;
        let real = shelter::settings_file(&self.original);
        let draft = self.folder.join("draft");
        fs::write(&draft, place::read(&real)?)?;
        let file = format!("--file={}", draft.display());
        for key in BTreeSet::from_iter(before.0.iter().chain(&after.0).map(|one| one.key.as_str()))
        {
            if before.values(key) != after.values(key) {
                // This fails if there is none.
                _ = git.ask(None, &["config", &file, "--unset-all", key], b"");
                for value in after.values(key) {
                    git.ask(None, &["config", &file, "--add", "--", key, value], b"")?;
                }
            }
        }
        place::overwrite(&real, &fs::read(draft)?).context("Git's settings were not saved")?;
        Ok(Some(after))
    }
}

/// A folder for `GIT_EXEC_PATH`, whose `git` enters no submodule. Its subfolder `first` has only that.
pub(super) fn git_programs(git: &Git, scratch: &Path) -> Result<PathBuf> {
    let folder = scratch.join("programs");
    fs::create_dir_all(folder.join("first"))?;
    let Some(real) = &git.program else { return Ok(folder) };
    let own_folder = String::from_utf8(git.ask(None, &["--exec-path"], b"")?)?;
    for entry in
        fs::read_dir(own_folder.trim_end())?.flatten().filter(|entry| entry.file_name() != "git")
    {
        symlink(entry.path(), folder.join(entry.file_name()))?;
    }
    // To work in a submodule, Git starts itself there with this variable.
    let script = format!(
        "#!/bin/sh\n\
         [ \"$GIT_DIR\" = .git ] || exec '{}' \"$@\"\n\
         [ \"$1\" = status ] && exit\n\
         echo 'oncegate: outside, Git enters no submodule by itself' >&2\n\
         exit 1\n",
        real.display().to_string().replace('\'', r"'\''")
    );
    fs::write(folder.join("git"), script)?;
    fs::set_permissions(folder.join("git"), Permissions::from_mode(0o700))?;
    symlink(folder.join("git"), folder.join("first/git"))?;
    Ok(folder)
}
