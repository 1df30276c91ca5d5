//! Leaves closed files out of what the git server shows. Its diffs take no path, so a policy cannot
//! tell which files they will hold.

use oncegate_guest::field::is_secret_file;
use serde_json::Value;

use crate::message::Object;

const TOOLS: [&str; 4] = ["git_diff", "git_diff_staged", "git_diff_unstaged", "git_show"];
const LEFT_OUT: &str = "[Oncegate has left out the changes to a closed file]\n";
const NAMELESS: &str = "[Oncegate has left this out, since it is no commit and could be any file]";

/// `params` are those of the call that gave `result`.
pub(crate) fn without_closed_files(params: &Object, mut result: Object) -> Object {
    let tool = params.text("name");
    // The policy has judged the name in `HEAD:a.rs`, but a hash could stand for any file.
    let must_be_commit = tool == "git_show"
        && !params.part("arguments").text("revision").contains(':')
        && result.get("isError") != Some(true);
    let filter = |text: &str| match must_be_commit && !text.to_lowercase().starts_with("commit") {
        true => NAMELESS.into(),
        false => filtered(text),
    };
    for member in ["content", "structuredContent"].into_iter().filter(|_| TOOLS.contains(&&*tool)) {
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
fn filtered(diff: &str) -> String {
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

fn without_colour(line: &str) -> &str {
    line.strip_prefix('\u{1b}').and_then(|rest| rest.split_once('m')).map_or(line, |(_, rest)| rest)
}

/// A name with spaces counts word by word, which keeps its folders and its ending.
fn names_closed_file(heading: &str) -> bool {
    let mut words =
        heading.split([' ', '\t', '\r', '\n', '"', '\u{1b}']).filter(|word| !word.is_empty());
    words.any(|word| is_secret_file(&format!("/{}", word.trim_start_matches('/'))))
}
