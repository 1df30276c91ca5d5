//! Paths as a policy spells them, and folders for this account alone.

use std::fs::DirBuilder;
use std::path::Path;

use anyhow::Result;

/// Where an absolute path leads.
pub(crate) fn real_path(path: &Path) -> Result<String> {
    as_text(&oncegate_executor::real_path(path)?)
}

pub(crate) fn as_text(path: &Path) -> Result<String> {
    Ok(oncegate_executor::path_text(path)?)
}

pub(crate) fn create_private_dir(path: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
