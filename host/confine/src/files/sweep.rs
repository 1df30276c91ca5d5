//! What no mount can prevent: a new repository or new settings in any subfolder, and links in Git's
//! folders. Each is made harmless, and nothing that holds data is deleted.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::AtFlags;

use super::record::Record;
use super::scan::{Finding, Scan};
use crate::git::{Git, Repository};
use crate::place;

pub(super) struct Sweep<'s> {
    pub(super) scan: Scan<'s>,
    pub(super) record: &'s Record,
    pub(super) git: &'s Git,
    /// For the user.
    pub(super) notes: &'s mut BTreeSet<String>,
}

impl Sweep<'_> {
    /// The whole project. Nothing may be running inside.
    pub(super) fn all(&mut self) -> Result<()> {
        let mut findings = Vec::new();
        self.scan.all(&mut |finding, path| {
            if finding == Finding::Folder {
                make_readable(path);
            } else {
                findings.push((finding, path.to_owned()));
            }
            Ok(())
        })?;
        // From the inside out, since a folder that is set aside takes its contents along.
        for (finding, path) in findings.iter().rev() {
            match finding {
                Finding::Guarded => self.guarded(path),
                Finding::Unreadable if !self.record.knows(path) => {
                    self.notes.insert(format!(
                        "{} cannot be read, and so was not checked",
                        path.display()
                    ));
                }
                _ => self.of_git(*finding, path),
            }
        }
        Ok(())
    }

    /// What is also done at once, for an editor that runs Git by itself.
    pub(super) fn of_git(&mut self, finding: Finding, path: &Path) {
        match finding {
            Finding::GitFolder if !self.record.trusts(path) => self.git_folder(path),
            _ if self.record.knows(path) => {}
            Finding::LinkInGit if place::remove(path, AtFlags::empty()).is_ok() => {
                self.notes.insert(format!("removed the link {}", path.display()));
            }
            Finding::GitEntry if path.is_symlink() => self.set_aside(path),
            Finding::GitEntry if path.is_file() => {
                let target = Repository::named_by(path);
                if !target.is_some_and(|target| self.scan.project.holds(&target)) {
                    self.set_aside(path);
                }
            }
            _ => {}
        }
    }

    fn git_folder(&mut self, folder: &Path) {
        let record = self.record;
        let is_users = |path: &Path| record.knows(folder) && record.is_unchanged(path);
        let is_new = |path: &PathBuf| place::exists(path) && !is_users(path);
        for file in ["config", "config.worktree"].map(|name| folder.join(name)) {
            if is_new(&file) {
                self.settings(&file);
            }
        }
        let pointer = folder.join("commondir");
        let is_being_written = place::read(&pointer).is_ok_and(|bytes| bytes.is_empty());
        if is_new(&pointer)
            && !is_being_written
            && Repository::common_dir_of_entry(folder).is_none()
        {
            self.set_aside(&pointer);
        }
        let hooks = folder.join("hooks");
        let files = std::fs::read_dir(&hooks).into_iter().flatten().flatten();
        let mut files = files.map(|file| file.path()).filter(|file| file.extension().is_none());
        if hooks.is_symlink() && is_new(&hooks) || files.any(|file| is_new(&file) || is_new(&hooks))
        {
            self.set_aside(&hooks);
        }
    }

    fn settings(&mut self, file: &Path) {
        let settings = place::read(file).ok().and_then(|text| self.git.parse(&text).ok());
        let harmless = settings.clone().unwrap_or_default().harmless();
        if settings.as_ref() != Some(&harmless) {
            self.set_aside(file);
            _ = place::create(file, harmless.to_text().as_bytes());
        }
    }

    /// A new worktree has copies of the project's own settings, and those stay.
    fn guarded(&mut self, path: &Path) {
        let root = self.scan.project.root();
        let mut tails =
            path.ancestors().skip(1).take(2).filter_map(|top| path.strip_prefix(top).ok());
        let is_copy = tails.any(|tail| {
            let original = root.join(tail);
            original != path && self.record.knows(&original) && holds_only_copies(path, &original)
        });
        let is_in_known =
            path.is_symlink() && path.ancestors().any(|above| self.record.knows(above));
        let is_empty = std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
        if !(self.record.knows(path) || is_in_known || is_copy || is_empty && !path.is_symlink()) {
            self.set_aside(path);
        }
    }

    fn set_aside(&mut self, path: &Path) {
        path.parent().map(make_writable);
        let name = path.display();
        match place::set_aside(path) {
            Ok(()) => self.notes.insert(format!(
                "{name} is new, and a program would load it by itself, so its name now ends in .set-aside"
            )),
            Err(error) if place::is_gone(&error) => false,
            Err(error) => {
                self.notes.insert(format!("check {name}, which could not be set aside: {error}"))
            }
        };
    }
}

fn holds_only_copies(path: &Path, original: &Path) -> bool {
    if path.is_symlink() {
        return path.read_link().ok() == original.read_link().ok();
    }
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .all(|entry| holds_only_copies(&entry.path(), &original.join(entry.file_name()))),
        Err(_) => {
            place::read(path).is_ok_and(|own| place::read(original).is_ok_and(|its| its == own))
        }
    }
}

/// Git needs no listing of a folder to load what is in it.
fn make_readable(folder: &Path) {
    add_rights(folder, 0o500);
}

fn make_writable(folder: &Path) {
    add_rights(folder, 0o700);
}

fn add_rights(folder: &Path, rights: u32) {
    let Ok(handle) = place::open(folder, rustix::fs::OFlags::PATH | rustix::fs::OFlags::DIRECTORY)
    else {
        return;
    };
    if let Ok(facts) = rustix::fs::fstat(&handle)
        && facts.st_mode & rights != rights
    {
        let mode = Permissions::from_mode(facts.st_mode | rights);
        _ = std::fs::set_permissions(place::path_of(&handle), mode);
    }
}
