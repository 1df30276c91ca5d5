//! Each place from which Git loads, by itself, something that can run a program or lead elsewhere.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::{Repository, Settings};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loaded {
    /// It must stay where it is, and stays writable.
    Place,
    Folder,
    File,
    /// The file `commondir`.
    Pointer,
    /// A file of settings, which may hold credentials.
    Settings,
}

/// Whether or not each exists now.
pub(crate) fn loaded_by(repository: &Repository, settings: &Settings) -> Vec<(PathBuf, Loaded)> {
    let Repository { tree, git_dir, common_dir } = repository;
    let mut all = vec![
        (git_dir.clone(), Loaded::Place),
        (git_dir.join("commondir"), Loaded::Pointer),
        (common_dir.join("commondir"), Loaded::Pointer),
        (common_dir.join("config"), Loaded::Settings),
        (common_dir.join("hooks"), Loaded::Folder),
        (common_dir.join("remotes"), Loaded::Folder),
        (common_dir.join("branches"), Loaded::Folder),
        (git_dir.join("modules"), Loaded::Folder),
        (common_dir.join("info/attributes"), Loaded::File),
        (common_dir.join("objects/info/alternates"), Loaded::File),
        (common_dir.join("worktrees"), Loaded::Place),
        (git_dir.join("config.worktree"), Loaded::Settings),
        (common_dir.join("config.worktree"), Loaded::Settings),
    ];
    if *git_dir != tree.join(".git") {
        all.push((tree.join(".git"), Loaded::File));
    }
    if git_dir != common_dir {
        all.push((git_dir.join("gitdir"), Loaded::File));
    }
    all.extend(settings.last("core.hookspath").map(|path| (resolved(tree, path), Loaded::Folder)));
    // The account's own settings can be a link into the project.
    let accounts = settings.in_scope("global").0.into_iter().filter_map(|one| one.file);
    all.extend(
        BTreeSet::from_iter(accounts).iter().map(|file| (resolved(tree, file), Loaded::File)),
    );
    for include in settings.0.iter().filter(|one| one.is_include()) {
        let including = tree.join(include.file.as_deref().unwrap_or_default());
        let file = resolved(including.parent().unwrap_or(tree), &include.value);
        let kind = if file.starts_with(common_dir) { Loaded::Settings } else { Loaded::File };
        all.push((file, kind));
    }
    all
}

/// `path` as Git reads it in `folder`, with no dots.
pub(crate) fn resolved(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    let whole = in_home.map_or_else(|| folder.join(path), |(rest, home)| home.join(rest));
    let mut plain = PathBuf::new();
    for step in whole.components() {
        match step {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(step),
        }
    }
    plain
}
