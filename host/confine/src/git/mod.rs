//! What the walls need to know of Git: where a repository is, and what its settings say.

mod loaded;
mod repository;
mod settings;
pub(crate) mod shelter;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
pub(crate) use loaded::{Loaded, loaded_by, resolved};
pub(crate) use repository::Repository;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags};
pub(crate) use settings::Settings;
pub use settings::without_sign_in;

use crate::programs::Programs;

/// A pipe in the place of one of its files would hold it for ever.
const PATIENCE_MS: i32 = 20_000;

/// The user's own Git, which is only asked things that run no other program.
#[derive(Clone)]
pub(crate) struct Git {
    pub(crate) program: Option<PathBuf>,
    programs: Programs,
}

impl Git {
    pub(crate) fn find(programs: &Programs) -> Self {
        Self { program: programs.find("git"), programs: programs.clone() }
    }

    /// Its output. With no `repository` it uses none, whatever the current folder is.
    pub(crate) fn ask(
        &self,
        repository: Option<&Repository>,
        words: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>> {
        let mut git =
            self.programs.command(self.program.as_ref().context("git is not on the PATH")?);
        git.args(words).env("GIT_NO_LAZY_FETCH", "1").env_remove("GIT_INDEX_FILE");
        match repository {
            Some(Repository { tree, git_dir, .. }) => {
                git.current_dir(tree).env("GIT_DIR", git_dir).env("GIT_WORK_TREE", tree)
            }
            None => git.current_dir("/").env("GIT_DIR", "/dev/null"),
        };
        let output = file_with(b"")?;
        let errors = file_with(b"")?;
        git.stdin(file_with(input)?).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let status = wait(git.spawn().context("git does not start")?)?;
        let complaint = String::from_utf8_lossy(&contents(errors)?).into_owned();
        ensure!(status.success(), "git has failed: {}", complaint.trim_end());
        contents(output)
    }

    /// The settings in this text alone.
    pub(crate) fn parse(&self, text: &[u8]) -> Result<Settings> {
        let words = ["config", "--file=-", "--no-includes"];
        Ok(Settings::from_list(&self.ask(None, &[&words[..], &Settings::LIST].concat(), text)?))
    }

    /// All that hold in `repository`, or else the account's.
    pub(crate) fn settings(&self, repository: Option<&Repository>) -> Result<Settings> {
        if self.program.is_none() && repository.is_none() {
            return Ok(Settings::default());
        }
        let words = [&["config"][..], &Settings::LIST].concat();
        Ok(Settings::from_list(&self.ask(repository, &words, b"")?))
    }
}

fn wait(mut git: Child) -> Result<ExitStatus> {
    let handle = rustix::process::pidfd_open(Pid::from_child(&git), PidfdFlags::empty())?;
    let mut end = [PollFd::new(&handle, PollFlags::IN)];
    if rustix::io::retry_on_intr(|| rustix::event::poll(&mut end, PATIENCE_MS))? == 0 {
        git.kill()?;
        git.wait()?;
        bail!("git gives no answer; see whether `git status` works in the project");
    }
    Ok(git.wait()?)
}

fn file_with(bytes: &[u8]) -> Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("git", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

fn contents(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
