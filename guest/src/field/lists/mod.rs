//! `one_of`, `none_of` and `ask_unless`.
//!
//! A tool may read a value more loosely than it is spelled. So an entry that stops a value matches
//! if any reading of it does, and an entry that lets it through is held to the narrow one.

mod candidate;
mod doubts;
mod entry;
mod globs;
mod reach;
mod secret_files;
mod urls;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub(super) use candidate::Candidate;
pub use doubts::doubt_about_folder;
pub(super) use globs::alternatives;
pub use secret_files::SECRET_FILES;

use super::{Field, Kind, fold, paths};
use crate::{Decimal, Diagnostic, Value};

/// One entry of `one_of`, `none_of` or `ask_unless`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matcher {
    /// The entry as a message shows it.
    shown: String,
    /// It takes values back out of the entries before it.
    is_exception: bool,
    /// A match refuses the call or makes it ask.
    stops: bool,
    /// The entry matches if one of these does.
    tests: Vec<Test>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Test {
    /// Canonical JSON.
    Exact(String),
    /// Text or JSON, folded as [`Candidate`] folds it.
    Loose(String),
    /// Money compares by value, since its spelling depends on the call's currency.
    Amount(Decimal),
    /// In lower case if it stops values, and otherwise as it is written.
    Glob(String),
    Url(Box<urls::Pattern>),
}

/// The list that an entry stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum List {
    /// Any other value is refused.
    OneOf,
    /// These values are refused.
    NoneOf,
    /// Any other value needs a person.
    AskUnless,
}

/// The kind as which a token or text that names a file is read.
static ANY_PATH: Kind = Kind::Path { under: None, base: None };

/// Why a rule cannot do what it looks like.
#[derive(Clone, Debug)]
pub struct Doubt {
    /// The fault, with its fix.
    pub diagnostic: Diagnostic,
    /// The rule can let through what it seems to stop. Otherwise it is only stricter than it looks.
    pub lets_through: bool,
}

impl Matcher {
    /// The entry of `list` that follows `earlier`, to which it may be an exception. It comes with a
    /// doubt if it cannot do what it looks like.
    pub fn read(
        field: &Field,
        list: List,
        earlier: &[Matcher],
        entry: &Value<'_>,
    ) -> Result<(Self, Option<Doubt>), String> {
        let as_path = Field::new(ANY_PATH.clone());
        let field = if field.names_file && list == List::NoneOf { &as_path } else { field };
        let matcher = entry::read(field, list, earlier, entry)?;
        let doubt = (entry.as_str())
            .and_then(|text| doubts::doubt_about_entry(field, list, text, &matcher))
            .or_else(|| reach::why_never(field, &matcher).filter(|_| !field.has_stated()));
        Ok((matcher, doubt))
    }

    /// The entries of `none_of` that [`SECRET_FILES`] stands for. They hold wherever the field's
    /// folders are, even inside a closed one.
    pub fn secret_files() -> &'static [Self] {
        static MATCHERS: LazyLock<Vec<Matcher>> = LazyLock::new(|| {
            let field = Field::new(ANY_PATH.clone());
            let mut matchers = Vec::new();
            for text in secret_files::ENTRIES {
                let entry = Value::String(text.into());
                #[expect(clippy::expect_used, reason = "the entries are constants")]
                let matcher = entry::read(&field, List::NoneOf, &matchers, &entry).expect("a glob");
                matchers.push(matcher);
            }
            matchers
        });
        &MATCHERS
    }

    /// An entry of `list` that a caller has stated, in which no character is special.
    pub(super) fn literal(field: &Field, list: List, entry: Value<'_>) -> Result<Self, String> {
        entry::literal(field, list == List::NoneOf, entry)
    }

    /// The entry as a message shows it.
    pub fn text(&self) -> &str {
        &self.shown
    }

    fn matches(&self, candidate: &Candidate<'_>) -> bool {
        // `.env:a.example` is no example, but a stream of `.env`.
        let is_void = self.is_exception && !self.stops && candidate.may_be_stream();
        !is_void && self.tests.iter().any(|test| candidate.passes(test, self.stops))
    }
}

/// The first entry that matches, and that no later exception takes back.
pub(super) fn find<'m>(list: &'m [Matcher], candidate: &Candidate<'_>) -> Option<&'m Matcher> {
    let mut found = None;
    for matcher in list {
        match (matcher.is_exception, found) {
            (false, None) if matcher.matches(candidate) => found = Some(matcher),
            (true, Some(_)) if matcher.matches(candidate) => found = None,
            _ => {}
        }
    }
    found
}

/// Whether `list` would let the value through if it were in another letter case.
pub(super) fn differs_in_case(list: &[Matcher], kind: &Kind, value: &Value<'_>) -> bool {
    find(list, &Candidate::new(kind, value).in_any_case()).is_some()
}

/// The entry of the field's `none_of` that refuses a value.
pub(super) fn stopping_entry<'f>(
    field: &'f Field,
    candidate: &Candidate<'_>,
) -> Option<&'f Matcher> {
    match field.names_file {
        true => find_file(&field.none_of, candidate.text()),
        false => find(&field.none_of, candidate),
    }
}

/// Whether `path` is among the files that [`SECRET_FILES`] stands for.
pub fn is_secret_file(path: &str) -> bool {
    find_file(Matcher::secret_files(), path).is_some()
}

/// `name` may be relative, start with `~` or a scheme, and have either kind of slash.
fn find_file<'m>(list: &'m [Matcher], name: &str) -> Option<&'m Matcher> {
    let plain = name.replace('\\', "/").replace(char::is_control, "");
    let decoded = percent_encoding::percent_decode_str(&plain).decode_utf8_lossy();
    [&*plain, &*decoded].into_iter().find_map(|text| {
        let path = Value::String(paths::resolve(text, Some("/")).ok()?.into());
        find(list, &Candidate::new(&ANY_PATH, &path))
    })
}

/// Whether an entry of `list` is there to stop values, which a name in disguise could get past.
pub(super) fn stops_some(list: &[Matcher]) -> bool {
    list.iter().any(|matcher| matcher.stops)
}

/// The policy's own spelling of `value`, where that differs: `open` for `OPEN`.
pub(super) fn listed_spelling(field: &Field, value: &Value<'_>) -> Option<Value<'static>> {
    let list = field.one_of.as_ref().or(field.ask_unless.as_ref())?;
    // In another case it could be another file, or a stranger whom a person might still approve.
    let folded: fn(&str) -> String = match field.kind {
        Kind::Token { .. } | Kind::Text { .. } | Kind::Email { .. } if field.one_of.is_some() => {
            fold::caseless
        }
        Kind::Token { .. } | Kind::Text { .. } | Kind::Email { .. } | Kind::Path { .. } => {
            fold::as_written
        }
        _ => return None,
    };
    let candidate = Candidate::new(&field.kind, value);
    if find(list, &candidate).is_some() {
        return None;
    }
    let wanted = folded(candidate.json());
    let tests = list.iter().filter(|matcher| !matcher.is_exception).flat_map(|m| &m.tests);
    let mut spellings = tests.filter_map(|test| match test {
        Test::Exact(json) if folded(json) == wanted => Some(json),
        _ => None,
    });
    let first = spellings.next()?;
    if spellings.any(|other| other != first) {
        return None;
    }
    oncegate_json::parse(first, 0).ok().map(Value::into_owned)
}
