//! Following symbolic links.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const LINKS_MAX: usize = 40;

/// What the system would open for an absolute path. Unlike `canonicalize`, it follows a link to a
/// file that does not exist yet.
pub(crate) fn real_path(path: &Path) -> Result<String> {
    let steps = |path: &Path| {
        Vec::from_iter(path.components().rev().map(|step| OsString::from(step.as_os_str())))
    };
    let (mut done, mut left, mut links) = (PathBuf::from("/"), steps(path), 0);
    while let Some(step) = left.pop() {
        if step == ".." {
            done.pop();
        } else if step != "." {
            // A step `/` starts again at the root.
            done.push(step);
            if let Ok(target) = done.read_link() {
                links += 1;
                ensure!(links <= LINKS_MAX, "{} leads through too many links", path.display());
                done.pop();
                left.extend(steps(&target));
            }
        }
    }
    as_text(&done)
}

pub(crate) fn as_text(path: &Path) -> Result<String> {
    path.to_str().map(Into::into).with_context(|| format!("{} is not UTF-8", path.display()))
}
