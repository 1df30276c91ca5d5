//! Files of the project that count by another name or by what they hold, and so are in neither list.

use std::path::{Path, PathBuf};

use super::scan::Finding;
use super::survey::Survey;
use crate::git::shelter;
use crate::place;

/// Commands that run outside unasked load these.
const OF_COMMANDS: [&str; 2] = [".config/git", ".config/gh"];

impl Survey {
    /// What the account's own settings and secrets lead to, as in a repository of dotfiles.
    pub(super) fn named_from_home(&self, home: &Path) -> Vec<(Finding, PathBuf)> {
        let closed = &self.lists.closed;
        let mut tops = self.lists.guarded.literals_in(home, false);
        tops.extend(closed.literals_in(home, false));
        tops.extend(OF_COMMANDS.map(|name| home.join(name)));
        let mut findings = Vec::new();
        for top in tops {
            let is_closed = closed.has(&top, false);
            let entries = std::fs::read_dir(&top).into_iter().flatten().flatten();
            for path in entries.map(|entry| entry.path()).chain([top]) {
                let finding =
                    if closed.has(&path, is_closed) { Finding::Closed } else { Finding::Guarded };
                // A Git folder has covers of its own.
                let entry = self.project.way_in(&path).filter(|entry| !entry.ends_with(".git"));
                findings.extend(entry.map(|entry| (finding, entry)));
            }
        }
        findings
    }

    /// Git's settings that hold a credential and have no stand-in: an included file's, a bare
    /// repository's, or those of a submodule that is not checked out.
    pub(super) fn settings_with_secrets(
        &self,
        findings: &[(Finding, PathBuf)],
    ) -> Vec<(Finding, PathBuf)> {
        let mut files = Vec::new();
        for (repository, settings) in &self.repositories {
            let named = settings.0.iter().filter(|one| one.is_secret());
            files.extend(named.filter_map(|one| Some(repository.tree.join(one.file.as_ref()?))));
        }
        for (_, folder) in findings.iter().filter(|(finding, _)| *finding == Finding::GitFolder) {
            let file = shelter::settings_file(folder);
            let is_secret = |text: Vec<u8>| {
                self.git.parse(&text).is_ok_and(|all| all.0.iter().any(|one| one.is_secret()))
            };
            if !self.record.trusts(folder) && place::read(&file).is_ok_and(is_secret) {
                files.push(file);
            }
        }
        let real = files.iter().flat_map(|file| file.canonicalize());
        let is_open = |file: &PathBuf| {
            let is_sheltered = self.record.shelters.iter().any(|folder| file.starts_with(folder));
            self.project.holds(file) && !self.stand_ins.has(file) && !is_sheltered
        };
        real.filter(is_open).map(|file| (Finding::Closed, file)).collect()
    }
}
