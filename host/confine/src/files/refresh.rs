//! Keeping the stand-ins up to date. Git works on the agent's repository for that and can be made to
//! hang, so no cover waits for it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;

use anyhow::Result;

use super::stand_ins::StandIn;
use crate::git::{Git, Repository};
use crate::place;

/// A file that has changed outside.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stale {
    pub(super) stand_in: StandIn,
    pub(super) repository: Repository,
    pub(super) original: Original,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Original {
    /// The repository's settings.
    Settings,
    Closed(PathBuf),
}

pub(super) fn keep_up(git: &Git, changed: &Receiver<Stale>, is_over: &AtomicBool) {
    while let Ok(first) = changed.recv() {
        for stale in BTreeSet::from_iter(changed.try_iter().chain([first])) {
            if is_over.load(Ordering::Relaxed) {
                return;
            }
            // If this fails, the stand-in stays as it was.
            _ = stale.refresh(git);
        }
    }
}

impl Stale {
    fn refresh(&self, git: &Git) -> Result<()> {
        let repository = Some(&self.repository);
        match &self.original {
            Original::Settings => {
                let shown = git.settings(repository)?.in_scope("local").without_secrets();
                self.stand_in.fill(shown.to_text().as_bytes(), false)
            }
            // A text that Git has is readable anyway. It is what a checkout writes, or a copy of an example.
            Original::Closed(path) => {
                let bytes = place::read(path)?;
                let hash = git.ask(repository, &["hash-object", "--stdin"], &bytes)?;
                git.ask(repository, &["cat-file", "-e", str::from_utf8(&hash)?.trim()], b"")?;
                self.stand_in.fill(&bytes, crate::programs::is_executable(path))
            }
        }
    }
}
