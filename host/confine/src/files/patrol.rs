//! The sweep while the program runs, for an editor or a prompt that loads from the project meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::Record;
use super::scan::{Finding, is_git_folder};
use super::sweep::{Stage, Sweep};
use crate::git::Git;
use crate::place;
use crate::project::Project;

/// A write through a file that stays open, or through another name of it, is announced by no event.
const ROUND: Duration = Duration::from_millis(100);
const OF_A_GIT_FOLDER: [&str; 7] =
    ["config", "config.worktree", "commondir", "hooks", "objects", "refs", "HEAD"];

/// What the watch has seen.
pub(super) struct News {
    pub(super) findings: Vec<(Finding, PathBuf)>,
    /// They have appeared, or have been written.
    pub(super) paths: BTreeSet<PathBuf>,
}

pub(super) struct Patrol {
    pub(super) project: Project,
    pub(super) git: Git,
    /// The folder with the record, which another run may add to.
    pub(super) state: PathBuf,
}

impl Patrol {
    /// Adds what the user should know to `notes`.
    pub(super) fn keep_up(
        &self,
        news: &Receiver<News>,
        is_over: &AtomicBool,
        notes: &mut BTreeSet<String>,
    ) -> Result<()> {
        let mut suspects = BTreeMap::new();
        let mut sweep = Sweep::new(&self.project, &self.git, Stage::Running, notes);
        let mut last_round = Instant::now();
        while !is_over.load(Ordering::Relaxed) {
            let mut due = BTreeSet::new();
            for News { findings, paths } in news.recv_timeout(ROUND).into_iter() {
                let git_folders = paths.iter().filter_map(|path| git_folder_around(path));
                let git_folders = git_folders.map(|folder| (Finding::GitFolder, folder.into()));
                for (finding, path) in findings.into_iter().chain(git_folders) {
                    if Sweep::looks_at(finding, &path) && self.project.holds(&path) {
                        suspects.entry(path.clone()).or_insert_with(BTreeSet::new).insert(finding);
                        due.insert(path);
                    }
                }
                let steps = paths.iter().flat_map(|path| path.ancestors().take(3));
                due.extend(steps.filter(|step| suspects.contains_key(*step)).map(Into::into));
            }
            if last_round.elapsed() >= ROUND {
                suspects.retain(|path, _| place::exists(path));
                due.extend(suspects.keys().cloned());
                last_round = Instant::now();
            }
            if due.is_empty() {
                continue;
            }
            let record = Record::read(&self.state)?.unwrap_or_default();
            for path in due.iter().rev() {
                for finding in suspects.get(path).into_iter().flatten() {
                    sweep.one(&record, *finding, path);
                }
                if record.trusts(path) {
                    suspects.remove(path);
                }
            }
        }
        Ok(())
    }
}

fn git_folder_around(path: &Path) -> Option<&Path> {
    let is_part = |step: &&Path| OF_A_GIT_FOLDER.iter().any(|name| step.ends_with(name));
    let folder = path.ancestors().take(2).find(is_part)?.parent()?;
    is_git_folder(|name| place::exists(&folder.join(name))).then_some(folder)
}
