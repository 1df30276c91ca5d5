//! Spellings that stand for the same text.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_normalizer::uts46::Uts46MapperBorrowed;
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

/// In Unicode's normal form C, where a letter and its accent are one character.
pub(super) fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return Cow::Borrowed(text);
    }
    ComposingNormalizerBorrowed::new_nfc().normalize_iter(text.chars()).collect()
}

/// Composed, and in its own letter case. This decides what a glob lets through.
pub(super) fn as_written(text: &str) -> String {
    composed(text).into_owned()
}

/// Composed and in lower case. Characters that only look alike stay apart.
pub(super) fn caseless(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Which sigma is written depends on its neighbours, and beside a wildcard those are unknown.
    composed(&text.to_lowercase().replace('ς', "σ")).into_owned()
}

/// As the most forgiving file system or database compares it: also without invisible characters,
/// and with `ß`, `ﬁ` or `ａ` in plain letters. This may only decide what is stopped.
pub(super) fn loose(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let upper = text.to_lowercase().to_uppercase();
    // The mapping for host names folds case and width, and the module holds its tables already.
    let mapper = Uts46MapperBorrowed::new();
    let mapped = mapper.map_normalize(upper.chars().filter(|c| !ignorable.contains(*c)));
    // The Turkish `İ` leaves its dot behind.
    mapped.collect::<String>().replace("i\u{307}", "i")
}
