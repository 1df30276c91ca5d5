//! Writing files for their owner alone, and keeping them out of Git.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use super::{Error, Result};

const GITIGNORE: &str = ".gitignore";

/// Makes a folder that only this account can enter. One that is already there stays as it is.
#[doc(hidden)]
pub fn create_private_dir(path: &Path) -> Result<()> {
    let create = || {
        if path.is_dir() {
            return Ok(());
        }
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path)?;
        #[cfg(windows)]
        shut_out_others(path)?;
        Ok(())
    };
    create().map_err(Error::file(path))
}

/// Writes the file whole or not at all. Without `replace`, one that is already there stays.
pub(crate) fn write_private(path: &Path, contents: &[u8], replace: bool) -> Result<()> {
    let folder = folder_of(path);
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        #[cfg(windows)]
        shut_out_others(file.path())?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        // Without its name on disk, a key could be lost while the ledger that needs it survives.
        if cfg!(unix) { fs::File::open(folder)?.sync_all() } else { Ok(()) }
    };
    match write() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result.map_err(Error::file(path)),
    }
}

/// Writes a file that only this account can read, and that `git add` leaves out.
#[doc(hidden)]
pub fn write_secret(path: &Path, contents: &[u8], replace: bool) -> Result<()> {
    hide_from_git(path)?;
    write_private(path, contents, replace)
}

/// Has Git ignore all that is in `folder`, wherever that is moved.
pub(crate) fn hide_contents_from_git(folder: &Path) -> Result<()> {
    ignore(folder, "*")
}

/// Has Git ignore `path`, through the `.gitignore` beside it.
pub(crate) fn hide_from_git(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let literal = |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.into() };
    ignore(folder_of(path), &format!("/{}", String::from_iter(name.chars().map(literal))))
}

fn ignore(folder: &Path, pattern: &str) -> Result<()> {
    let file = folder.join(GITIGNORE);
    let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
    if text.trim() == "*" || text.lines().any(|line| line == pattern) {
        return Ok(());
    }
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let opened = fs::File::options().create(true).append(true).open(&file);
    let line = format!("{gap}{pattern}\n");
    opened.and_then(|mut opened| opened.write_all(line.as_bytes())).map_err(Error::file(&file))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Replaces all inherited access with this account's. What is made in a folder inherits that.
#[cfg(windows)]
fn shut_out_others(path: &Path) -> io::Result<()> {
    use windows_permissions::constants::{SeObjectType, SecurityInformation};
    use windows_permissions::{LocalBox, SecurityDescriptor, utilities, wrappers};

    let account = utilities::current_process_sid()?;
    let inherited_by = if path.is_dir() { "OICI" } else { "" };
    let descriptor: LocalBox<SecurityDescriptor> =
        format!("D:P(A;{inherited_by};FA;;;{account})").parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    let kind = SeObjectType::SE_FILE_OBJECT;
    wrappers::SetNamedSecurityInfo(path, kind, parts, None, None, descriptor.dacl(), None)
}
