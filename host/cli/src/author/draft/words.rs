//! Finding whole words in a name.

/// The first of `words` that stands whole in `snake_case`.
pub(super) fn mentions(snake_case: &str, words: &'static str) -> Option<&'static str> {
    let padded = format!("_{snake_case}_");
    words.split_whitespace().find(|word| padded.contains(&format!("_{word}_")))
}
