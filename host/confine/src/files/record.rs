//! What a project held before any run that is still going, and what those runs have put there. It is
//! on disk, so that the last run to end tidies up, or else the next to start.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use crate::place;

const FILE: &str = "record.json";
const EXCLUDE_HEADING: &str = "\n# A placeholder, while `oncegate run` lasts:\n";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// By the disk's clock, in seconds and nanoseconds.
    began: (i64, i64),
    /// The Git folders whose settings are guarded.
    pub(super) trusted: BTreeSet<OsString>,
    /// Closed and guarded files, other Git folders, and links in them, that are the user's own.
    pub(super) known: BTreeSet<OsString>,
    /// The folders that Git's settings have been moved to.
    pub(super) shelters: BTreeSet<OsString>,
    pub(super) placeholders: BTreeSet<OsString>,
    /// Git's lists of ignored files to which a placeholder has been added.
    pub(super) exclude_files: BTreeSet<OsString>,
}

/// One run's hold on a project's record.
pub(super) struct Hold {
    pub(super) folder: PathBuf,
    /// Each run that is going has a shared lock on it.
    running: File,
}

/// What a placeholder is. Git does not see an empty folder.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Folder,
    EmptyFile,
    /// Git stops at an empty `commondir`, so this one names its own folder.
    OwnFolder,
}

impl Hold {
    pub(super) fn new(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), running: File::create(folder.join("running.lock"))? })
    }

    /// While it is held, no other run reads or changes the record.
    pub(super) fn turn(&self) -> Result<File> {
        let turn = File::create(self.folder.join("turn.lock"))?;
        turn.lock()?;
        Ok(turn)
    }

    pub(super) fn is_alone(&self) -> bool {
        self.running.try_lock().is_ok()
    }

    pub(super) fn join(&self) -> Result<()> {
        Ok(self.running.lock_shared()?)
    }

    pub(super) fn leave(&self) -> Result<()> {
        Ok(self.running.unlock()?)
    }

    pub(super) fn read(&self) -> Result<Option<Record>> {
        Record::read(&self.folder)
    }

    pub(super) fn write(&self, record: &Record) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.persist(self.folder.join(FILE))?;
        Ok(())
    }

    pub(super) fn new_record(&self) -> Result<Record> {
        let facts = tempfile::tempfile_in(&self.folder)?.metadata()?;
        Ok(Record { began: (facts.ctime(), facts.ctime_nsec()), ..Record::default() })
    }

    pub(super) fn forget(&self) -> Result<()> {
        Ok(std::fs::remove_file(self.folder.join(FILE))?)
    }
}

impl Record {
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(FILE);
        let text = match std::fs::read(&file) {
            Err(error) if place::is_gone(&error) => return Ok(None),
            text => text?,
        };
        serde_json::from_slice(&text).with_context(|| format!("{} is damaged", file.display()))
    }

    pub(super) fn knows(&self, path: &Path) -> bool {
        self.known.contains(path.as_os_str())
    }

    pub(super) fn trusts(&self, git_folder: &Path) -> bool {
        self.trusted.contains(git_folder.as_os_str())
    }

    pub(super) fn is_unchanged(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|facts| (facts.ctime(), facts.ctime_nsec()) <= self.began)
    }

    /// One that the user has filled since is theirs, and stays.
    pub(super) fn remove_placeholders(&self) {
        for file in self.exclude_files.iter().map(Path::new) {
            let Some(text) = place::read(file).ok().and_then(|bytes| String::from_utf8(bytes).ok())
            else {
                continue;
            };
            let mut parts = text.split(EXCLUDE_HEADING);
            let mut kept = parts.next().unwrap_or_default().to_owned();
            kept.extend(parts.filter_map(|part| Some(part.split_once('\n')?.1)));
            _ = if kept.is_empty() {
                place::remove(file, AtFlags::empty())
            } else {
                place::overwrite(file, kept.as_bytes())
            };
        }
        for path in self.placeholders.iter().rev().map(Path::new) {
            if place::is_blank(path) {
                let flags = if path.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                _ = place::remove(path, flags);
            }
        }
    }
}

impl Shape {
    pub(super) fn create(self, path: &Path) -> std::io::Result<()> {
        match self {
            Self::Folder => place::create_folder(path),
            Self::EmptyFile => place::create(path, b""),
            Self::OwnFolder => place::create(path, b".\n"),
        }
    }
}

/// For a placeholder that is a file, and so would show outside.
pub(super) fn hide_from_git(exclude_file: &Path, in_tree: &Path) -> std::io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NONBLOCK;
    let lines = format!("{EXCLUDE_HEADING}/{}\n", in_tree.display());
    File::from(place::open(exclude_file, flags)?).write_all(lines.as_bytes())
}
