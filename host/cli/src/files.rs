//! Paths as a policy spells them, and folders for this account alone.

use std::fs::DirBuilder;
use std::path::Path;

use anyhow::{Context, Result};

/// Where an absolute path leads.
pub(crate) fn real_path(path: &Path) -> Result<String> {
    as_text(&oncegate_mcp::real_path(path)?)
}

/// On Windows, with slashes and with its drive in upper case.
pub(crate) fn as_text(path: &Path) -> Result<String> {
    let text = dunce::simplified(path).to_str();
    let mut text = text.with_context(|| format!("{} is not UTF-8", path.display()))?.to_owned();
    if cfg!(windows) {
        text = text.replace('\\', "/");
        if let Some(drive) = text.get_mut(..2).filter(|start| start.ends_with(':')) {
            drive.make_ascii_uppercase();
        }
    }
    Ok(text)
}

pub(crate) fn create_private_dir(path: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
