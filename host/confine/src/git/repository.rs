//! A worktree and its Git folders. The agent can write a pointer to any place, so one counts only if
//! that place points back.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Git, shelter};
use crate::place;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Repository {
    pub(crate) tree: PathBuf,
    /// With this worktree's `HEAD` and index.
    pub(crate) git_dir: PathBuf,
    /// With the objects, the settings and the hooks.
    pub(crate) common_dir: PathBuf,
}

impl Repository {
    /// The one whose top folder is `tree`, if there is one.
    pub(crate) fn at(tree: &Path, git: &Git) -> Result<Option<Self>> {
        let entry = tree.join(".git");
        let Ok(facts) = entry.symlink_metadata() else { return Ok(None) };
        let own =
            |git_dir: PathBuf| Self { tree: tree.into(), common_dir: git_dir.clone(), git_dir };
        if facts.is_dir() {
            return Ok(place::exists(&entry.join("HEAD")).then(|| own(entry)));
        }
        let git_dir = Self::named_by(&entry)
            .with_context(|| format!("{} is a link, or names no repository", entry.display()))?;
        if let Some(linked) = Self::linked(&git_dir).filter(|linked| linked.tree == tree) {
            return Ok(Some(linked));
        }
        let settings =
            git.parse(&place::read(&shelter::settings_file(&git_dir)).unwrap_or_default())?;
        let its_tree = settings.last("core.worktree").map(|path| git_dir.join(path).canonicalize());
        ensure!(
            its_tree.is_some_and(|path| path.is_ok_and(|path| path == tree)),
            "{} names the repository {}, which does not name this folder in turn; if it is the \
             right one, run `git worktree repair` or set `core.worktree` there",
            entry.display(),
            git_dir.display()
        );
        Ok(Some(own(git_dir)))
    }

    /// Where a `.git` file leads.
    pub(crate) fn named_by(entry: &Path) -> Option<PathBuf> {
        let line = place::read_line(entry)?;
        entry.parent()?.join(line.strip_prefix("gitdir: ")?).canonicalize().ok()
    }

    /// The linked worktree whose entry is `git_dir`.
    pub(crate) fn linked(git_dir: &Path) -> Option<Self> {
        let common_dir = Self::common_dir_of_entry(git_dir)?;
        // Only the folder is resolved: a link named `.git` proves nothing.
        let named = git_dir.join(place::read_line(&git_dir.join("gitdir"))?);
        let tree = named.parent()?.canonicalize().ok()?;
        let points_back = Self::named_by(&tree.join(".git"))? == git_dir;
        points_back.then(|| Self { tree, git_dir: git_dir.into(), common_dir })
    }

    /// The repository that `git_dir` lies in as a worktree's entry, unless it names another.
    pub(crate) fn common_dir_of_entry(git_dir: &Path) -> Option<PathBuf> {
        let around = git_dir.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?;
        let is_plain = place::read_line(&git_dir.join("commondir"))? == "../..";
        is_plain.then(|| around.into())
    }

    pub(crate) fn worktree_entries(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten();
        entries.flatten().map(|entry| entry.path()).collect()
    }

    pub(crate) fn linked_worktrees(&self) -> Vec<Self> {
        self.worktree_entries().iter().filter_map(|entry| Self::linked(entry)).collect()
    }
}
