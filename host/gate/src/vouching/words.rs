//! The words of a prompt. Each vouches for the value that it equals, and a part of one for nothing.

use icu_properties::CodePointMapData;
use icu_properties::props::Script;

const PUNCTUATION: &str = "\"'`“”‘’()[]{}<>,.;:!?";
const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];
const LINE_ENDS: [char; 7] = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];

/// In order, with repeats.
pub(crate) fn words(prompt: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for line in prompt.split(LINE_ENDS) {
        for piece in line.split_whitespace() {
            words.push(strip(piece));
            if piece.contains(uses_no_spaces) {
                words.extend(piece.split(uses_no_spaces).map(strip));
            }
        }
        QUOTES.into_iter().for_each(|quotes| add_quoted(line, quotes, &mut words));
    }
    // A stray "2" must vouch for no record's id.
    words.retain(|word| word.contains(char::is_alphabetic));
    words
}

fn strip(piece: &str) -> &str {
    let is_punctuation = |c: char| !c.is_ascii_alphanumeric() && PUNCTUATION.contains(c);
    let piece = piece.trim_end_matches(is_punctuation);
    // Without its dots, `./etc` would vouch for `/etc`.
    let dotted = piece.trim_start_matches(|c| c != '.' && is_punctuation(c));
    if dotted.trim_start_matches('.').starts_with('/') {
        dotted
    } else {
        piece.trim_start_matches(is_punctuation)
    }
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
