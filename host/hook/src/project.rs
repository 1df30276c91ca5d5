//! Which folders are the project: a repository with its worktrees, and never the home folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use oncegate_executor::real_path;

/// So that their names fit into a call's attributes.
const WORKTREES_MAX: usize = 64;

/// The working tree around `folder`, or else that folder. It is `None` for the home folder and for
/// those above it.
pub fn project_of(folder: &Path) -> Option<PathBuf> {
    let folder = real_path(&std::path::absolute(folder).ok()?).ok()?;
    let root = working_tree(&folder).filter(|root| !holds_home(root)).unwrap_or(&folder);
    (!holds_home(root)).then(|| root.into())
}

/// `root`, and each other working tree of its repository.
pub(crate) fn worktrees(root: &Path) -> Vec<PathBuf> {
    let mut all = vec![root.to_path_buf()];
    let listed = common_folder(root).map(|common| listed_in(&common)).unwrap_or_default();
    // Any folder can claim to be a worktree, so the repository must say so too.
    if listed.iter().any(|tree| tree == root) {
        let others = listed.into_iter().filter(|tree| tree != root && !holds_home(tree));
        all.extend(others.filter(|tree| !tree.starts_with(root)).take(WORKTREES_MAX));
    }
    all
}

/// Fails for a gate that the agent could have planted, or could change.
pub fn check_gate_is_outside(gate: &Path, project: &Path) -> Result<()> {
    let gate = real_path(&std::path::absolute(gate)?)?;
    for tree in worktrees(project) {
        ensure!(
            !gate.starts_with(&tree),
            "the gate in {} is inside the project {}, where the agent can write; use one outside it, such as ~/.oncegate",
            gate.display(),
            tree.display()
        );
        ensure!(!tree.starts_with(&gate), "the project cannot be inside the gate's directory");
    }
    Ok(())
}

pub(crate) fn working_tree(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

fn holds_home(folder: &Path) -> bool {
    let home = dirs::home_dir().and_then(|home| real_path(&home).ok());
    folder.parent().is_none() || home.is_some_and(|home| home.starts_with(folder))
}

/// The folder that all of a repository's working trees share.
fn common_folder(root: &Path) -> Option<PathBuf> {
    let own = root.join(".git");
    if own.is_dir() {
        return Some(own);
    }
    let own = path_in(&own, "gitdir: ")?;
    path_in(&own.join("commondir"), "")
}

fn listed_in(common: &Path) -> Vec<PathBuf> {
    let mut linked = Vec::new();
    for entry in common.join("worktrees").read_dir().into_iter().flatten().flatten() {
        let marker = path_in(&entry.path().join("gitdir"), "");
        let points_back = |marker: &PathBuf| path_in(marker, "gitdir: ") == Some(entry.path());
        linked.extend(marker.filter(points_back));
    }
    linked.sort();
    let main = common.ends_with(".git").then(|| common.to_path_buf());
    main.iter().chain(&linked).filter_map(|marker| Some(marker.parent()?.into())).collect()
}

/// The path that one of Git's files holds, from that file's folder.
fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = file.is_file().then(|| oncegate::read_text(file, 8 << 10, "a path").ok())??;
    real_path(&file.parent()?.join(text.strip_prefix(prefix)?.trim_end())).ok()
}
