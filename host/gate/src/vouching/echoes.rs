//! Finds a value that a result only repeats from its call's own arguments.

use oncegate_json::Value;
use percent_encoding::percent_decode_str;

const PUNYCODE: &str = "xn--";

/// All that a call's arguments say.
#[derive(Default)]
pub(crate) struct Echoes {
    /// One line for each key and each value.
    gists: String,
    has_punycode: bool,
    has_other_scripts: bool,
}

impl Echoes {
    pub(crate) fn of(arguments: &Value<'_>) -> Self {
        let mut echoes = Self::default();
        echoes.add(arguments);
        echoes
    }

    pub(crate) fn bytes(&self) -> usize {
        self.gists.len()
    }

    /// A tool may tidy what it echoes, so only letters and digits count, and a URL's start does not.
    pub(crate) fn hold(&self, value: &str) -> bool {
        let bare = value.split_once("://").map_or(value, |(_, rest)| rest);
        let bare = bare.strip_prefix("www.").unwrap_or(bare);
        // One domain has two spellings, which have no letters in common.
        let may_be_respelt =
            self.has_punycode && !value.is_ascii() || self.has_other_scripts && is_punycode(value);
        may_be_respelt || gists(bare).iter().any(|gist| self.gists.contains(gist))
    }

    fn add(&mut self, value: &Value<'_>) {
        match value {
            Value::String(text) | Value::Number(text) => self.add_text(text),
            Value::List(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(members) => {
                for (key, member) in members.iter() {
                    self.add_text(key);
                    self.add(member);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_text(&mut self, text: &str) {
        self.has_punycode |= is_punycode(text);
        self.has_other_scripts |= !text.is_ascii();
        for gist in gists(text) {
            self.gists.extend([&gist, "\n"]);
        }
    }
}

fn is_punycode(text: &str) -> bool {
    text.to_ascii_lowercase().contains(PUNYCODE)
}

/// The letters and digits in one case: as they are written and, if that differs, percent-decoded.
fn gists(text: &str) -> Vec<String> {
    let gist = |text: &str| {
        text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase).collect()
    };
    let mut gists = vec![gist(text)];
    if text.contains('%') {
        gists.push(gist(&percent_decode_str(text).decode_utf8_lossy()));
    }
    gists
}
