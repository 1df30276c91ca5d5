//! Finds what a reader or a chat program could take for a link. It is best effort: "evil dot com"
//! gets through.

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory};
use icu_properties::{CodePointMapData, CodePointSetData};
use percent_encoding::percent_decode_str;

const PUNCTUATION: &str = "\"'`“”‘’()[]{}<>,.;:!?";
/// An escape may itself be escaped.
const DECODINGS_MAX: usize = 4;

/// Each piece of `text` that holds a link, as it is written.
pub(super) fn links(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().map(strip).filter(|piece| is_link(piece))
}

fn strip(piece: &str) -> &str {
    piece.trim_matches(|c: char| !c.is_ascii_alphanumeric() && PUNCTUATION.contains(c))
}

fn is_link(piece: &str) -> bool {
    if piece.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return false;
    }
    let mut reading = piece.to_owned();
    for _ in 0..DECODINGS_MAX {
        // Markdown reads `\.` as a dot, and a browser `\` as a slash.
        reading = reading.replace(r"\.", ".").replace(['．', '｡'], "。");
        reading.retain(|c| !is_invisible(c));
        if looks_like_link(strip(&reading)) {
            return true;
        }
        let unescaped = htmlize::unescape(percent_decode_str(&reading).decode_utf8_lossy());
        if unescaped == reading {
            return false;
        }
        reading = unescaped.into_owned();
    }
    true
}

fn is_invisible(c: char) -> bool {
    c.is_control()
        || !c.is_ascii()
            && (CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
                || CodePointMapData::<GeneralCategory>::new().get(c) == GeneralCategory::Format)
}

fn looks_like_link(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let has_domain = |[before, dot, first, second]: &[char; 4]| {
        let is_dot = *dot == '.' || *dot == '。' && first.is_ascii_alphabetic();
        before.is_alphanumeric() && is_dot && first.is_alphabetic() && second.is_alphabetic()
    };
    text.starts_with("//")
        || text.starts_with(r"/\")
        || text.starts_with(r"\\") && text.contains(char::is_alphanumeric)
        || text.contains(r"(/\")
        || ["://", "http:", "https:"].iter().any(|start| lower.contains(start))
        || has_four_dotted_numbers(text)
        || text.contains(['.', '。'])
            && Vec::from_iter(text.chars()).array_windows().any(has_domain)
}

fn has_four_dotted_numbers(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_digit() && c != '.')
        .flat_map(|run| run.split(".."))
        .any(|run| run.split('.').filter(|number| !number.is_empty()).count() >= 4)
}
