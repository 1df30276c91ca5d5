//! Where an account's compiled modules are kept. They are native code, which the gate runs as it
//! finds it, so the folder must be out of every other account's reach.

use std::path::{Path, PathBuf};

use crate::base::files::create_private_dir;

/// The folder that all of this account's gates share, if it has one that only it can write.
pub(crate) fn account_cache() -> Option<PathBuf> {
    let folder = dirs::cache_dir()?.join("oncegate");
    // Under `sudo -E` the home is another account's, and must get no folder that root owns.
    let nearest = folder.ancestors().find_map(|above| above.canonicalize().ok())?;
    if !nearest.ancestors().all(is_safe_parent) {
        return None;
    }
    create_private_dir(&folder).ok()?;
    let folder = folder.canonicalize().ok()?;
    is_private(&folder).then_some(folder)
}

/// Whether no other account but root can replace what this account puts in `folder`.
fn is_safe_parent(folder: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    owner_and_mode(folder).is_some_and(|(owner, mode)| {
        (owner == own_account() || owner == 0)
            && (mode & WRITABLE_BY_OTHERS == 0 || mode & STICKY != 0)
    })
}

fn is_private(folder: &Path) -> bool {
    owner_and_mode(folder)
        .is_some_and(|(owner, mode)| owner == own_account() && mode & WRITABLE_BY_OTHERS == 0)
}

const WRITABLE_BY_OTHERS: u32 = 0o022;

fn own_account() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn owner_and_mode(folder: &Path) -> Option<(u32, u32)> {
    use std::os::unix::fs::MetadataExt;
    folder.metadata().ok().map(|metadata| (metadata.uid(), metadata.mode()))
}
