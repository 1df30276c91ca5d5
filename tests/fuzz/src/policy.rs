//! The built-in module's readers: of values, of a list's entries and of command lines.

use std::sync::LazyLock;

use oncegate_guest::bindings::exports::oncegate::policy::guest::Guest;
use oncegate_guest::field::shell::commands;
use oncegate_guest::{Call, Context, Module};
use serde_json::json;

type Rules = Module<oncegate_rules::Rules>;

#[derive(PartialEq)]
enum Outcome {
    Passes,
    Asks,
    Refused,
}

fn rule(policy: &str, tool: &str) -> Option<Vec<u8>> {
    let tools = Rules::load(policy.into()).ok()?.manifest.tools;
    tools.into_iter().find(|declared| declared.name == tool).map(|declared| declared.rule)
}

/// Canonical text is stable, and its limits can be evaluated.
fn judge(rule: &[u8], arguments: &str) -> Outcome {
    let Ok(canonical) = Rules::canonicalize(rule.into(), arguments.into()) else {
        return Outcome::Refused;
    };
    assert_eq!(Rules::canonicalize(rule.into(), canonical.clone()).as_ref(), Ok(&canonical));
    let context = Context { target: None, task: None, extras: Vec::new() };
    let decision = Rules::decide(rule.into(), Call::new("t", &canonical), context).unwrap();
    assert_eq!(decision.arguments, canonical);
    match decision.outcome {
        Ok((_, conditions)) if conditions.values.is_empty() => Outcome::Passes,
        Ok(_) => Outcome::Asks,
        Err(_) => Outcome::Refused,
    }
}

pub(crate) fn fields(text: &str) -> bool {
    static RULE: LazyLock<Vec<u8>> =
        LazyLock::new(|| rule(include_str!("fields.toml"), "t").unwrap());
    judge(&RULE, text) != Outcome::Refused
}

/// An entry and a value, on a line each. A value that the entry lets through is one that it stops.
pub(crate) fn entries(text: &str) -> bool {
    const KINDS: [&str; 6] = [
        "'token'",
        "'email'",
        "'url', hosts = ['*.example']",
        "'path', under = ['/a']",
        "'path', under = ['C:/a'], base = 'C:/a'",
        "'shell', paths = { type = 'path', base = '/a' }",
    ];
    let Some((entry, value)) = text.split_once('\n') else { return false };
    let arguments = json!({"x": value.strip_suffix('\n').unwrap_or(value)}).to_string();
    let outcome = |kind: &str, list: &str| {
        let head = "[tools.t]\naction = 'write'\nresource = 'r'\nrisk = 'low'";
        let policy = format!("{head}\nfields.x = {{ type = {kind}, {list} = [{}] }}", json!(entry));
        rule(&policy, "t").map(|rule| judge(&rule, &arguments))
    };
    let mut is_taken = false;
    for kind in KINDS {
        if outcome(kind, "ask_unless") == Some(Outcome::Passes) {
            is_taken = true;
            let is_stopped = outcome(kind, "none_of") != Some(Outcome::Passes);
            assert!(is_stopped, "as {kind}");
        }
    }
    is_taken && value.ends_with('\n')
}

/// A line that is understood reads the same once each word is quoted, and the preset can judge any.
/// Since most starts of a line are lines too, only one with its end counts as taken.
pub(crate) fn shell(text: &str) -> bool {
    static RULE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let preset = include_str!("../../../policies/coding-agent/policy.toml");
        rule(&preset.replace(r#"{ attribute = "folders" }"#, r#""/project""#), "shell").unwrap()
    });
    let arguments = json!({"command": text, "cwd": "/project"}).to_string();
    let passes = judge(&RULE, &arguments) == Outcome::Passes;
    let Some(understood) = commands(text) else {
        assert!(!passes);
        return false;
    };
    for command in understood {
        let escaped = |c: char| if "\"\\$`".contains(c) { format!("\\{c}") } else { c.into() };
        let quoted = command
            .words
            .iter()
            .map(|word| format!("\"{}\"", String::from_iter(word.chars().map(escaped))));
        let again = commands(&Vec::from_iter(quoted).join(" ")).unwrap();
        assert_eq!(Vec::from_iter(again.into_iter().map(|command| command.words)), [command.words]);
    }
    passes && text.ends_with('\n')
}
