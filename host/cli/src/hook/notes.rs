//! Which intent a call spent, kept from the event before it to the event after it.

use std::io;

use std::path::PathBuf;
use std::time::Duration;

use oncegate::{Digest, IntentId};

use crate::files::create_private_dir;
use crate::options::GlobalOptions;

/// No event follows a call that the client's own prompt has stopped.
const AGE_MAX: Duration = Duration::from_secs(86_400);

pub(super) struct Notes(Option<PathBuf>);

/// This account's own folder, for the hooks of a gate that is served.
pub(super) fn state_folder() -> Option<PathBuf> {
    dirs::state_dir().or_else(dirs::data_local_dir).map(|folder| folder.join("oncegate"))
}

impl Notes {
    pub(super) fn of(options: &GlobalOptions) -> Self {
        let folder =
            if options.server.is_some() { state_folder() } else { Some(options.dir.clone()) };
        Self(folder.map(|folder| folder.join("calls")))
    }

    pub(super) fn write(&self, call: Digest, intent: IntentId) -> io::Result<()> {
        let folder = self.0.as_ref().ok_or(io::ErrorKind::NotFound)?;
        create_private_dir(folder)?;
        std::fs::write(folder.join(call.to_string()), intent.to_string())
    }

    pub(super) fn take(&self, call: Digest) -> Option<String> {
        let file = self.0.as_ref()?.join(call.to_string());
        let intent = std::fs::read_to_string(&file).ok()?;
        std::fs::remove_file(file).ok().map(|()| intent)
    }

    pub(super) fn forget_old(&self) {
        for note in self.0.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            let written = note.metadata().and_then(|note| note.modified());
            if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > AGE_MAX)) {
                _ = std::fs::remove_file(note.path());
            }
        }
    }
}
