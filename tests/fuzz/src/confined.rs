//! What `oncegate run` reads from inside, with readers that their crates keep private.

#[path = "../../../host/cli/src/run/linux/hook/line.rs"]
mod line;
#[expect(dead_code, unreachable_pub, reason = "only the reader is fuzzed")]
#[path = "../../../host/egress/src/tunnel/place.rs"]
mod place;

/// The hook can put words before each command of a line, and a host has one spelling.
pub(crate) fn line_or_place(text: &str) -> bool {
    let Some(text) = text.strip_suffix('\n') else { return false };
    if let Some(place) = place::Place::parse(text) {
        assert!(place::Place::parse(&place.to_string()).as_ref() == Some(&place), "{place}");
    }
    let commands = line::commands(text);
    for command in &commands {
        assert!(text.is_char_boundary(command.start) && !command.words.is_empty());
    }
    !commands.is_empty()
}
