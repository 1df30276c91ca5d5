//! Git changes its settings by putting a new file in their place, and a new file has no cover. But it
//! follows a link first. So while a run lasts, `config` is a link into a folder beside it, and the cover
//! is on that folder.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use crate::place;

const PREFIX: &str = "oncegate-";
pub(crate) const NAME: &str = "config";

/// The folder that has the settings of the Git folder `git_dir`, if they are sheltered.
pub(crate) fn of(git_dir: &Path) -> Option<PathBuf> {
    let target = git_dir.join(NAME).read_link().ok()?;
    let folder = target.to_str()?.strip_suffix(NAME)?.strip_suffix('/')?;
    (folder.starts_with(PREFIX) && !folder.contains('/')).then(|| git_dir.join(folder))
}

/// Where those settings are, with no link of the gate's on the way.
pub(crate) fn settings_file(git_dir: &Path) -> PathBuf {
    of(git_dir).as_deref().unwrap_or(git_dir).join(NAME)
}

/// An empty folder for [`enter`]. Its name is one that no earlier run can have taken.
pub(crate) fn make(git_dir: &Path) -> io::Result<PathBuf> {
    Ok(tempfile::Builder::new().prefix(PREFIX).tempdir_in(git_dir)?.keep())
}

pub(crate) fn enter(folder: &Path) -> io::Result<()> {
    let (git_dir, name) =
        folder.parent().zip(folder.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let file = git_dir.join(NAME);
    // Whoever could read the settings still can.
    std::fs::set_permissions(folder, git_dir.metadata()?.permissions())?;
    // The link is also Git's lock, so no change is lost.
    let lock = file.with_extension("lock");
    symlink(Path::new(name).join(NAME), &lock)?;
    std::fs::hard_link(&file, folder.join(NAME))
        .and_then(|()| std::fs::rename(&lock, &file))
        .inspect_err(|_| _ = std::fs::remove_file(&lock))
}

/// Puts the settings back, unless the user has put others in the link's place.
pub(crate) fn leave(folder: &Path) -> io::Result<()> {
    let git_dir = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let file = folder.join(NAME);
    if of(git_dir).as_deref() == Some(folder) {
        // Git has had its lock in the folder, so this one is the program's, and would stop `enter`.
        _ = place::remove(&git_dir.join(NAME).with_extension("lock"), AtFlags::empty());
        std::fs::rename(file, git_dir.join(NAME))?;
    } else {
        _ = place::remove(&file, AtFlags::empty());
    }
    _ = place::remove(folder, AtFlags::REMOVEDIR);
    Ok(())
}
