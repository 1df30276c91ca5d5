//! Where an account's compiled modules are kept. They are native code, which the gate runs as it
//! finds it, so the folder must be out of every other account's reach.

use std::path::PathBuf;

/// Windows keeps other accounts out of this one's `AppData`, and no variable can move that.
#[cfg(windows)]
pub(crate) fn account_cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("oncegate"))
}

/// The folder that all of this account's gates share, if it has one that only it can write.
#[cfg(unix)]
pub(crate) fn account_cache() -> Option<PathBuf> {
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    const WRITABLE_BY_OTHERS: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let account = rustix::process::geteuid().as_raw();
    // No other account but root can replace what this account puts in such a folder.
    let is_safe_parent = |folder: &Path| {
        folder.metadata().is_ok_and(|about| {
            [account, 0].contains(&about.uid())
                && (about.mode() & WRITABLE_BY_OTHERS == 0 || about.mode() & STICKY != 0)
        })
    };

    let folder = dirs::cache_dir()?.join("oncegate");
    // Under `sudo -E` the home is another account's, and must get no folder that root owns.
    let nearest = folder.ancestors().find_map(|above| above.canonicalize().ok())?;
    if !nearest.ancestors().all(is_safe_parent) {
        return None;
    }
    crate::base::private::create_private_dir(&folder).ok()?;
    let folder = folder.canonicalize().ok()?;
    let about = folder.metadata().ok()?;
    (about.uid() == account && about.mode() & WRITABLE_BY_OTHERS == 0).then_some(folder)
}
