//! Reading users' files within a limit.

use std::fs;
use std::io::{self, Read};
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

pub(crate) fn require_empty(folder: &Path) -> Result<()> {
    if fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some()) {
        let message = format!("{} is not empty; name a new folder", folder.display());
        return Err(Error::Conflict(message));
    }
    Ok(())
}

pub(crate) fn too_large(what: &str, bytes_max: usize, limit: &str) -> Error {
    Error::TooLarge(format!("{what} is larger than the limit of {bytes_max} bytes ({limit})"))
}
