//! The gate's own readers of prompts and results, which its crate keeps private.

#[expect(dead_code, reason = "only the reader is fuzzed")]
#[path = "../../../host/gate/src/vouching/echoes.rs"]
mod echoes;
#[path = "../../../host/gate/src/vouching/words/mod.rs"]
mod words;

/// A word is a piece of one line of the prompt, and a tool that was sent the prompt only echoes it.
pub(crate) fn prompt(text: &str) -> bool {
    let echoes = echoes::Echoes::of(&oncegate_json::Value::String(text.into()));
    let words = words::words(text);
    for word in &words {
        assert!(!word.contains('\n'), "{word}");
        // The others are written anew, as a phone number is without its spaces.
        if let std::borrow::Cow::Borrowed(word) = word {
            assert!(text.contains(word) && echoes.hold(word), "{word}");
        }
    }
    !words.is_empty() && text.ends_with('\n')
}
