//! Leaves closed files out of what the git server shows. Its diffs take no path, so a policy cannot
//! tell which files they will hold.

use oncegate_guest::field::is_secret_file;
use oncegate_rules::PathType;
use serde_json::Value;

use crate::message::Object;

const TOOLS: [&str; 4] = ["git_diff", "git_diff_staged", "git_diff_unstaged", "git_show"];
const LEFT_OUT: &str = "[Oncegate has left out the changes to a closed file]\n";
const NAMELESS: &str = "[Oncegate has left this out, since it is no commit and could be any file]";

/// The secret files, and those that the policy keeps the git server from staging.
pub(crate) struct ClosedFiles {
    listed: Option<PathType>,
    repository: String,
}

impl ClosedFiles {
    /// `mcp add` puts the server's name before that of the preset's type.
    pub(crate) fn new(config: &str, server: &str, repository: String) -> Self {
        let names = [format!("{server}_staged"), "staged".into()];
        Self { listed: names.iter().find_map(|name| PathType::read(config, name)), repository }
    }

    fn has(&self, name: &str) -> bool {
        let name = name.trim_start_matches('/');
        let path = format!("{}/{name}", self.repository.trim_end_matches('/'));
        is_secret_file(&format!("/{name}"))
            || self.listed.as_ref().is_some_and(|listed| listed.is_closed(&path))
    }
}

/// The repository whose changes a call with these canonical `params` shows, if it is such a call.
pub(crate) fn repository_shown_by(params: &Object) -> Option<String> {
    TOOLS.contains(&&*params.text("name")).then(|| params.part("arguments").text("repo_path"))
}

/// `params` are those of the call that gave `result`.
pub(crate) fn without_closed_files(
    params: &Object,
    mut result: Object,
    closed: &ClosedFiles,
) -> Object {
    let tool = params.text("name");
    // The policy has judged the name in `HEAD:a.rs`, but a hash could stand for any file.
    let must_be_commit = tool == "git_show"
        && !params.part("arguments").text("revision").contains(':')
        && result.get("isError") != Some(true);
    let filter = |text: &str| match must_be_commit && !text.to_lowercase().starts_with("commit") {
        true => NAMELESS.into(),
        false => filtered(text, closed),
    };
    for member in ["content", "structuredContent"] {
        if let Some(mut value) = result.get::<Value>(member) {
            filter_texts(&mut value, &filter);
            result = result.with(member, &value);
        }
    }
    result
}

fn filter_texts(value: &mut Value, filter: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = filter(text),
        Value::Array(items) => items.iter_mut().for_each(|item| filter_texts(item, filter)),
        Value::Object(members) => {
            let members = members.iter_mut().filter(|(name, _)| *name != "type");
            members.for_each(|(_, member)| filter_texts(member, filter));
        }
        _ => {}
    }
}

/// Git starts each file with a line `diff`. The server's own form has none, but `---` and `+++`
/// after an empty line. No line of a file's text can look like either, since each has a sign before it.
fn filtered(diff: &str, closed: &ClosedFiles) -> String {
    let names_closed_file = |heading: &str| names_in(heading).iter().any(|name| closed.has(name));
    let lines = Vec::from_iter(diff.split_inclusive('\n'));
    let mut kept = String::new();
    let mut is_closed = false;
    for (number, line) in lines.iter().enumerate() {
        let next = lines.get(number + 1).copied().unwrap_or_default();
        let before = number.checked_sub(1).and_then(|before| lines.get(before)).copied();
        let follows_text = before.is_some_and(|before| before.starts_with([' ', '+', '-', '@']));
        let is_gits = without_colour(line).starts_with("diff --");
        let is_servers = line.starts_with("--- ") && next.starts_with("+++ ");
        let names_closed = || names_closed_file(line) || is_servers && names_closed_file(next);
        if (is_gits || is_servers) && names_closed() {
            kept.push_str(if is_closed { "" } else { LEFT_OUT });
            is_closed = true;
        } else if is_gits || is_servers && !follows_text {
            is_closed = false;
        }
        if !is_closed {
            kept.push_str(line);
        }
    }
    kept
}

/// The names that a heading may have. In Git's, any space may be the one between its two names.
fn names_in(heading: &str) -> Vec<String> {
    let heading = without_colour(heading);
    let heading = heading.trim_end_matches(['\t', '\r', '\n']);
    let (start, rest) = heading.split_once(' ').unwrap_or_default();
    let names = match rest.split_once(' ') {
        Some(("--git", both)) if start == "diff" => {
            let cuts = both.match_indices(' ').filter_map(|(at, _)| both.split_at_checked(at));
            cuts.flat_map(|(old, new)| [old, new.trim_start()]).collect()
        }
        Some((_, name)) if start == "diff" => vec![name],
        _ => vec![rest],
    };
    // The first folder may be Git's own prefix, such as `a/`.
    let unprefixed = |name: &str| name.split_once('/').map(|(_, rest)| rest.to_owned());
    let names = names.into_iter().map(unquoted);
    names.flat_map(|name| [unprefixed(&name), Some(name)]).flatten().collect()
}

fn without_colour(line: &str) -> String {
    let mut parts = line.split('\u{1b}');
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once('m').map_or(part, |(_, text)| text));
    [first].into_iter().chain(rest).collect()
}

/// Git puts an unusual name in quotes, and writes its bytes in octal.
fn unquoted(name: &str) -> String {
    let Some(inner) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else {
        return name.into();
    };
    let mut bytes = Vec::new();
    let mut rest = inner;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let octal = escaped.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.extend(octal.or(escaped.bytes().next()));
        rest = escaped.get(if octal.is_some() { 3 } else { 1 }..).unwrap_or_default();
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}
