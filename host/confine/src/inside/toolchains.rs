//! The programs on the user's `PATH`, with what they need and none of what lies beside them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Layout;
use crate::programs::{Programs, is_executable};

/// What a folder of programs needs of its siblings.
const BESIDE: &str =
    "lib lib64 libexec include share ssl conf pyvenv.cfg conda-meta versions installs release";
/// Go keeps its library as source.
const BESIDE_GO: &str = "VERSION go.env api pkg src";
/// Where version managers keep toolchains that are not on the `PATH` themselves.
const IN_HOME: &str = ".rustup .nvm/versions .local/share/uv/python .local/share/mise/installs";

pub(crate) fn toolchains(programs: &Programs, layout: &Layout, home: &Path) -> BTreeSet<PathBuf> {
    let mut all = BTreeSet::from_iter(IN_HOME.split(' ').map(|name| home.join(name)));
    all.extend(
        ["RUSTUP_HOME", "JAVA_HOME", "GOROOT"].iter().flat_map(std::env::var_os).map(Into::into),
    );
    for folder in programs.folders.iter().filter(|folder| !layout.shows(folder)) {
        all.extend(installation(folder, home));
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            // Each step, since a link inside must lead where it does outside.
            let mut step = link.path();
            while let Ok(next) =
                step.read_link().map(|to| crate::git::resolved(step.parent().unwrap_or(folder), to))
            {
                if !is_executable(&next) || next == step {
                    break;
                }
                if !next.ancestors().any(|above| all.contains(above)) && !layout.shows(&next) {
                    all.extend(of_program(&next, home));
                }
                step = next;
            }
        }
    }
    all.retain(|path| {
        programs.is_apart(path) && path.canonicalize().is_ok_and(|real| !home.starts_with(real))
    });
    all
}

fn of_program(program: &Path, home: &Path) -> Vec<PathBuf> {
    let packages = program.ancestors().filter(|step| step.ends_with("node_modules")).last();
    match (packages, program.parent()) {
        (Some(packages), _) => vec![packages.into()],
        (_, Some(folder)) if folder.ends_with("bin") => installation(folder, home),
        _ => vec![program.into()],
    }
}

fn installation(folder: &Path, home: &Path) -> Vec<PathBuf> {
    let Some(prefix) = folder.parent() else { return Vec::new() };
    if folder.ends_with("node_modules/.bin") {
        return vec![prefix.into()];
    }
    let mut names = Vec::new();
    if prefix == home.join(".local") {
        // Its `share` holds the user's data.
        names.push("lib");
    } else if prefix != home && (folder.ends_with("bin") || folder.ends_with("shims")) {
        names.extend(BESIDE.split(' '));
        names.extend(BESIDE_GO.split(' ').filter(|_| prefix.join("go.env").exists()));
    }
    names.iter().map(|name| prefix.join(name)).chain([folder.into()]).collect()
}
