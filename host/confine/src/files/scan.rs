//! One walk over a project, which says what it finds and changes nothing. It follows no link.

use std::fs::FileType;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::names::Lists;
use crate::place;
use crate::project::Project;

/// Installed packages bring certificates and settings of their own, and hold none of the user's.
const PACKAGES: [&str; 2] = ["node_modules", "site-packages"];
/// In a policy's list, and dealt with otherwise here: a folder that becomes a repository is disarmed,
/// and the running binary is guarded wherever it is.
const NOT_GUARDED: [&str; 3] = ["head", "oncegate", "oncegate.exe"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    /// It is about to be read.
    Folder,
    /// A folder whose contents are unknown.
    Unreadable,
    Closed,
    /// It is guarded and its folder is not.
    Guarded,
    LinkInGuarded,
    /// Its folder is guarded and it is not.
    Exception,
    /// A socket or a pipe, at whose other end a program outside may be.
    Special,
    /// Something named `.git`.
    GitEntry,
    /// A folder that Git could take settings from.
    GitFolder,
    LinkInGit,
}

/// What holds for all in a folder.
#[derive(Clone, Copy, Default)]
struct Within {
    guarded: bool,
    git: bool,
    packages: bool,
}

pub(super) struct Scan<'s> {
    pub(super) project: &'s Project,
    pub(super) lists: &'s Lists,
    /// Also among installed packages and Git's objects.
    pub(super) is_thorough: bool,
}

type Found<'f> = &'f mut dyn FnMut(Finding, &Path) -> Result<()>;

impl Scan<'_> {
    pub(super) fn all(&self, found: Found<'_>) -> Result<()> {
        let mut folders = self.project.folders.iter();
        folders.try_for_each(|folder| self.folder(folder, self.within(folder), found))
    }

    /// One path, with all that is in it.
    pub(super) fn path(&self, path: &Path, found: Found<'_>) -> Result<()> {
        let folder = path.parent().unwrap_or(path);
        match path.symlink_metadata() {
            Ok(facts) => self.entry(path, facts.file_type(), self.within(folder), found),
            Err(error) if place::is_gone(&error) => Ok(()),
            Err(_) => found(Finding::Unreadable, folder),
        }
    }

    pub(super) fn passes_over(name: &std::ffi::OsStr) -> bool {
        NOT_GUARDED.iter().any(|other| name.eq_ignore_ascii_case(other))
    }

    fn within(&self, folder: &Path) -> Within {
        match folder.parent().filter(|parent| self.project.holds(parent)) {
            Some(parent) => self.step(folder, self.within(parent)),
            None => {
                Within { git: self.project.trees().all(|tree| tree != folder), ..<_>::default() }
            }
        }
    }

    fn step(&self, path: &Path, around: Within) -> Within {
        let name = path.file_name().unwrap_or_default();
        let git = around.git || name == ".git";
        let is_exempt = git || around.packages;
        let guarded = match Self::passes_over(name) {
            true => around.guarded,
            false => !is_exempt && self.lists.guarded.has(path, around.guarded),
        };
        Within {
            guarded,
            git,
            packages: around.packages || PACKAGES.iter().any(|own| name == *own),
        }
    }

    fn entry(&self, path: &Path, kind: FileType, around: Within, found: Found<'_>) -> Result<()> {
        let within = self.step(path, around);
        if path.ends_with(".git") {
            found(Finding::GitEntry, path)?;
        } else if around.git && kind.is_symlink() {
            found(Finding::LinkInGit, path)?;
        } else if !within.git && !around.packages && self.lists.closed.has(path, false) {
            if within.guarded && !around.guarded {
                found(Finding::Guarded, path)?;
            }
            found(Finding::Closed, path)?;
            if !self.is_thorough {
                return Ok(());
            }
        } else if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
            found(Finding::Special, path)?;
        } else if within.guarded && !around.guarded {
            found(Finding::Guarded, path)?;
        } else if within.guarded && kind.is_symlink() {
            found(Finding::LinkInGuarded, path)?;
        } else if around.guarded && !within.guarded {
            found(Finding::Exception, path)?;
        }
        let is_objects = around.git
            && path.parent().is_some_and(|folder| folder.ends_with("objects"))
            && path.file_name().is_some_and(|name| name.len() == 2);
        if kind.is_dir() && (self.is_thorough || !(within.packages || is_objects)) {
            self.folder(path, within, found)?;
        }
        Ok(())
    }

    fn folder(&self, folder: &Path, within: Within, found: Found<'_>) -> Result<()> {
        found(Finding::Folder, folder)?;
        let listed = std::fs::read_dir(folder).and_then(|entries| {
            let typed =
                entries.map(|entry| entry.and_then(|one| Ok((one.file_name(), one.file_type()?))));
            typed.collect::<Result<Vec<_>, _>>()
        });
        let entries = match listed {
            Ok(entries) => entries,
            Err(error) if place::is_gone(&error) => return Ok(()),
            Err(_) => return found(Finding::Unreadable, folder),
        };
        if is_git_folder(|name| entries.iter().any(|(own, _)| own == name)) {
            found(Finding::GitFolder, folder)?;
        }
        let Lists { closed, guarded } = self.lists;
        for (name, kind) in &entries {
            let is_listed = || closed.may_match(name) || guarded.may_match(name);
            if !kind.is_file() || within.guarded || name == ".git" || is_listed() {
                self.entry(&folder.join(name), *kind, within, found)?;
            }
        }
        Ok(())
    }
}

impl Lists {
    /// In a folder outside the project, which is to be shown at `target`. They are named by their place there.
    pub(crate) fn find_secrets(&self, folder: &Path, target: &Path, found: &mut Vec<PathBuf>) {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let place = target.join(&name);
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if is_link || PACKAGES.iter().any(|own| name == *own) || place.ends_with(".git/objects")
            {
                continue;
            }
            if self.closed.has(&place, false) || place.ends_with(".git/config") {
                found.push(place);
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.find_secrets(&entry.path(), &place, found);
            }
        }
    }
}

/// One with no `HEAD` can still be another's common folder.
pub(super) fn is_git_folder(has: impl Fn(&str) -> bool) -> bool {
    has("commondir") && has("HEAD") || has("objects") && has("refs")
}
