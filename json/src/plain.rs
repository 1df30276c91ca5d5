//! The runs of a string that need no escape. They are most of any large call, and in a module each
//! turn of a loop costs fuel.

/// How many leading bytes stand for themselves inside a JSON string.
pub(crate) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Marks the first byte that is below `limit`, and perhaps some after it.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, tail) = bytes.as_chunks::<8>();
    let mut length = 0;
    for word in words.iter().map(|word| u64::from_le_bytes(*word)) {
        let (quote, backslash) = (word ^ (ONES * 0x22), word ^ (ONES * 0x5c));
        let marks = below(word, 0x20) | below(quote, 1) | below(backslash, 1);
        if marks != 0 {
            return length | (marks.trailing_zeros() as usize / 8);
        }
        length += 8;
    }
    let is_plain = |byte: &&u8| **byte >= 0x20 && **byte != b'"' && **byte != b'\\';
    length + tail.iter().take_while(is_plain).count()
}

/// Appends the plain start of `text` to `out`, and returns its length.
#[inline]
pub(crate) fn copy_plain(text: &str, out: &mut String) -> usize {
    const BLOCK: usize = 32;
    let length = plain_length(text.as_bytes());
    // In WebAssembly a copy of any length is a call to the host, and one of a fixed length is not.
    match text.get(..BLOCK).filter(|_| length <= BLOCK) {
        Some(block) => {
            let end = out.len() + length;
            out.push_str(block);
            out.truncate(end);
        }
        None => out.push_str(text.split_at(length).0),
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_ends_at_the_first_special_byte_wherever_that_is() {
        for (plain, special) in ["a", "é", "#", "] "]
            .into_iter()
            .flat_map(|plain| ["\"", "\\", "\0", "\u{1f}"].map(|special| (plain, special)))
        {
            for (before, after) in (0..40).flat_map(|before| (0..40).map(move |n| (before, n))) {
                let (run, mut out) = (plain.repeat(before), String::from(">"));
                let text = format!("{run}{special}{}", plain.repeat(after));
                assert_eq!((copy_plain(&text, &mut out), out), (run.len(), format!(">{run}")));
            }
        }
    }
}
