//! What the walls need to know of Git: where a repository is, and what its settings say.

mod loaded;
mod repository;
mod settings;

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
pub(crate) use loaded::{Loaded, loaded_by, resolved};
pub(crate) use repository::Repository;
pub(crate) use settings::{Settings, without_sign_in};

use crate::programs::Programs;

/// The user's own Git, which is only asked things that run no other program.
#[derive(Clone)]
pub(crate) struct Git(pub(crate) Option<PathBuf>);

impl Git {
    pub(crate) fn find(programs: &Programs) -> Self {
        Self(programs.find("git"))
    }

    /// Its output. With no `repository` it uses none, whatever the current folder is.
    pub(crate) fn ask(
        &self,
        repository: Option<&Repository>,
        words: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>> {
        let mut git = Command::new(self.0.as_ref().context("git is not on the PATH")?);
        git.args(words).env("GIT_NO_LAZY_FETCH", "1").env_remove("GIT_INDEX_FILE");
        match repository {
            Some(Repository { tree, git_dir, .. }) => {
                git.current_dir(tree).env("GIT_DIR", git_dir).env("GIT_WORK_TREE", tree)
            }
            None => git.current_dir("/").env("GIT_DIR", "/dev/null"),
        };
        git.stdin(Stdio::null());
        if !input.is_empty() {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind()?;
            git.stdin(file);
        }
        let output = git.output().context("git does not start")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "git has failed: {}", complaint.trim_end());
        Ok(output.stdout)
    }

    /// The settings in this text alone.
    pub(crate) fn parse(&self, text: &[u8]) -> Result<Settings> {
        let words = ["config", "--file=-", "--no-includes"];
        Ok(Settings::from_list(&self.ask(None, &[&words[..], &Settings::LIST].concat(), text)?))
    }

    /// All that hold in `repository`, or else the account's.
    pub(crate) fn settings(&self, repository: Option<&Repository>) -> Result<Settings> {
        if self.0.is_none() && repository.is_none() {
            return Ok(Settings::default());
        }
        let words = [&["config"][..], &Settings::LIST].concat();
        Ok(Settings::from_list(&self.ask(repository, &words, b"")?))
    }
}

/// The real place of the path in a file such as `.git`, `commondir` or `gitdir`.
fn pointed_at(file: &Path, prefix: &str) -> Option<PathBuf> {
    let line = crate::place::read_line(file)?;
    file.parent()?.join(line.strip_prefix(prefix)?).canonicalize().ok()
}
