//! Paths as text.

use std::path::Path;

use anyhow::{Context, Result};

/// Where an absolute path leads.
pub(crate) fn real_path(path: &Path) -> Result<String> {
    as_text(&oncegate_mcp::real_path(path)?)
}

pub(crate) fn as_text(path: &Path) -> Result<String> {
    path.to_str().map(Into::into).with_context(|| format!("{} is not UTF-8", path.display()))
}
