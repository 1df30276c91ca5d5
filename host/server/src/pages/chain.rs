//! Finding, in a chain of commands, those that ask.

use std::ops::Range;

/// `line` in pieces, of which every second is a command that one of `reasons` quotes, as in
/// "`command` runs `rm x` (command 2 of 3)". There are none if no such command is found.
pub(super) fn pieces(field: &str, line: &str, reasons: &[String]) -> Vec<String> {
    let opening = format!("`{field}` runs `");
    let commands = reasons.iter().filter_map(|reason| {
        let (command, _) = reason.strip_prefix(&opening)?.split_once("` (command ")?;
        place_of(command.trim_end_matches('…'), line)
    });
    let mut pieces = Vec::new();
    let mut reached = 0;
    for place in commands {
        if let (Some(before), Some(command)) =
            (line.get(reached..place.start), line.get(place.clone()))
        {
            pieces.extend([before, command].map(String::from));
            reached = place.end;
        }
    }
    if !pieces.is_empty() {
        pieces.extend(line.get(reached..).map(String::from));
    }
    pieces
}

/// A reason has a command's words without their quotes. Its place counts only if it is the one
/// command that starts so, since a harmless copy must never be marked in its stead.
fn place_of(command: &str, line: &str) -> Option<Range<usize>> {
    let is_quote = |c: char| matches!(c, '\'' | '"' | '\\');
    let counts = |c: char| !is_quote(c) && !c.is_whitespace();
    let starts = line.match_indices([';', '&', '|', '(', '\n']).map(|(at, _)| at + 1);
    let mut places = Vec::from_iter([0].into_iter().chain(starts).filter_map(|after| {
        let rest = line.get(after..)?.trim_start();
        let mut own = rest.char_indices().filter(|(_, c)| counts(*c));
        let mut end = None;
        for wanted in command.chars().filter(|c| counts(*c)) {
            let (at, _) = own.next().filter(|(_, c)| *c == wanted)?;
            end = Some(at + wanted.len_utf8());
        }
        let beyond = rest.get(end?..)?.trim_start_matches(is_quote);
        Some(line.len() - rest.len()..line.len() - beyond.len())
    }));
    places.dedup();
    places.pop().filter(|_| places.is_empty())
}
