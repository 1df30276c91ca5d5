//! The folders that the agent may write: a repository with its worktrees, or a plain folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::git::{Git, Repository};
use crate::inside::SYSTEM;
use crate::place;
use crate::programs::Programs;

/// What an agent works on.
#[derive(Clone)]
pub struct Project {
    root: PathBuf,
    /// The root's repository and each of its linked worktrees.
    pub(crate) repositories: Vec<Repository>,
    /// All that is writable. None is in another.
    pub(crate) folders: Vec<PathBuf>,
}

impl Project {
    /// The project in the folder `root`, of an account with the folder `home`.
    pub fn at(root: &Path, home: &Path) -> Result<Self> {
        let root =
            root.canonicalize().with_context(|| format!("cannot open {}", root.display()))?;
        ensure!(root.is_dir(), "{} is not a folder", root.display());
        let git = Git::find(&Programs::apart_from(std::slice::from_ref(&root)));
        let mut repositories = Vec::from_iter(Repository::at(&root, &git)?);
        let linked = repositories.iter().flat_map(Repository::linked_worktrees);
        let linked: Vec<_> = linked.filter(|worktree| worktree.tree != root).collect();
        repositories.extend(linked);

        let mut folders = vec![root.clone()];
        for repository in &repositories {
            folders.extend([repository.tree.clone(), repository.common_dir.clone()]);
        }
        folders.sort();
        folders.dedup_by(|later, earlier| later.starts_with(earlier));
        for folder in &folders {
            let is_system = SYSTEM.iter().chain(&["/tmp", "/run", "/var", "/proc", "/dev"]);
            ensure!(
                !home.starts_with(folder) && !is_system.map(Path::new).any(|own| own == folder),
                "{} cannot be the project, since it holds your home folder or the system's files; \
                 go to a project's own folder, or name one with --root",
                folder.display()
            );
        }
        Ok(Self { root, repositories, folders })
    }

    /// Its top folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The same for each worktree of one repository.
    pub fn identity(&self) -> &Path {
        let Some(repository) = self.repositories.first() else { return &self.root };
        let main = repository.common_dir.parent();
        main.filter(|_| repository.common_dir.ends_with(".git")).unwrap_or(&repository.common_dir)
    }

    /// Whether the agent may write at this real path.
    pub fn holds(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Where `path` first leads into the project: a link there, or else its real place.
    pub(crate) fn way_in(&self, path: &Path) -> Option<PathBuf> {
        let mut steps = place::links_on_the_way(path).into_iter().chain(path.canonicalize());
        steps.find(|step| self.holds(step) && self.trees().all(|tree| tree != step))
    }

    /// The top folders of its worktrees.
    pub(crate) fn trees(&self) -> impl Iterator<Item = &Path> {
        let linked = self.repositories.iter().skip(1).map(|repository| repository.tree.as_path());
        std::iter::once(self.root.as_path()).chain(linked)
    }
}
