//! What no mount can prevent: a new repository or new settings in any subfolder, and links in Git's
//! folders. Each is made harmless, and nothing that holds data is deleted.

use std::collections::{BTreeSet, HashSet};
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Access, AtFlags};

use super::record::Record;
use super::scan::{Finding, Scan};
use crate::git::{Git, Repository};
use crate::place;
use crate::project::Project;

/// Gemini CLI takes variables from this file. Those that start so make it, or what it starts, run a
/// program or use another server.
const VARIABLES_FILE: &str = ".env";
const STEERING: &str = "GEMINI_CLI GEMINI_SANDBOX GEMINI_SYSTEM GEMINI_WRITE GEMINI_TELEMETRY \
    GOOGLE_GEMINI_ GOOGLE_VERTEX_ GOOGLE_APPLICATION_ CODE_ASSIST_ SANDBOX BUILD_SANDBOX NODE_OPTIONS \
    NODE_PATH NODE_EXTRA_ NODE_TLS_ NPM_CONFIG_ LD_ GIT_ BASH_ PYTHONPATH PYTHONHOME PERL5 RUBYOPT \
    OPENSSL_ XDG_ HTTP_PROXY HTTPS_PROXY ALL_PROXY EDITOR VISUAL BROWSER PAGER";

/// No settings lie deeper.
const DEPTH_MAX: usize = 64;

pub(super) struct Sweep<'s> {
    project: &'s Project,
    git: &'s Git,
    stage: Stage,
    /// Texts of settings that Git has read before.
    harmless: HashSet<Vec<u8>>,
    /// For the user.
    notes: &'s mut BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// A file may be half written.
    Running,
    Over,
}

impl<'s> Sweep<'s> {
    pub(super) fn new(
        project: &'s Project,
        git: &'s Git,
        stage: Stage,
        notes: &'s mut BTreeSet<String>,
    ) -> Self {
        Self { project, git, stage, harmless: HashSet::new(), notes }
    }

    /// Whether [`Self::one`] could ever have something to do there.
    pub(super) fn looks_at(finding: Finding, path: &Path) -> bool {
        match finding {
            Finding::Guarded | Finding::GitEntry | Finding::GitFolder | Finding::LinkInGit => true,
            Finding::Closed => path.ends_with(VARIABLES_FILE),
            _ => false,
        }
    }

    /// The whole project. Nothing may be running inside.
    pub(super) fn all(&mut self, record: &Record, scan: &Scan<'_>) -> Result<()> {
        let mut findings = Vec::new();
        scan.all(&mut |finding, path| {
            if finding == Finding::Folder {
                make_readable(path);
            } else {
                findings.push((finding, path.to_owned()));
            }
            Ok(())
        })?;
        // From the inside out, since a folder that is set aside takes its contents along.
        for (finding, path) in findings.iter().rev() {
            if *finding == Finding::Unreadable && !record.knows(path) {
                let name = path.display();
                self.notes.insert(format!("{name} cannot be read, and so was not checked"));
            }
            if *finding == Finding::GitFolder {
                self.half_done(record, path);
            }
            self.one(record, *finding, path);
        }
        Ok(())
    }

    pub(super) fn one(&mut self, record: &Record, finding: Finding, path: &Path) {
        let is_running = self.stage == Stage::Running;
        match finding {
            Finding::GitFolder if !record.trusts(path) => self.git_folder(record, path),
            _ if record.knows(path) || !Self::looks_at(finding, path) => {}
            Finding::Guarded => self.guarded(record, path),
            Finding::Closed if steers_a_client(record, path) => self.set_aside(path),
            Finding::LinkInGit
                if path.is_symlink() && place::remove(path, AtFlags::empty()).is_ok() =>
            {
                self.notes.insert(format!("removed the link {}", path.display()));
            }
            Finding::GitEntry if path.is_symlink() || has_second_name(path) => self.set_aside(path),
            Finding::GitEntry if path.is_file() && !(is_running && place::is_blank(path)) => {
                let target = Repository::named_by(path);
                if !target.is_some_and(|target| self.project.holds(&target)) {
                    self.set_aside(path);
                }
            }
            _ => {}
        }
    }

    /// Whoever goes on with a rebase or a cherry-pick would run the commands that it has left.
    fn half_done(&mut self, record: &Record, git_folder: &Path) {
        for name in ["rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"] {
            let file = git_folder.join(name);
            let names_program = |line: &str| match name.ends_with("todo") {
                true => matches!(line.split_whitespace().next(), Some("x" | "exec")),
                false => line.contains('/'),
            };
            let is_harmless = place::read(&file)
                .is_ok_and(|bytes| !String::from_utf8_lossy(&bytes).lines().any(names_program));
            let is_users = file.ancestors().take(2).all(|step| record.is_unchanged(step));
            if place::exists(&file) && !is_harmless && !is_users {
                self.set_aside(&file);
            }
        }
    }

    fn git_folder(&mut self, record: &Record, folder: &Path) {
        let is_users = |path: &Path| record.knows(folder) && record.is_unchanged(path);
        let is_new = |path: &PathBuf| place::exists(path) && !is_users(path);
        for file in ["commondir", "gitdir"].map(|name| folder.join(name)) {
            if is_new(&file) && has_second_name(&file) {
                self.set_aside(&file);
            }
        }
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
        let text = place::read(file).ok();
        let is_alone = !has_second_name(file);
        if is_alone && text.as_ref().is_some_and(|text| self.harmless.contains(text)) {
            return;
        }
        let settings = text.as_ref().and_then(|text| self.git.parse(text).ok());
        let harmless = settings.clone().unwrap_or_default().harmless();
        if is_alone && settings.as_ref() == Some(&harmless) {
            self.harmless.extend(text);
        } else {
            self.set_aside(file);
            _ = place::create(file, harmless.to_text().as_bytes());
        }
    }

    /// A new worktree has copies of the project's own settings, and those stay.
    fn guarded(&mut self, record: &Record, path: &Path) {
        let root = self.project.root();
        let mut tails =
            path.ancestors().skip(1).take(2).filter_map(|top| path.strip_prefix(top).ok());
        let is_copy = tails.any(|tail| {
            let original = root.join(tail);
            original != path && record.knows(&original) && self.is_copy(path, &original, true)
        });
        if !is_copy && (!place::is_blank(path) || has_second_name(path)) {
            self.set_aside(path);
        }
    }

    /// Only one link is followed, since they can form a loop.
    fn is_copy(&self, path: &Path, original: &Path, follows_link: bool) -> bool {
        if path.is_symlink() {
            let is_alike = match (path.canonicalize(), original.canonicalize()) {
                (Ok(own), Ok(its)) => own == its || follows_link && self.is_copy(&own, &its, false),
                // A checkout writes a link before what it leads to.
                (Err(_), its) => self.stage == Stage::Running || its.is_err(),
                (Ok(_), Err(_)) => false,
            };
            return is_alike && path.read_link().ok() == original.read_link().ok();
        }
        if has_second_name(path) || path.iter().count() > DEPTH_MAX {
            return false;
        }
        if let Ok(entries) = std::fs::read_dir(path) {
            let is_copy =
                |name| self.is_copy(&path.join(&name), &original.join(&name), follows_link);
            return entries.flatten().map(|entry| entry.file_name()).all(is_copy);
        }
        match (place::read(path), place::read(original)) {
            (Ok(own), Ok(its)) => {
                own == its || self.stage == Stage::Running && its.starts_with(&own)
            }
            (Err(error), _) => place::is_gone(&error),
            _ => false,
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

/// The next run would guard the file by one name, and leave the other writable.
fn has_second_name(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|facts| facts.is_file() && facts.nlink() > 1)
}

fn steers_a_client(record: &Record, file: &Path) -> bool {
    let Ok(real) = file.canonicalize() else { return false };
    if real.is_dir() || record.knows(&real) && real.ends_with(VARIABLES_FILE) {
        return false;
    }
    let Ok(bytes) = place::read(&real) else { return place::exists(&real) };
    let text = String::from_utf8_lossy(&bytes).to_ascii_uppercase();
    text.split(['\n', '\r', '\u{2028}', '\u{2029}']).any(|line| {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '#';
        let name = line.split(|c| !is_name(c)).find(|word| !matches!(*word, "" | "EXPORT"));
        name.is_some_and(|name| STEERING.split(' ').any(|start| name.starts_with(start)))
    })
}

/// Git needs no listing of a folder to load what is in it.
fn make_readable(folder: &Path) {
    if rustix::fs::access(folder, Access::READ_OK | Access::EXEC_OK).is_err() {
        add_rights(folder, 0o500);
    }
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
