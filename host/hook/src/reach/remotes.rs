//! The credential that `git remote` would print as a part of a remote's URL.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A user's name is shorter than this, and a token that stands in its place is not.
const TOKEN_BYTES_MIN: usize = 20;

#[derive(Clone)]
pub(crate) struct Remotes {
    pub(super) cwd: PathBuf,
}

impl Remotes {
    pub(super) fn look(&self) -> Result<()> {
        if !self.cwd.is_dir() {
            return Ok(());
        }
        let mut git = Command::new("git");
        git.args(["remote", "-v"]).current_dir(&self.cwd);
        let listed = git.stdin(Stdio::null()).output().context("Git does not start")?;
        let has_any =
            String::from_utf8_lossy(&listed.stdout).split_whitespace().any(has_credential);
        ensure!(!has_any, "a remote's URL holds a credential");
        Ok(())
    }
}

fn has_credential(url: &str) -> bool {
    let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let user = authority.and_then(|authority| authority.rsplit_once('@'));
    user.is_some_and(|(user, _)| user.contains(':') || user.len() >= TOKEN_BYTES_MIN)
}
