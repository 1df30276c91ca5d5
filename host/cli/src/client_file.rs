//! Reading and replacing another program's JSON settings.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::files::real_path;

/// Its text, which is strict JSON, or blank if there is no such file.
pub(crate) fn read(path: &Path) -> Result<String> {
    let text = if path.exists() {
        oncegate::read_text(path, 16 << 20, "a client's settings")?
    } else {
        String::new()
    };
    if !text.trim().is_empty() {
        oncegate_json::parse_in_order(&text, 128)
            .map_err(|cause| anyhow!("{cause}"))
            .with_context(|| unreadable(path))?;
    }
    Ok(text)
}

pub(crate) fn unreadable(path: &Path) -> String {
    format!("{} is not the plain JSON, without comments, of a client's settings", path.display())
}

/// At once or not at all, and behind the link if the file is one.
pub(crate) fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let path = PathBuf::from(real_path(&std::path::absolute(path)?)?);
        let folder = path.parent().unwrap_or(Path::new("/"));
        std::fs::create_dir_all(folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(text.as_bytes())?;
        if let Ok(old) = path.metadata() {
            new.as_file().set_permissions(old.permissions())?;
        }
        Ok(new.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
