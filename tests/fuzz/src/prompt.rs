//! The gate's own readers of prompts and results, which its crate keeps private.

#[expect(dead_code, reason = "only the reader is fuzzed")]
#[path = "../../../host/gate/src/vouching/echoes.rs"]
mod echoes;
#[path = "../../../host/gate/src/vouching/words.rs"]
mod words;

/// A word is a piece of one line of the prompt, and a tool that was sent the prompt only echoes it.
pub(crate) fn prompt(text: &str) -> bool {
    let echoes = echoes::Echoes::of(&oncegate_json::Value::String(text.into()));
    let words = words::words(text);
    for word in &words {
        assert!(text.contains(word) && !word.contains('\n'), "{word}");
        assert!(echoes.hold(word), "{word}");
    }
    !words.is_empty() && text.ends_with('\n')
}
