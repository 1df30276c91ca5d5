//! The one spelling of a path. An error completes "`field` ...".

use super::fold;

/// The absolute path that a call means by `text`.
pub(super) fn spell(
    text: &str,
    base: Option<&str>,
    under: &[String],
) -> Result<String, &'static str> {
    // A stray space does not make `/etc` a folder of the project.
    let text = Some(text.trim_start_matches(' ')).filter(|t| t.starts_with('/')).unwrap_or(text);
    let path = resolve(text, base)?;
    match why_not_relative(text) {
        Some(cause) => Err(cause),
        None => Ok(in_spelling_of(under, path)),
    }
}

/// Joins `text` to `base`, and resolves dot segments as text.
pub(super) fn resolve(text: &str, base: Option<&str>) -> Result<String, &'static str> {
    if text.is_empty() {
        return Err("is empty");
    }
    if text.chars().any(char::is_control) {
        return Err("has a control character");
    }
    if text.contains('\\') {
        return Err("has a backslash, which some systems read as a separator; use /");
    }
    let base = if text.starts_with('/') { "" } else { base.ok_or("must be an absolute path")? };
    let mut segments = Vec::new();
    for segment in base.split('/').chain(text.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    Ok(["/", &segments.join("/")].concat())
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

/// A folder's name in the other Unicode normal form may be another folder, so it is not only let
/// through but written as the policy has it.
fn in_spelling_of(folders: &[String], path: String) -> String {
    if path.is_ascii() || folders.iter().any(|folder| is_under(&path, folder)) {
        return path;
    }
    let respelled = folders.iter().find_map(|folder| {
        let depth = folder.matches('/').count();
        let end = path.match_indices('/').nth(depth).map_or(path.len(), |(at, _)| at);
        let (start, rest) = path.split_at(end);
        (fold::composed(start) == fold::composed(folder)).then(|| [folder, rest].concat())
    });
    respelled.unwrap_or(path)
}
