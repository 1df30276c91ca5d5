//! Which places are read-only inside, and the placeholders that keep missing ones from being made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::record::{Shape, hide_from_git};
use super::scan::{Finding, Scan};
use super::survey::Survey;
use crate::channel::CoverKind;
use crate::git::{Loaded, Repository, Settings, loaded_by, resolved, shelter};
use crate::place;

/// These load only from a home folder, which is never a project, so they get no placeholder.
const ONLY_AT_HOME: &str =
    ".gitconfig .ripgreprc .profile .bashrc .bash_profile .zshrc .zshenv .zprofile .claude.json";

impl Survey {
    pub(super) fn trust_repositories(
        &mut self,
        findings: &[(Finding, PathBuf)],
        is_first: bool,
    ) -> Result<()> {
        let mut all = self.project.repositories.clone();
        for (_, entry) in findings.iter().filter(|(finding, _)| *finding == Finding::GitEntry) {
            let nested = entry.parent().and_then(|tree| Repository::at(tree, &self.git).ok()?);
            all.extend(
                nested.filter(|new| self.project.holds(&new.common_dir) && !all.contains(new)),
            );
        }
        for repository in all {
            let is_own = self.project.repositories.contains(&repository);
            if is_first || is_own || self.record.trusts(&repository.git_dir) {
                let settings = self.git.settings(Some(&repository));
                let settings = if is_own { settings? } else { settings.unwrap_or_default() };
                self.record
                    .trusted
                    .extend([&repository.git_dir, &repository.common_dir].map(Into::into));
                self.repositories.push((repository, settings));
            }
        }
        Ok(())
    }

    pub(super) fn guard(&mut self, findings: &[(Finding, PathBuf)], cwd: &Path) -> Result<()> {
        let mut places = BTreeSet::from_iter(self.project.trees().map(PathBuf::from));
        // A client loads settings from the folder in which it starts, and from those above that.
        places.extend(cwd.ancestors().filter(|folder| self.project.holds(folder)).map(Into::into));
        for tree in &places {
            for path in self.lists.guarded.literals_in(tree, false) {
                let name = path.file_name().unwrap_or_default();
                let is_for_home = ONLY_AT_HOME.split(' ').any(|own| name == own);
                if !is_for_home && name != ".git" && !Scan::passes_over(name) {
                    // Git complains of a folder with this name.
                    let shape =
                        if name == ".gitmodules" { Shape::EmptyFile } else { Shape::Folder };
                    self.reserve(&path, shape, CoverKind::ReadOnly);
                }
            }
        }
        let exceptions = self.lists.guarded.literals_in(self.project.root(), true);
        for path in exceptions.iter().filter(|path| path.ends_with("worktrees")) {
            self.reserve(path, Shape::Folder, CoverKind::Writable);
        }
        if self.project.repositories.is_empty() {
            self.reserve(&self.project.root().join(".git"), Shape::Folder, CoverKind::ReadOnly);
        }
        for (repository, settings) in self.repositories.clone() {
            self.guard_repository(&repository, &settings)?;
        }
        for (finding, path) in findings {
            match finding {
                Finding::LinkInGit if self.is_shelters_link(path) => {}
                Finding::Guarded | Finding::LinkInGuarded | Finding::LinkInGit => {
                    self.keep(path, CoverKind::ReadOnly)
                }
                Finding::Exception => self.keep(path, CoverKind::Writable),
                Finding::GitFolder => self.keep(path, CoverKind::Pinned),
                _ => {}
            }
        }
        self.keep(&std::env::current_exe()?, CoverKind::ReadOnly);
        Ok(())
    }

    /// Where the disk has no links, the settings stay and are covered as any other file is.
    pub(super) fn shelter_settings(&mut self, is_first: bool) -> Result<()> {
        let Some(git_dir) = self.project.repositories.first().map(|one| one.common_dir.clone())
        else {
            return Ok(());
        };
        let file = git_dir.join(shelter::NAME);
        if is_first
            && file.symlink_metadata().is_ok_and(|facts| facts.is_file())
            && let Ok(folder) = shelter::make(&git_dir)
        {
            self.record.shelters.insert(folder.clone().into());
            if shelter::enter(&folder).is_err() {
                shelter::leave(&folder)?;
            }
        }
        if let Some(folder) = shelter::of(&git_dir) {
            self.record.shelters.insert(folder.clone().into());
            self.standing.insert(folder, self.stand_ins.shelter_for(&file)?);
        }
        Ok(())
    }

    fn is_shelters_link(&self, path: &Path) -> bool {
        let folder = path.parent().filter(|_| path.ends_with(shelter::NAME)).and_then(shelter::of);
        folder.is_some_and(|folder| self.record.shelters.contains(folder.as_os_str()))
    }

    fn guard_repository(&mut self, repository: &Repository, settings: &Settings) -> Result<()> {
        // A submodule's Git folder lies in one that is read-only.
        if !repository.git_dir.ends_with(".git") && repository.git_dir == repository.common_dir {
            self.keep(&repository.git_dir, CoverKind::Writable);
        }
        for (path, loaded) in loaded_by(repository, settings) {
            match loaded {
                Loaded::Place => self.reserve(&path, Shape::Folder, CoverKind::Pinned),
                Loaded::Folder => self.reserve(&path, Shape::Folder, CoverKind::ReadOnly),
                Loaded::File => self.reserve(&path, Shape::EmptyFile, CoverKind::ReadOnly),
                Loaded::Pointer => self.reserve(&path, Shape::OwnFolder, CoverKind::ReadOnly),
                Loaded::Settings => {
                    let stand_in = self.stand_ins.cover_for(&path)?;
                    if self.is_shelters_link(&path) {
                        // The link is only pinned. A file that takes its place gets the stand-in.
                        self.record.known.insert(path.clone().into());
                        self.standing.insert(path, stand_in);
                    } else {
                        self.reserve(&path, Shape::EmptyFile, stand_in);
                    }
                }
            }
        }
        // Such a worktree is out of sight, so `git worktree prune` would take its entry away.
        for entry in repository.worktree_entries() {
            if !Repository::linked(&entry).is_some_and(|linked| self.project.holds(&linked.tree)) {
                self.keep(&entry, CoverKind::ReadOnly);
            }
        }
        self.show_settings(repository, settings)
    }

    fn show_settings(&self, repository: &Repository, settings: &Settings) -> Result<()> {
        let files = [
            ("local", repository.common_dir.join("config")),
            ("worktree", repository.git_dir.join("config.worktree")),
        ];
        for (scope, file) in files {
            let text = settings.in_scope(scope).without_secrets().to_text();
            self.stand_ins.fill(&file, text.as_bytes(), false)?;
        }
        Ok(())
    }

    /// Covers `path` whether or not it exists now.
    fn reserve(&mut self, path: &Path, shape: Shape, kind: CoverKind) {
        if !self.project.holds(path) {
            if let Some(entry) = self.project.way_in(path) {
                self.reserve(&entry, shape, kind);
            }
            return;
        }
        // Through a link, the place that counts is where the link leads.
        let link = path.ancestors().filter(|step| step.is_symlink()).last();
        if let Some(link) = link {
            if self.standing.insert(link.into(), CoverKind::Pinned).is_none() || link != path {
                let rest = path.strip_prefix(link).unwrap_or(path);
                let is_endless =
                    link.metadata().is_err_and(|error| error.raw_os_error() == Some(libc::ELOOP));
                if let Some(target) = target_of(link).filter(|_| !is_endless) {
                    self.reserve(&resolved(&target, rest), shape, kind);
                }
            }
        } else if path.parent().is_some_and(Path::is_file) {
            self.keep(path.parent().unwrap_or(path), CoverKind::ReadOnly);
        } else {
            self.reserved.insert(path.into(), shape);
            self.keep(path, kind);
        }
    }

    fn keep(&mut self, path: &Path, kind: CoverKind) {
        if path.is_symlink() {
            return self.reserve(path, Shape::Folder, kind);
        }
        if self.project.holds(path) && self.project.trees().all(|tree| tree != path) {
            self.record.known.insert(path.into());
            let standing = self.standing.entry(path.into()).or_insert(kind);
            if *standing == CoverKind::Pinned || matches!(kind, CoverKind::StandIn(_)) {
                *standing = kind;
            }
        }
    }

    /// Makes those of the reserved `paths` that are missing. The caller has the record's turn.
    pub(super) fn make_placeholders(&mut self, paths: &[PathBuf]) -> Result<()> {
        let steps = paths.iter().flat_map(|path| path.ancestors());
        let missing = BTreeSet::from_iter(steps.filter(|step| !place::exists(step)));
        self.record.placeholders.extend(missing.iter().map(Into::into));
        let mut hidden = Vec::new();
        for path in
            missing.iter().filter(|path| self.reserved.get(**path) == Some(&Shape::EmptyFile))
        {
            if let Some(repository) = self.repository_of(path)
                && !path.starts_with(&repository.common_dir)
                && let Ok(in_tree) = path.strip_prefix(&repository.tree)
            {
                hidden.push((repository.common_dir.join("info/exclude"), in_tree));
            }
        }
        self.record.exclude_files.extend(hidden.iter().map(|(file, _)| file.into()));
        self.hold.write(&self.record)?;
        for path in missing {
            let made = self.reserved.get(path).copied().unwrap_or(Shape::Folder).create(path);
            match made {
                // What the user cannot write there, neither can the program.
                Err(error) if error.kind() == std::io::ErrorKind::ReadOnlyFilesystem => {}
                Err(_) if place::exists(path) => {}
                made => made.with_context(|| format!("cannot guard {}", path.display()))?,
            }
        }
        for (file, in_tree) in hidden {
            _ = hide_from_git(&file, in_tree);
        }
        for path in paths {
            if self.record.placeholders.contains(path.as_os_str())
                && self.standing.get(path) != Some(&CoverKind::Pinned)
            {
                self.exclude(path)?;
            }
        }
        Ok(())
    }
}

fn target_of(link: &Path) -> Option<PathBuf> {
    Some(resolved(link.parent()?, link.read_link().ok()?))
}
