//! What a shell line needs inside. The walls decide what it can do, so nothing here is
//! a guard: it only keeps work from being lost by mistake, and sends out what cannot work inside.

use super::line::{self, Command};

const OUTSIDE: &str = "oncegate outside -- ";
/// These need the user's credentials, or write Git's settings.
const NEEDS_OUTSIDE: [&str; 13] = [
    "git push",
    "git pull",
    "git fetch",
    "git ls-remote",
    "git remote add",
    "git remote remove",
    "git remote set-url",
    "gh",
    "glab",
    "docker",
    "docker-compose",
    "podman",
    "kubectl",
];
/// A build or an install makes these again.
const REMADE: &str = "node_modules target build dist out coverage tmp venv .venv .cache .next _build deps \
    __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox";

/// Whether a command of `text` plainly throws uncommitted or unmerged work away.
pub(super) fn discards_work(text: &str, project: &str) -> bool {
    line::commands(text).iter().any(|command| {
        let words = plain_words(command);
        let has = |word| words.contains(&word);
        let has_letter = |letter| {
            words.iter().any(|word| {
                word.starts_with('-') && !word.starts_with("--") && word.contains(letter)
            })
        };
        match words.as_slice() {
            ["git", "reset", ..] => has("--hard"),
            ["git", "clean", ..] => (has_letter('f') || has("--force")) && !has_letter('n'),
            ["git", "checkout" | "switch", ..] => {
                has("--") || has(".") || has("-f") || has("--force") || has("--discard-changes")
            }
            ["git", "restore", ..] => !has("--staged") || has("--worktree"),
            ["git", "stash", "drop" | "clear", ..] => true,
            ["git", "branch", ..] => has("-D"),
            ["rm", operands @ ..] => {
                (has_letter('r') || has_letter('R') || has("--recursive"))
                    && operands
                        .iter()
                        .any(|word| holds_work(word.strip_prefix(project).unwrap_or(word)))
            }
            _ => false,
        }
    })
}

/// `text` with each command that needs the outside handed to it, if there is any.
pub(super) fn with_outside(text: &str) -> Option<String> {
    let mut rewritten = text.to_owned();
    for command in line::commands(text).iter().rev() {
        let words = plain_words(command);
        let starts_with = |form: &&str| words.starts_with(&Vec::from_iter(form.split(' ')));
        if NEEDS_OUTSIDE.iter().any(starts_with) {
            rewritten.insert_str(command.start, OUTSIDE);
        }
    }
    (rewritten != text).then_some(rewritten)
}

/// Without Git's options that come before its verb.
fn plain_words(command: &Command) -> Vec<&str> {
    let mut words = Vec::from_iter(command.words.iter().map(String::as_str));
    while let ["git", "-C" | "-c", _, ..] = words.as_slice() {
        words.drain(1..3);
    }
    words
}

fn holds_work(word: &str) -> bool {
    let is_listed = |name| REMADE.split(' ').any(|remade| remade == name);
    let is_remade = word.split('/').any(is_listed);
    // What a variable holds is not plain, and is mostly a temporary folder.
    !(word.starts_with(['-', '$'])
        || word.parse::<u8>().is_ok()
        || word == "/dev/null"
        || is_remade)
}
