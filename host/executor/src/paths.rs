//! Following symbolic links. A policy sees only a path's text, and a tool opens what it leads to.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf, Prefix};

use icu_normalizer::ComposingNormalizerBorrowed;
use oncegate::{Error, Result};

const LINKS_MAX: usize = 40;
/// No system opens a longer path.
pub const PATH_BYTES_MAX: usize = 4096;

/// What the system would open for an absolute path. Unlike `canonicalize`, it follows a link to a
/// file that does not exist yet.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    Ok(resolve(path)?.0)
}

/// Where an absolute path leads, as a policy spells it.
pub fn real_text(path: &Path) -> Result<String> {
    path_text(&real_path(path)?)
}

/// A path as a policy spells it: on Windows, with slashes and with its drive in upper case.
pub fn path_text(path: &Path) -> Result<String> {
    let not_text = || Error::Invalid(format!("{} is not UTF-8", path.display()));
    let mut text = dunce::simplified(path).to_str().ok_or_else(not_text)?.to_owned();
    if cfg!(windows) {
        text = text.replace('\\', "/");
        if let Some(drive) = text.get_mut(..2).filter(|start| start.ends_with(':')) {
            drive.make_ascii_uppercase();
        }
    }
    Ok(text)
}

/// Where `path` leads, and whether anything on the disk has led it elsewhere than its text does.
pub(crate) fn resolve(path: &Path) -> Result<(PathBuf, bool)> {
    if path.as_os_str().len() > PATH_BYTES_MAX {
        return Err(Error::Invalid(format!("a path is longer than {PATH_BYTES_MAX} bytes")));
    }
    let refusal = |cause| Err(Error::Invalid(format!("{} {cause}", path.display())));
    let mut is_respelt = false;
    let steps = |path: &Path| Vec::from_iter(path.components().rev().map(opened_name));
    let (mut done, mut left, mut links) = (PathBuf::from("/"), steps(path), 0);
    while let Some(step) = left.pop() {
        if is_off_the_drives(Path::new(&step)) {
            return refusal("leads to a network share or a device");
        } else if step == ".." {
            done.pop();
        } else if step != "." {
            // A step `/` starts again at the root.
            let twin = entry_like(&done, &step);
            is_respelt |= twin.is_some();
            done.push(twin.unwrap_or(step));
            if done.file_name().is_none() {
                continue;
            }
            if let Ok(target) = done.read_link() {
                if done.starts_with("/proc") {
                    return refusal("leads through /proc, where each process finds another file");
                }
                links += 1;
                if links > LINKS_MAX {
                    return refusal("leads through too many links");
                }
                done.pop();
                left.extend(steps(&target));
            } else if cfg!(windows)
                && let Ok(long) = dunce::canonicalize(&done)
            {
                // Windows also opens a file by its short name, and in any letter case.
                is_respelt |= !long.as_os_str().eq_ignore_ascii_case(&done);
                done = long;
            }
        }
    }
    if cfg!(windows) && !done.is_absolute() {
        return refusal("does not start at the root of a drive");
    }
    Ok((done, is_respelt || links > 0))
}

/// On Windows, `a:b` is a stream of `a`, and must not be taken for a drive.
fn opened_name(step: Component<'_>) -> OsString {
    match step {
        Component::Normal(name) if cfg!(windows) => {
            name.to_string_lossy().split(':').next().unwrap_or_default().into()
        }
        step => step.as_os_str().into(),
    }
}

/// Only to look at a share would send this account's credentials to its host.
pub(crate) fn is_off_the_drives(path: &Path) -> bool {
    matches!(path.components().next(), Some(Component::Prefix(prefix))
        if !matches!(prefix.kind(), Prefix::Disk(_) | Prefix::VerbatimDisk(_)))
}

/// Some servers open a missing name in its other Unicode normal form.
fn entry_like(folder: &Path, name: &OsStr) -> Option<OsString> {
    if name.is_ascii() || folder.join(name).symlink_metadata().is_ok() {
        return None;
    }
    let normal = |name: &OsStr| {
        ComposingNormalizerBorrowed::new_nfc().normalize(&name.to_string_lossy()).into_owned()
    };
    let mut names = folder.read_dir().ok()?.flatten().map(|entry| entry.file_name());
    names.find(|other| normal(other) == normal(name))
}
