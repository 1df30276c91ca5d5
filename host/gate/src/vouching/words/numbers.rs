//! Numbers that name something: ids, phone numbers, and account numbers that are typed in groups.

/// A shorter number is more likely a count, a price or a year.
const ID_DIGITS_MIN: usize = 5;
/// After `#` it is meant as an id.
const MARKED_ID_DIGITS_MIN: usize = 3;
const PHONE_DIGITS: std::ops::RangeInclusive<usize> = 7..=19;
const IBAN_LENGTH: std::ops::RangeInclusive<usize> = 15..=34;
const SENTENCE_MARKS: [char; 6] = [',', '.', ';', ':', '!', '?'];

/// Whether a word without a letter is long enough to name something.
pub(super) fn is_long(word: &str) -> bool {
    let least = if word.starts_with('#') { MARKED_ID_DIGITS_MIN } else { ID_DIGITS_MIN };
    // The cents of a price do not count.
    let whole = word
        .split_once('.')
        .filter(|(_, cents)| !cents.contains('.'))
        .map_or(word, |(whole, _)| whole);
    digits(whole).len() >= least
}

/// The digits of `#10023`.
pub(super) fn marked_id(word: &str) -> Option<&str> {
    word.strip_prefix('#')
        .filter(|id| id.bytes().all(|byte| byte.is_ascii_digit()) && is_long(word))
}

/// Each phone number among a line's pieces: as it is typed, and as its digits alone.
pub(super) fn phone_numbers(pieces: &[&str]) -> Vec<String> {
    let is_group = |piece: &str| {
        let group = bare(piece);
        let has_cents = group.matches('.').count() == 1;
        !digits(group).is_empty()
            && !has_cents
            && group.chars().all(|c| c.is_ascii_digit() || "+()-‑–./".contains(c))
    };
    let goes_on = |piece: &&str, next: &&str| {
        is_group(piece) && !ends_phrase(piece) && is_group(next) && !bare(next).starts_with('+')
    };
    let mut found = Vec::new();
    for run in pieces.chunk_by(goes_on).filter(|run| run.iter().all(|piece| is_group(piece))) {
        let typed = run.join(" ");
        let typed = bare(&typed);
        // In `+49 (0)30 ...` the zero is dialled only from inside the country.
        let number = digits(&typed.replace("(0)", ""));
        if PHONE_DIGITS.contains(&number.len()) {
            found.extend(
                typed.trim_start_matches('(').starts_with('+').then(|| format!("+{number}")),
            );
            found.extend([typed.into(), number]);
        }
    }
    found
}

/// Each IBAN that is typed in groups of four: as it is typed, and without its spaces.
pub(super) fn ibans(pieces: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    let mut rest = pieces;
    while let Some((first, after)) = rest.split_first() {
        let starts =
            matches!(group(first).as_bytes(), [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9']);
        let mut groups = if starts { groups_of_four(rest) } else { Vec::new() };
        // What follows it, such as an amount, can look like one more group.
        let checked = (1..=groups.len())
            .rfind(|count| groups.get(..*count).is_some_and(|some| has_checksum(&some.concat())));
        groups.truncate(checked.unwrap_or(groups.len()));
        if IBAN_LENGTH.contains(&groups.concat().len()) {
            found.extend([groups.concat(), groups.join(" ")]);
        }
        rest = after;
    }
    found
}

fn groups_of_four<'p>(pieces: &[&'p str]) -> Vec<&'p str> {
    let mut groups = Vec::new();
    for piece in pieces.iter().take(IBAN_LENGTH.end().div_ceil(4)) {
        let group = group(piece);
        if !(1..=4).contains(&group.len())
            || !group.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit())
        {
            break;
        }
        groups.push(group);
        if group.len() < 4 || !piece.ends_with(group) {
            break;
        }
    }
    groups
}

/// By ISO 13616.
fn has_checksum(iban: &str) -> bool {
    let turned = iban.chars().skip(4).chain(iban.chars().take(4));
    let remainder = turned
        .filter_map(|c| c.to_digit(36))
        .fold(0, |sum, value| (sum * if value < 10 { 10 } else { 100 } + value) % 97);
    IBAN_LENGTH.contains(&iban.len()) && remainder == 1
}

/// Without a label such as `IBAN:`, and without the punctuation around it.
fn group(piece: &str) -> &str {
    let trimmed = piece.trim_matches(|c: char| !c.is_alphanumeric());
    trimmed.rsplit(':').next().unwrap_or_default()
}

/// Without `tel:`, and without the punctuation around it, but for the brackets of an area code.
fn bare(text: &str) -> &str {
    let is_around =
        |c: char| !c.is_alphanumeric() && !matches!(c, '+' | '(' | '$' | '€' | '£' | '¥' | '%');
    let text = text.trim_matches(is_around);
    let text = text.strip_prefix("tel:").unwrap_or(text);
    if text.contains(')') { text } else { text.trim_start_matches('(') }
}

fn ends_phrase(piece: &str) -> bool {
    piece.ends_with(SENTENCE_MARKS)
}

fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}
