//! Paths as a policy spells them.

use std::path::Path;

use anyhow::Result;

/// Where an absolute path leads.
pub(crate) fn real_path(path: &Path) -> Result<String> {
    as_text(&oncegate_executor::real_path(path)?)
}

pub(crate) fn as_text(path: &Path) -> Result<String> {
    Ok(oncegate_executor::path_text(path)?)
}
