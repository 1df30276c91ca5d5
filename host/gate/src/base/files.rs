//! Reading users' files within a limit, and writing the gate's own for their owner alone.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use zeroize::Zeroizing;

use super::{Error, Result};

/// Reads UTF-8 text, or UTF-16 after a byte-order mark, from the file at `path` or, for `-`, from
/// standard input. Past `bytes_max` it stops, with an error that names `limit`.
pub fn read_text(path: &Path, bytes_max: usize, limit: &str) -> Result<String> {
    decode_text(path, &read_bytes(path, bytes_max, limit)?)
}

pub(crate) fn read_key(path: &Path) -> Result<Zeroizing<String>> {
    read_text(path, 64 << 10, "a key file").map(Zeroizing::new)
}

pub(crate) fn decode_text(path: &Path, bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::Invalid(format!("{} is not UTF-8 text; save it as UTF-8", path.display()))),
    }
}

pub(crate) fn read_bytes(path: &Path, bytes_max: usize, limit: &str) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(fs::File::open(path).map_err(Error::file(path))?),
    };
    let mut bytes = Vec::new();
    let past_limit = (bytes_max as u64).saturating_add(1);
    source.take(past_limit).read_to_end(&mut bytes).map_err(Error::file(path))?;
    if bytes.len() > bytes_max {
        return Err(too_large(&path.display().to_string(), bytes_max, limit));
    }
    Ok(bytes)
}

pub(crate) fn too_large(what: &str, bytes_max: usize, limit: &str) -> Error {
    Error::TooLarge(format!("{what} is larger than the limit of {bytes_max} bytes ({limit})"))
}

pub(crate) fn create_private_dir(path: &Path) -> Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(Error::file(path))
}

/// Writes the file whole or not at all. Without `replace`, one that is already there stays.
pub(crate) fn write_private(path: &Path, contents: &[u8], replace: bool) -> Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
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
