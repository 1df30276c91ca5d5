//! Text from a tool list, as it is written into a draft.

use oncegate::visible;

/// A TOML string in which a reviewer can see every character.
pub(super) fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        c if visible(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() => c.into(),
        c => format!("\\U{:08X}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
