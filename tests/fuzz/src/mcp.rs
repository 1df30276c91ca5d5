//! The proxy's own reader, which its crate keeps private.

#[expect(dead_code, unused_imports, reason = "only the reader is fuzzed")]
#[path = "../../../host/mcp/src/message.rs"]
mod message;

/// A message that is taken has one reading, and is written again as one line that reads the same.
pub(crate) fn message(text: &str) -> bool {
    let read = message::read(text.as_bytes());
    let (Ok(message) | Err(message)) = &read;
    let line = message.to_line();
    assert!(!line.contains(['\n', '\r']));
    serde_json::from_str::<serde::de::IgnoredAny>(&line).unwrap();
    if read.is_ok() {
        let sent = oncegate_json::parse(text.trim_start_matches('\u{feff}'), 200).unwrap();
        assert_eq!(oncegate_json::parse(&line, 200).unwrap(), sent);
        assert!(sent.get("id").is_some() || message.text("method").starts_with("notifications/"));
    }
    read.is_ok()
}
