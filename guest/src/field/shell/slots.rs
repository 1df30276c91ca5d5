//! The placeholders of a rule, and the words that each one takes.

use crate::field::windows;

/// What may stand as an operand, or as an option's value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    Any,
    Text,
    Pattern,
    Letter,
    Number,
    Lines,
    Format,
    Path,
    Name,
    Glob,
    Revision,
    Command,
}

pub(super) const SLOTS: [(&str, Slot); 12] = [
    ("ANY", Slot::Any),
    ("TEXT", Slot::Text),
    ("PATTERN", Slot::Pattern),
    ("LETTER", Slot::Letter),
    ("NUMBER", Slot::Number),
    ("LINES", Slot::Lines),
    ("FORMAT", Slot::Format),
    ("PATH", Slot::Path),
    ("NAME", Slot::Name),
    ("GLOB", Slot::Glob),
    ("REVISION", Slot::Revision),
    ("COMMAND", Slot::Command),
];

impl Slot {
    pub(super) fn named(name: &str) -> Option<Self> {
        SLOTS.iter().find(|(known, _)| *known == name).map(|(_, slot)| *slot)
    }

    pub(super) fn names_paths(self) -> bool {
        matches!(self, Self::Path | Self::Name | Self::Glob | Self::Revision)
    }

    /// The paths that `word` names, or `None` if it does not fit.
    pub(super) fn paths_in(self, word: &str) -> Option<Vec<String>> {
        let fits = match self {
            Self::Any | Self::Text | Self::Pattern => true,
            Self::Letter => word.chars().count() == 1,
            Self::Number => is_number(word),
            Self::Lines => word.split(';').all(prints_lines),
            // Other conversions can set a variable or do arithmetic.
            Self::Format => !["%s", "\\n", "\\t"]
                .iter()
                .fold(word.to_owned(), |rest, plain| rest.replace(plain, " "))
                .contains(['%', '\\']),
            Self::Path | Self::Name => return Some(vec![word.into()]),
            Self::Glob if word.starts_with('!') => true,
            Self::Glob => return samples(word),
            // Beside a path outside the repository, Git takes it for the name of a file.
            Self::Revision if word.starts_with(":!") || word.starts_with(":(exclude)") => {
                !word.split('/').any(|step| step == "..")
            }
            // Git's `:(magic)` and `:/` reach beyond the folder.
            Self::Revision if word.starts_with(':') => false,
            Self::Revision => {
                // `main~2` is no short name of Windows's, since Git looks names up in its own trees.
                let unshorten = |name: &str| match windows::is_short_name(name) {
                    true => name.replace('~', "~_"),
                    false => name.into(),
                };
                let word = &String::from_iter(word.split_inclusive(['/', ':']).map(|part| {
                    let name = part.trim_end_matches(['/', ':']);
                    unshorten(name) + part.get(name.len()..).unwrap_or_default()
                }));
                let parts = [word.as_str()].into_iter().chain(word.split(':').skip(1));
                let parts = parts.filter(|part| !part.is_empty()).map(samples);
                return Some(parts.collect::<Option<Vec<_>>>()?.concat());
            }
            Self::Command => false,
        };
        fits.then(Vec::new)
    }
}

/// Such as `5`, `+10`, `-2`, `1,3`, `2-4` or `10k`.
pub(super) fn is_number(word: &str) -> bool {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let digits = unsigned.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let is_open_range = digits.len() == unsigned.len() && digits.ends_with('-');
    digits.starts_with(|c: char| c.is_ascii_digit())
        && (digits.ends_with(|c: char| c.is_ascii_digit()) || is_open_range)
        && digits.chars().all(|c| c.is_ascii_digit() || ",.-".contains(c))
}

/// Sed's `7p`, `1,20p`, `5,+3p`, `/from/,$p` or `21q`.
fn prints_lines(script: &str) -> bool {
    let is_line = |line: &str| match line.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'))
    {
        // A class or a backslash could hide the slash that ends it.
        Some(pattern) => !pattern.contains(['/', '[', '\n']) && !pattern.ends_with('\\'),
        None => line == "$" || !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_digit()),
    };
    let Some(range) = script.trim_matches(' ').strip_suffix(['p', 'q']) else { return false };
    match range.split_once(',') {
        Some((first, last)) => is_line(first) && is_line(last.strip_prefix('+').unwrap_or(last)),
        None => is_line(range),
    }
}

/// Names that a glob matches, by which one that is aimed at a closed file gives itself away.
fn samples(glob: &str) -> Option<Vec<String>> {
    if glob.contains(['?', '[']) {
        return None;
    }
    let alternatives = crate::field::lists::alternatives(glob)?;
    let filled = alternatives.iter().flat_map(|glob| {
        let bare = glob.replace("**", "x").replace("*/", "x/").replace('*', "");
        [bare, glob.replace('*', "x")]
    });
    // Git takes braces as they stand.
    Some(filled.chain([glob.into()]).filter(|name| !name.is_empty()).collect())
}
