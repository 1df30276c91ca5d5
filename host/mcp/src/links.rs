//! Following symbolic links. A policy sees only a path's text, and a server opens what it leads to.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use icu_normalizer::ComposingNormalizerBorrowed;
use oncegate::{Error, Result};
use oncegate_json::Value;

const LINKS_MAX: usize = 40;
/// No system opens a longer path.
const PATH_BYTES_MAX: usize = 4096;

/// What the system would open for an absolute path. Unlike `canonicalize`, it follows a link to a
/// file that does not exist yet.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    Ok(resolve(path)?.0)
}

/// That, and whether anything on the disk has led it elsewhere than its text does.
fn resolve(path: &Path) -> Result<(PathBuf, bool)> {
    let mut is_respelt = false;
    let steps = |path: &Path| {
        Vec::from_iter(path.components().rev().map(|step| OsString::from(step.as_os_str())))
    };
    let (mut done, mut left, mut links) = (PathBuf::from("/"), steps(path), 0);
    while let Some(step) = left.pop() {
        if step == ".." {
            done.pop();
        } else if step != "." {
            // A step `/` starts again at the root.
            let twin = entry_like(&done, &step);
            is_respelt |= twin.is_some();
            done.push(twin.unwrap_or(step));
            if let Ok(target) = done.read_link() {
                if done.starts_with("/proc") {
                    return Err(Error::Invalid(format!(
                        "{} leads through /proc, where each process finds another file",
                        path.display()
                    )));
                }
                links += 1;
                if links > LINKS_MAX {
                    return Err(Error::Invalid(format!(
                        "{} leads through too many links",
                        path.display()
                    )));
                }
                done.pop();
                left.extend(steps(&target));
            }
        }
    }
    Ok((done, is_respelt || links > 0))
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

/// Canonical arguments with each absolute path replaced by where it leads, if any leads elsewhere.
pub(crate) fn followed(arguments: &str) -> Result<Option<String>> {
    let mut value = oncegate_json::parse_in_order(arguments, 200)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(follow(&mut value)?.then(|| value.to_text()))
}

fn follow(value: &mut Value<'_>) -> Result<bool> {
    let mut has_changed = false;
    match value {
        Value::String(text) if text.starts_with('/') && text.len() <= PATH_BYTES_MAX => {
            let real;
            (real, has_changed) = resolve(Path::new(&**text))?;
            if has_changed {
                *text = real.to_string_lossy().into_owned().into();
            }
        }
        Value::List(items) => {
            for item in items {
                has_changed |= follow(item)?;
            }
        }
        Value::Object(members) => {
            for name in Vec::from_iter(members.iter().map(|(name, _)| name.to_owned())) {
                has_changed |= members.get_mut(&name).map_or(Ok(false), follow)?;
            }
        }
        _ => {}
    }
    Ok(has_changed)
}
