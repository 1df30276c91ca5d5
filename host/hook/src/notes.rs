//! What is kept from one event to the next, since each comes to a process of its own.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use oncegate::{Digest, IntentId};
use oncegate_api::wire::CallRequest;
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(86_400);
/// For each call, what its after-event needs. None follows a call that the client has stopped.
const CALLS: &str = "calls";
/// For each request that a client is waiting on, its id.
const WAITING: &str = "waiting";
/// For each conversation, the folder in which it began.
const SESSIONS: &str = "sessions";

pub(crate) struct Notes<'n> {
    pub(crate) folder: &'n Path,
    pub(crate) session: Digest,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    Spent(IntentId),
    /// The client has put this call to its user.
    Asked(Box<CallRequest>),
}

impl Notes<'_> {
    pub(crate) fn began_in(&self) -> Option<PathBuf> {
        std::fs::read_to_string(self.path(SESSIONS, self.session)).ok().map(Into::into)
    }

    /// The first event to get here is the one that counts.
    pub(crate) fn begin_in(&self, folder: &str) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.made(SESSIONS)?)?;
        file.write_all(folder.as_bytes())?;
        match file.persist_noclobber(self.path(SESSIONS, self.session)) {
            Err(fault) if fault.error.kind() != io::ErrorKind::AlreadyExists => Err(fault.error),
            _ => Ok(()),
        }
    }

    pub(crate) fn write(&self, call: Digest, note: &Note) -> io::Result<()> {
        std::fs::write(self.made(CALLS)?.join(call.to_string()), serde_json::to_vec(note)?)
    }

    pub(crate) fn take(&self, call: Digest) -> Option<Note> {
        let file = self.path(CALLS, call);
        let note = serde_json::from_slice(&std::fs::read(&file).ok()?).ok()?;
        std::fs::remove_file(file).ok().map(|()| note)
    }

    /// The request counts as abandoned once the file is closed, unless its note is ended first.
    pub(crate) fn begin_waiting(&self, call: Digest, request: IntentId) -> io::Result<File> {
        self.made(WAITING)?;
        let mut file = File::create(self.waiting(call))?;
        file.try_lock()?;
        write!(file, "{request}")?;
        Ok(file)
    }

    pub(crate) fn end_waiting(&self, call: Digest) {
        _ = std::fs::remove_file(self.waiting(call));
    }

    /// This conversation's requests whose hook was killed, or whose prompt was not agreed to.
    pub(crate) fn take_abandoned(&self) -> Vec<String> {
        let session = self.session.to_string();
        let mut requests = Vec::new();
        for note in self.entries(WAITING) {
            let is_own = note.file_name().to_string_lossy().starts_with(&session);
            if is_own && File::open(note.path()).is_ok_and(|file| file.try_lock().is_ok()) {
                requests.extend(std::fs::read_to_string(note.path()));
                _ = std::fs::remove_file(note.path());
            }
        }
        requests
    }

    pub(crate) fn forget_old(&self) {
        let own = File::options().append(true).open(self.path(SESSIONS, self.session));
        _ = own.and_then(|file| file.set_modified(SystemTime::now()));
        for (kind, age_max) in [(CALLS, DAY), (WAITING, DAY), (SESSIONS, 90 * DAY)] {
            for note in self.entries(kind) {
                let written = note.metadata().and_then(|note| note.modified());
                if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > age_max)) {
                    _ = std::fs::remove_file(note.path());
                }
            }
        }
    }

    fn waiting(&self, call: Digest) -> PathBuf {
        self.folder.join(WAITING).join(format!("{}-{:.32}", self.session, call.to_string()))
    }

    fn path(&self, kind: &str, key: Digest) -> PathBuf {
        self.folder.join(kind).join(key.to_string())
    }

    fn entries(&self, kind: &str) -> impl Iterator<Item = std::fs::DirEntry> {
        self.folder.join(kind).read_dir().into_iter().flatten().flatten()
    }

    fn made(&self, kind: &str) -> io::Result<PathBuf> {
        let folder = self.folder.join(kind);
        oncegate::create_private_dir(&folder).map_err(io::Error::other)?;
        Ok(folder)
    }
}
