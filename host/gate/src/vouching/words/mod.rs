//! The words of a prompt. Each vouches for the value that it equals, and a part of one for nothing.

mod markup;
mod numbers;

use std::borrow::Cow;

use icu_properties::CodePointMapData;
use icu_properties::props::Script;

const PUNCTUATION: &str = "\"'`“”„‘’‚«»‹›()[]{}<>,.;:!?¿¡…";
const QUOTES: [(char, char); 9] = [
    ('"', '"'),
    ('\'', '\''),
    ('`', '`'),
    ('“', '”'),
    ('‘', '’'),
    ('„', '“'),
    ('„', '”'),
    ('«', '»'),
    ('»', '«'),
];
const LINE_ENDS: [char; 7] = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];

/// In order, with repeats.
pub(crate) fn words(prompt: &str) -> Vec<Cow<'_, str>> {
    prompt.split(LINE_ENDS).flat_map(words_of_line).collect()
}

fn words_of_line(line: &str) -> Vec<Cow<'_, str>> {
    let mut found = Vec::new();
    let mut values = Vec::new();
    for piece in line.split_whitespace() {
        found.push(strip(piece));
        for value in piece.split(uses_no_spaces).flat_map(markup::values) {
            add_readings(value, &mut found);
            values.push(value);
        }
    }
    QUOTES.into_iter().for_each(|quotes| add_quoted(line, quotes, &mut found));
    // A stray "2" must vouch for no record's id.
    found.retain(|word| word.contains(char::is_alphabetic) || numbers::is_long(word));
    found.dedup();

    let mut words = Vec::from_iter(found.iter().copied().map(Cow::from));
    words.extend(found.iter().filter_map(|word| numbers::marked_id(word)).map(Cow::from));
    // Slack and HTML escape the `&` of a query.
    let escaped = found.iter().filter(|word| word.contains("://") && word.contains("&amp;"));
    words.extend(escaped.map(|url| url.replace("&amp;", "&").into()));
    words.extend(numbers::phone_numbers(&values).into_iter().map(Cow::from));
    words.extend(numbers::ibans(&values).into_iter().map(Cow::from));
    words
}

fn add_readings<'p>(value: &'p str, words: &mut Vec<&'p str>) {
    let word = strip(value);
    let plain = markup::unstressed(word).map_or(word, strip);
    words.extend([word, plain]);
    words.extend(markup::unlabelled(plain).map(strip));
    // The last bracket of `https://example.com/Rust_(language)` is its own.
    if plain.matches('(').count() > plain.matches(')').count()
        && let Some(start) = value.find(plain)
    {
        words.extend(value.get(start..=start + plain.len()).filter(|url| url.ends_with(')')));
    }
}

fn strip(piece: &str) -> &str {
    let is_punctuation = |c: char| !c.is_ascii_alphanumeric() && PUNCTUATION.contains(c);
    let piece = piece.trim_end_matches(is_punctuation);
    // Without its dots, `./etc` would vouch for `/etc`, and `.env` for `env`.
    let dotted = piece.trim_start_matches(|c| c != '.' && is_punctuation(c));
    let is_ellipsis = dotted.starts_with("...") && !dotted.trim_start_matches('.').starts_with('/');
    if is_ellipsis { piece.trim_start_matches(is_punctuation) } else { dotted }
}

fn add_quoted<'p>(line: &'p str, (opening, closing): (char, char), words: &mut Vec<&'p str>) {
    if !line.contains(opening) {
        return;
    }
    let (mut start, mut follows_space) = (None, true);
    let mut characters = line.char_indices().peekable();
    while let Some((index, character)) = characters.next() {
        let ends_word = characters.peek().is_none_or(|(_, next)| !next.is_alphanumeric());
        match start {
            Some(from) if character == closing && ends_word => {
                words.extend(line.get(from..index));
                start = None;
            }
            // An earlier one that is still open was an apostrophe, as in 'tis.
            _ if character == opening && follows_space => start = Some(index + opening.len_utf8()),
            _ => {}
        }
        follows_space = character.is_whitespace();
    }
}

/// Whether it belongs to a script that puts no spaces between words, or to its punctuation.
fn uses_no_spaces(character: char) -> bool {
    if character.is_ascii() {
        return false;
    }
    let is_wide_punctuation =
        matches!(character, '\u{3000}'..='\u{303f}' | '\u{30fb}' | '\u{30fc}')
            || matches!(character, '\u{ff01}'..='\u{ff65}') && !character.is_alphanumeric();
    is_wide_punctuation
        || matches!(
            CodePointMapData::<Script>::new().get(character),
            Script::Han
                | Script::Hiragana
                | Script::Katakana
                | Script::Thai
                | Script::Lao
                | Script::Khmer
                | Script::Myanmar
                | Script::Tibetan
        )
}
