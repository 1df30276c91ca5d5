//! Holds the places that a call's symbolic links lead to against the policy.

use std::path::{Path, PathBuf};

use oncegate::{Code, Decision, Error, Result, Verdict};
use oncegate_api::Check;
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_json::Value;

use crate::channel::{Channel, blocking};
use crate::paths::{PATH_BYTES_MAX, is_off_the_drives, resolve};
use crate::refusals::undecided;

/// Returns `canonical` with its links followed, if it has any. Arguments that have `passed` are not
/// judged again, since by now the call itself may have used up a budget.
pub(crate) async fn check(
    channel: &Channel,
    call: &CallRequest,
    canonical: &str,
    passed: Option<String>,
) -> Result<Option<String>, Box<Decision>> {
    if !canonical.contains(['/', '\\']) {
        return Ok(None);
    }
    let canonical = canonical.to_owned();
    let followed = blocking(move || followed(&canonical)).await.map_err(undecided)?;
    let Some(arguments) = followed.clone().filter(|_| followed != passed) else {
        return Ok(followed);
    };
    let elsewhere = CallRequest { arguments: Arguments(arguments), ..call.clone() };
    let mut refusal = channel.decide::<Check>(&elsewhere).await;
    match refusal.verdict {
        Verdict::Allow => return Ok(followed),
        // An approval or a grant is for the path that was shown.
        Verdict::Pending => {
            let message = "it needs a person, so name it by its real path";
            refusal = Decision::new(Code::ValueNotAllowed, message);
        }
        Verdict::Deny => {}
    }
    refusal.message =
        format!("a path leads elsewhere through a symbolic link, and there {}", refusal.message);
    Err(refusal.into())
}

/// Canonical arguments with each absolute path replaced by where it leads, if any leads elsewhere.
fn followed(arguments: &str) -> Result<Option<String>> {
    let mut value = oncegate_json::parse_in_order(arguments, 200)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(follow(&mut value)?.then(|| value.to_text()))
}

fn follow(value: &mut Value<'_>) -> Result<bool> {
    let mut has_changed = false;
    match value {
        Value::String(text) if let Some(path) = as_local_path(text) => {
            let real;
            (real, has_changed) = resolve(&path)?;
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

/// On Windows, a path that starts with a slash is on the current drive.
fn as_local_path(text: &str) -> Option<PathBuf> {
    let path = Path::new(text);
    let is_path = path.has_root() && text.len() <= PATH_BYTES_MAX && !is_off_the_drives(path);
    is_path.then(|| std::path::absolute(path).ok())?
}
