use std::fmt::Write;

use crate::Value;

impl Value<'_> {
    /// JSON with sorted keys, no spaces and only the escapes that JSON requires.
    pub fn to_text(&self) -> String {
        let mut out = String::with_capacity(128);
        self.write(&mut out);
        out
    }

    fn write(&self, out: &mut String) {
        match self {
            Value::Null => out.push_str("null"),
            Value::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Value::Number(digits) => out.push_str(digits),
            Value::String(text) => write_string(text, out),
            Value::List(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    item.write(out);
                }
                out.push(']');
            }
            Value::Object(members) => {
                out.push('{');
                for (index, (key, value)) in members.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    write_string(key, out);
                    out.push(':');
                    value.write(out);
                }
                out.push('}');
            }
        }
    }
}

fn write_string(mut text: &str, out: &mut String) {
    out.reserve(text.len() + 8);
    out.push('"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text.as_bytes()));
        out.push_str(plain);
        let mut chars = rest.chars();
        match chars.next() {
            None => break,
            Some('"') => out.push_str("\\\""),
            Some('\\') => out.push_str("\\\\"),
            Some('\u{8}') => out.push_str("\\b"),
            Some('\u{c}') => out.push_str("\\f"),
            Some('\n') => out.push_str("\\n"),
            Some('\r') => out.push_str("\\r"),
            Some('\t') => out.push_str("\\t"),
            Some(control) => _ = write!(out, "\\u{:04x}", u32::from(control)),
        }
        text = chars.as_str();
    }
    out.push('"');
}

/// How many leading bytes stand for themselves inside a JSON string.
pub(crate) fn plain_length(bytes: &[u8]) -> usize {
    // Eight bytes at a time: long strings are most of any large call, and each loop turn costs fuel.
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let has_below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let plain_words = bytes.as_chunks::<8>().0.iter().map(|chunk| u64::from_ne_bytes(*chunk));
    let skipped = 8 * plain_words
        .take_while(|&word| {
            let (quote, backslash) = (word ^ (ONES * 0x22), word ^ (ONES * 0x5c));
            has_below(word, 0x20) | has_below(quote, 1) | has_below(backslash, 1) == 0
        })
        .count();
    let is_plain = |byte: &&u8| **byte >= 0x20 && **byte != b'"' && **byte != b'\\';
    skipped + bytes.iter().skip(skipped).take_while(is_plain).count()
}
