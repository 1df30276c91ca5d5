//! Finding the programs that run outside. None may come from a folder that the agent can write.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// From the folders in these, a program loads code. An empty entry stands for the current folder.
const SEARCH_PATHS: [&str; 5] =
    ["LD_LIBRARY_PATH", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB"];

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

    /// A command that finds no program or library in the project.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", self.path_after(None));
        for name in SEARCH_PATHS {
            let listed = std::env::var_os(name).unwrap_or_default();
            let apart = std::env::split_paths(&listed).filter(|folder| self.is_apart(folder));
            match std::env::join_paths(apart) {
                Ok(folders) if !folders.is_empty() => command.env(name, folders),
                _ => command.env_remove(name),
            };
        }
        command
    }

    pub(crate) fn path_after(&self, first: Option<&Path>) -> OsString {
        let folders = first.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        std::env::join_paths(folders).unwrap_or_default()
    }
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|facts| facts.is_file() && facts.permissions().mode() & 0o111 != 0)
}
