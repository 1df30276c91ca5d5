//! Globs as people write them, in the smaller syntax that the `glob` crate matches.

use glob::{MatchOptions, Pattern};

use crate::field::fold;

/// Each `{a,b}` doubles the work of a decision.
pub(super) const ALTERNATIVES_MAX: usize = 256;

enum Piece<'g> {
    Literal(&'g str),
    /// `*`, `?`, or a `[` that is never closed.
    Wildcard(&'g str),
    /// With its brackets.
    Class(&'g str),
}

pub(super) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

pub(super) fn matches(glob: &str, text: &str, stops_at_slash: bool) -> bool {
    matches_any(glob, &[text], stops_at_slash)
}

pub(super) fn matches_any(glob: &str, texts: &[impl AsRef<str>], stops_at_slash: bool) -> bool {
    // Most values lack the glob's plain text, and looking for that costs far less than matching.
    let before_classes = glob.split('[').next().unwrap_or_default();
    let mut pieces = before_classes.rsplit(['*', '?']).map(|piece| piece.trim_matches('/'));
    let plain = pieces.find(|piece| !piece.is_empty());
    if plain.is_some_and(|plain| !texts.iter().any(|text| text.as_ref().contains(plain))) {
        return false;
    }
    let options = MatchOptions { require_literal_separator: stops_at_slash, ..MatchOptions::new() };
    Pattern::new(glob)
        .is_ok_and(|glob| texts.iter().any(|text| glob.matches_with(text.as_ref(), options)))
}

/// Whether a glob that lets values through matches. It must do so in lower case as well, or
/// `[!s]*` would pass `Secrets`, which some disks open as `secrets`.
pub(super) fn lets_through(glob: &str, text: &str, stops_at_slash: bool, any_case: bool) -> bool {
    (any_case || matches(glob, &fold::composed(text), stops_at_slash))
        && matches(&fold::caseless(glob), &fold::caseless(text), stops_at_slash)
}

/// The globs that together match what `glob` does in any normal form and, if it stops values, in
/// any letter case.
pub(super) fn compile(glob: &str, stops: bool) -> Result<Vec<String>, String> {
    let folded = if stops { fold::caseless } else { fold::as_written };
    let plain = translate(glob, folded, folded, false);
    Pattern::new(&plain).map_err(|error| format!("this is not a glob: {}", error.msg))?;
    // A folder may really be named `[id]`, and a user `dependabot[bot]`.
    let mut globs = vec![plain, translate(glob, folded, folded, true)];
    if stops {
        globs.extend([false, true].map(|as_names| translate(glob, fold::loose, folded, as_names)));
    }
    Ok(globs)
}

/// `text` with each `{a,b}` written out, or `None` if that gives too many.
pub(in crate::field) fn alternatives(text: &str) -> Option<Vec<String>> {
    let (mut done, mut open) = (Vec::new(), vec![text.to_owned()]);
    while let Some(text) = open.pop() {
        match first_choice(&text) {
            None => done.push(text),
            Some(marks) => {
                let before = text.get(..*marks.first()?)?;
                let after = text.get(*marks.last()? + 1..)?;
                for [start, end] in marks.array_windows() {
                    open.push([before, text.get(start + 1..*end)?.trim(), after].concat());
                }
            }
        }
        if done.len() + open.len() > ALTERNATIVES_MAX {
            return None;
        }
    }
    Some(done)
}

/// `text` with underscores in place of each class, since nothing in `[...]` is syntax.
pub(super) fn without_classes(text: &str) -> String {
    let blanked = pieces(text).map(|piece| match piece {
        Piece::Class(class) => "_".repeat(class.len()),
        Piece::Literal(text) | Piece::Wildcard(text) => text.into(),
    });
    blanked.collect()
}

/// The positions of the braces and commas of the first `{a,b}` to close.
fn first_choice(text: &str) -> Option<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (at, mark) in without_classes(text).match_indices(['{', ',', '}']) {
        if mark == "{" {
            groups.push(Vec::new());
        }
        let Some(group) = groups.last_mut() else { continue };
        group.push(at);
        if mark == "}"
            && let Some(closed) = groups.pop().filter(|marks| marks.len() > 2)
        {
            return Some(closed);
        }
    }
    None
}

type Fold = fn(&str) -> String;

fn translate(glob: &str, folded: Fold, folded_class: Fold, classes_as_names: bool) -> String {
    let is_name =
        |class: &str| class.contains(char::is_alphanumeric) && !class.contains(['*', '?']);
    let translated = pieces(glob).map(|piece| match piece {
        Piece::Literal(text) => Pattern::escape(&folded(text)),
        Piece::Wildcard(wildcard) => wildcard.into(),
        Piece::Class(class) if classes_as_names && is_name(class) => {
            Pattern::escape(&folded(class))
        }
        Piece::Class(class) => match class.strip_prefix("[^") {
            Some(rest) if rest != "]" => format!("[!{}", folded_class(rest)),
            _ => folded_class(class),
        },
    });
    translated.collect()
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let literal_length = rest.find(['*', '?', '[']).unwrap_or(rest.len());
        let (length, piece): (_, fn(_) -> _) = match class_length(rest) {
            _ if rest.is_empty() => return None,
            Some(length) => (length, Piece::Class),
            None if literal_length == 0 => (1, Piece::Wildcard),
            None => (literal_length, Piece::Literal),
        };
        let (text, after) = rest.split_at(length);
        rest = after;
        Some(piece(text))
    })
}

/// A class holds at least one character, which may be `]`.
fn class_length(text: &str) -> Option<usize> {
    let mut members = text.strip_prefix("[!").or(text.strip_prefix('['))?.chars();
    members.next()?;
    let (_, after) = members.as_str().split_once(']')?;
    Some(text.len() - after.len())
}
