//! Holds the places that a call's symbolic links lead to against the policy.

use std::path::{Component, Path, PathBuf};

use oncegate::{Code, Decision, Error, Result, Verdict};
use oncegate_api::Check;
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_json::Value;

use crate::channel::{Channel, blocking};
use crate::git_settings::is_git_settings_with_credential;
use crate::paths::{PATH_BYTES_MAX, is_off_the_drives, resolve};
use crate::refusals::undecided;

const ELSEWHERE: &str = "a path leads elsewhere through a symbolic link, and there";

/// Returns `canonical` with the links of its absolute paths followed, if it has any. Arguments that
/// have `passed` are not judged again, since by now the call itself may have used up a budget.
pub(crate) async fn check(
    channel: &Channel,
    call: &CallRequest,
    folders: &[PathBuf],
    canonical: &str,
    passed: Option<String>,
) -> Result<Option<String>, Box<Decision>> {
    let canonical = canonical.to_owned();
    let folders = folders.to_owned();
    let follow = move || {
        let mut relative = Vec::new();
        for folder in &folders {
            relative.extend(followed(&canonical, &|text| as_relative_path(text, folder))?);
        }
        Ok((followed(&canonical, &as_local_path)?, relative))
    };
    let (absolute, relative) = blocking(follow).await.map_err(undecided)?;
    // Any word may happen to be a file's name, so only a closed file counts against it.
    for arguments in relative {
        let decision = check_with(channel, call, arguments).await;
        if decision.rule.as_deref() == Some("none_of") || decision.code == Code::Unavailable {
            return Err(elsewhere(decision));
        }
    }
    let Some(arguments) = absolute.clone().filter(|_| absolute != passed) else {
        return Ok(absolute);
    };
    let decision = check_with(channel, call, arguments).await;
    match decision.verdict {
        Verdict::Allow => Ok(absolute),
        // An approval or a grant is for the path that was shown.
        Verdict::Pending => {
            let message = "it needs a person, so name it by its real path";
            Err(elsewhere(Decision::new(Code::ValueNotAllowed, message)))
        }
        Verdict::Deny => Err(elsewhere(decision)),
    }
}

async fn check_with(channel: &Channel, call: &CallRequest, arguments: String) -> Decision {
    channel.decide::<Check>(&CallRequest { arguments: Arguments(arguments), ..call.clone() }).await
}

fn elsewhere(mut refusal: Decision) -> Box<Decision> {
    refusal.message = format!("{ELSEWHERE} {}", refusal.message);
    refusal.into()
}

/// The path that a string stands for, if any.
type AsPath<'a> = &'a dyn Fn(&str) -> Option<PathBuf>;

/// Canonical arguments with each path replaced by where it leads, if any leads elsewhere.
fn followed(arguments: &str, as_path: AsPath<'_>) -> Result<Option<String>> {
    let mut value = oncegate_json::parse_in_order(arguments, 200)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(follow(&mut value, as_path)?.then(|| value.to_text()))
}

fn follow(value: &mut Value<'_>, as_path: AsPath<'_>) -> Result<bool> {
    let mut has_changed = false;
    match value {
        Value::String(text) if let Some(path) = as_path(text) => {
            let real;
            (real, has_changed) = resolve(&path)?;
            if is_git_settings_with_credential(&path) || is_git_settings_with_credential(&real) {
                return Err(Error::Forbidden(format!("{text} holds a credential for Git")));
            }
            if has_changed {
                *text = real.to_string_lossy().into_owned().into();
            }
        }
        Value::List(items) => {
            for item in items {
                has_changed |= follow(item, as_path)?;
            }
        }
        Value::Object(members) => {
            for name in Vec::from_iter(members.iter().map(|(name, _)| name.to_owned())) {
                if let Some(member) = members.get_mut(&name) {
                    has_changed |= follow(member, as_path)?;
                }
            }
        }
        _ => {}
    }
    Ok(has_changed)
}

/// A field of type `text` or `token` may hold a path that starts in the tool's folder, or at `~`.
fn as_relative_path(text: &str, folder: &Path) -> Option<PathBuf> {
    let (start, rest) = match text.strip_prefix("~/") {
        Some(rest) => (std::env::home_dir()?, rest),
        None => (folder.into(), text),
    };
    let first = Path::new(rest).components().next().filter(|_| rest.len() <= PATH_BYTES_MAX)?;
    let is_relative = !matches!(first, Component::RootDir | Component::Prefix(_));
    if !is_relative || start.join(first).symlink_metadata().is_err() {
        return None;
    }
    let path = dunce::canonicalize(start).ok()?.join(rest);
    (path.as_os_str().len() <= PATH_BYTES_MAX).then_some(path)
}

/// On Windows, a path that starts with a slash is on the current drive.
fn as_local_path(text: &str) -> Option<PathBuf> {
    let path = Path::new(text);
    let is_path = path.has_root() && text.len() <= PATH_BYTES_MAX && !is_off_the_drives(path);
    is_path.then(|| std::path::absolute(path).ok())?
}
