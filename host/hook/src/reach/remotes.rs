//! The credential that `git remote` would print as a part of a remote's URL.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use oncegate_executor::shows_credential;

pub(super) fn look(cwd: &Path) -> Result<()> {
    if !cwd.is_dir() {
        return Ok(());
    }
    let mut git = Command::new("git");
    git.args(["remote", "-v"]).current_dir(cwd);
    let listed = git.stdin(Stdio::null()).output().context("Git does not start")?;
    let has_any = shows_credential(&String::from_utf8_lossy(&listed.stdout));
    ensure!(!has_any, "a remote's URL holds a credential");
    Ok(())
}
