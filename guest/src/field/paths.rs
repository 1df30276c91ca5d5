//! The one spelling of a path. An error completes "`field` ...".

use super::windows::{self, has_drive};
use super::{Field, fold};

const BACKSLASH: &str = "has a backslash, which some systems read as a separator; use /";

/// The absolute path that a call means by `text`.
pub(super) fn spell(
    text: &str,
    field: &Field,
    base: Option<&str>,
    under: &[String],
) -> Result<String, &'static str> {
    let text = without_stray_space(text);
    let path = if field.takes_drive_of(text) {
        resolve(text, None)?
    } else {
        // With no base, `resolve` would take a drive.
        let path = resolve(text, base.or(has_drive(text).then_some("/")))?;
        why_not_relative(&text.replace('\\', "/")).map_or(Ok(path), Err)?
    };
    let mut folders = field.folders().peekable();
    if !has_drive(&path) && folders.peek().is_some() && folders.all(|folder| has_drive(folder)) {
        return Err("must start with a drive, such as C:/");
    }
    if path.split('/').any(|name| name.trim() == "..") {
        return Err("has `..` beside white space, which some systems drop");
    }
    windows::why_unclear(&path).map_or_else(|| Ok(in_spelling_of(under, path)), Err)
}

/// The one spelling of a folder that a policy names. An error completes "`under` ...".
pub fn folder(text: &str) -> Result<String, &'static str> {
    let path = resolve(without_stray_space(text), None)?;
    windows::why_unclear(&path).map_or(Ok(path), Err)
}

/// A stray space does not make `/etc` a folder of the project.
fn without_stray_space(text: &str) -> &str {
    Some(text.trim_start_matches(' ')).filter(|text| text.starts_with('/')).unwrap_or(text)
}

/// Joins `text` to `base`, and resolves dot segments as text. Beside a base with no drive, `C:` is
/// the name of a folder.
pub(super) fn resolve(text: &str, base: Option<&str>) -> Result<String, &'static str> {
    if text.is_empty() {
        return Err("is empty");
    }
    if text.chars().any(char::is_control) {
        return Err("has a control character");
    }
    let is_absolute = text.starts_with('/') || has_drive(text) && base.is_none_or(has_drive);
    let whole = match base {
        _ if is_absolute => text.into(),
        Some(base) if !text.starts_with('\\') => [base, "/", text].concat(),
        _ if text.contains('\\') => return Err(BACKSLASH),
        _ => return Err("must be an absolute path"),
    };
    let (drive, rest) = whole.split_at(if has_drive(&whole) { 2 } else { 0 });
    if drive.is_empty() && text.contains('\\') {
        return Err(BACKSLASH);
    }
    let mut segments = Vec::new();
    for segment in rest.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    Ok([&drive.to_ascii_uppercase(), "/", &segments.join("/")].concat())
}

/// Whether a name in `path`, below the folders that the field itself names, could be a short one.
pub(super) fn has_short_name(field: &Field, path: &str) -> bool {
    let named = field.folders().filter(|folder| is_under(path, folder)).map(String::len).max();
    let rest = path.get(named.unwrap_or(0)..).unwrap_or_default();
    rest.contains('~') && rest.split('/').any(windows::is_short_name)
}

pub(super) fn is_under(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Why `text`, though it starts with no slash, names a place that is not inside the base.
pub(super) fn why_not_relative(text: &str) -> Option<&'static str> {
    let first = text.trim_start().split('/').next().unwrap_or_default();
    let is_name = |name: &str| !name.is_empty() && name.chars().all(is_name_character);
    let is_variable = first.strip_prefix('$').is_some_and(|rest| {
        is_name(rest) || rest.starts_with(['{', '(']) || rest.to_lowercase().starts_with("env:")
    });
    let is_elsewhere = first.split_once(':').is_some_and(|(before, after)| {
        let is_drive = before.len() == 1 && before.starts_with(|c: char| c.is_ascii_alphabetic());
        let is_remote = before.find('@').is_some_and(|at| at > 0);
        is_drive
            || is_remote
            || before.eq_ignore_ascii_case("file")
            || after.starts_with('~')
            || after.is_empty() && text.contains('/')
    });
    let is_quoted = |quote| text.len() > 1 && text.starts_with(quote) && text.ends_with(quote);

    // `~$report.docx` is an office program's lock file.
    if first.starts_with('~') && !first.starts_with("~$") {
        Some("starts with `~`, which the gate does not expand; write the whole path")
    } else if is_variable || is_windows_variable(first) || first.starts_with('`') {
        Some("starts with a variable, which the gate does not expand; write the whole path")
    } else if is_elsewhere {
        Some("starts with a drive, a URL's scheme or a host; write a plain path")
    } else if ['"', '\''].into_iter().any(is_quoted) {
        Some("is in quotes, which would become part of the name")
    } else if first.is_empty() && !text.starts_with('/') && text.contains('/') {
        Some("has white space before its first slash")
    } else {
        None
    }
}

/// Whether `name` starts like `%USERPROFILE%`. Percent-encoding such as `%C3%B1` does not.
pub(super) fn is_windows_variable(name: &str) -> bool {
    let variable = name.strip_prefix('%').and_then(|rest| rest.split_once('%'));
    variable.is_some_and(|(name, _)| {
        name.chars().all(|c| is_name_character(c) || c == '(' || c == ')')
            && !name.chars().take(2).all(|c| c.is_ascii_hexdigit())
            || name.eq_ignore_ascii_case("cd")
    })
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A folder's name in the other Unicode normal form, or on a drive in another letter case, may be
/// another folder. So it is not only let through but written as the policy has it.
fn in_spelling_of(folders: &[String], path: String) -> String {
    if path.is_ascii() && !has_drive(&path) || folders.iter().any(|folder| is_under(&path, folder))
    {
        return path;
    }
    let respelled = folders.iter().find_map(|folder| {
        let depth = folder.matches('/').count();
        let end = path.match_indices('/').nth(depth).map_or(path.len(), |(at, _)| at);
        let (start, rest) = path.split_at(end);
        let is_same = match has_drive(folder) {
            true => fold::caseless(start) == fold::caseless(folder),
            false => fold::composed(start) == fold::composed(folder),
        };
        is_same.then(|| [folder, rest].concat())
    });
    respelled.unwrap_or(path)
}
