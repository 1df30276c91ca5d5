//! Finding the programs that run outside. None may come from a folder that the agent can write.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The user's `PATH`, without what is relative or lies in the project.
#[derive(Clone)]
pub(crate) struct Programs {
    pub(crate) folders: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

impl Programs {
    pub(crate) fn apart_from(writable: &[PathBuf]) -> Self {
        let mut programs = Self { folders: Vec::new(), writable: writable.into() };
        for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
            if programs.is_apart(&folder) && !programs.folders.contains(&folder) {
                programs.folders.push(folder);
            }
        }
        programs
    }

    /// Whether it exists, and no step on the way to it is the agent's to change.
    pub(crate) fn is_apart(&self, path: &Path) -> bool {
        let is_clear = |step: &Path| {
            let real = step.canonicalize();
            real.is_ok_and(|real| !self.writable.iter().any(|folder| real.starts_with(folder)))
        };
        path.is_absolute() && path.ancestors().all(is_clear)
    }

    pub(crate) fn find(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let mut candidates = self.folders.iter().map(|folder| folder.join(name.as_ref()));
        candidates.find(|path| is_executable(path) && self.is_apart(path))
    }

    pub(crate) fn path_after(&self, first: Option<&Path>) -> OsString {
        let folders = first.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        std::env::join_paths(folders).unwrap_or_default()
    }
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|facts| facts.is_file() && facts.permissions().mode() & 0o111 != 0)
}
