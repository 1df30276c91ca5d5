//! A change of text, as lines to show.

use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

/// So many unchanged lines stay in sight on each side of a change.
const CONTEXT_LINES: usize = 3;

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Diff {
    /// Together they have every line.
    runs: Vec<Run>,
    added: usize,
    removed: usize,
}

#[derive(Clone, PartialEq, Serialize)]
struct Run {
    is_folded: bool,
    lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Line {
    /// `+`, `-`, a space, or nothing for a patch's own words.
    sign: &'static str,
    text: String,
}

impl Diff {
    /// Lines that are the same in both, and far from any change, are folded.
    pub(super) fn between(old: &str, new: &str) -> Self {
        let diff = TextDiff::configure().timeout(Duration::from_millis(20)).diff_lines(old, new);
        let lines = Vec::from_iter(diff.iter_all_changes().map(|change| {
            let sign = match change.tag() {
                ChangeTag::Delete => "-",
                ChangeTag::Insert => "+",
                ChangeTag::Equal => " ",
            };
            Line { sign, text: change.value().into() }
        }));
        let is_far_from_changes = |index: usize| {
            let near = lines.iter().take(index + CONTEXT_LINES + 1);
            near.skip(index.saturating_sub(CONTEXT_LINES)).all(|line| line.sign == " ")
        };
        Self::new(&lines, is_far_from_changes)
    }

    /// For a unified diff, or a patch as coding agents write one. Nothing is folded, since any text
    /// can be made to look like a patch.
    pub(super) fn of_patch(text: &str) -> Option<Self> {
        let is_patch = text.starts_with("*** Begin Patch")
            || text.lines().take(8).any(|line| line.starts_with("@@ -"));
        if !is_patch {
            return None;
        }
        let mut rest = text.split_inclusive('\n').peekable();
        let mut lines = Vec::new();
        while let Some(line) = rest.next() {
            if line.starts_with("--- ")
                && let Some(new_file) = rest.next_if(|next| next.starts_with("+++ "))
            {
                lines.extend([line, new_file].map(|name| Line { sign: "", text: name.into() }));
                continue;
            }
            let signed = |sign| Some(Line { sign, text: line.strip_prefix(sign)?.into() });
            lines.extend(["+", "-", " ", ""].into_iter().find_map(signed));
        }
        Some(Self::new(&lines, |_| false))
    }

    fn new(lines: &[Line], folds: impl Fn(usize) -> bool) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let is_folded = folds(index);
            match runs.last_mut().filter(|run| run.is_folded == is_folded) {
                Some(run) => run.lines.push(line.clone()),
                None => runs.push(Run { is_folded, lines: vec![line.clone()] }),
            }
        }
        let count = |sign| lines.iter().filter(|line| line.sign == sign).count();
        Self { runs, added: count("+"), removed: count("-") }
    }
}
