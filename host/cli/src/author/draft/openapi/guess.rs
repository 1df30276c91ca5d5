//! What an operation probably does. Only a GET or a HEAD can be a read, and its words can rule that out.

use heck::ToSnakeCase;
use oncegate::Action;

use super::document::Operation;
use crate::author::draft::Definition;
use crate::author::draft::hints::{Guess, READS, changing};
use crate::author::draft::shape::Shape;
use crate::author::draft::words::mentions;

const ALSO_CHANGES: &str = "logout logoff signout login subscribe unsubscribe register unregister \
    activate deactivate enable disable confirm accept reject decline join leave kick open close \
    install uninstall trigger exchange redeem capture void submit sync toggle flush reboot shutdown \
    block unblock ban follow unfollow vote withdraw restore suspend resume pause retry resend \
    request complete completed";

pub(super) fn operation(
    operation: &Operation<'_>,
    tool: &Definition<'_>,
    arguments: &Shape,
) -> Guess {
    let method = &operation.method;
    let name = tool.name.to_snake_case();
    // An id that is made from the method and the path starts with a word that says nothing.
    let own_words = name.strip_prefix(&format!("{}_", method.to_lowercase())).unwrap_or(&name);
    let (action, reason) = match &**method {
        "GET" | "HEAD" => match change_by_get(operation, &name) {
            Some((action, word)) => (action, format!("It is a {method}, but it says `{word}`.")),
            None => (Action::Read, format!("It is a {method}. That is only a hint: check it.")),
        },
        "DELETE" => (Action::Delete, "It is a DELETE.".into()),
        _ => (
            changing(own_words).map_or(Action::Write, |(action, _)| action),
            format!("It is a {method}."),
        ),
    };
    Guess::new(tool, arguments, action, reason, &resource(operation))
}

fn change_by_get(operation: &Operation<'_>, name: &str) -> Option<(Action, &'static str)> {
    let change = |words: &str| {
        changing(words).or(mentions(words, ALSO_CHANGES).map(|word| (Action::Write, word)))
    };
    // After a verb that reads, such a word is a noun, as in `get_commit`, unless it starts a second clause.
    let in_clauses = |words: &str| {
        let clauses = words.split("_and_").flat_map(|part| part.split("_or_"));
        clauses.flat_map(|part| part.split("_then_")).find_map(|clause| {
            clause.split('_').take_while(|word| mentions(word, READS).is_none()).find_map(change)
        })
    };
    let last = operation.path.trim_end_matches('/').rsplit(['/', '}']).next().unwrap_or_default();
    let opening = operation.summary().split_whitespace().next().unwrap_or_default().to_snake_case();
    let by_id = operation.id().and_then(|_| in_clauses(name));
    by_id
        .or(in_clauses(&last.to_snake_case()))
        .or(change(&opening))
        .or(change(opening.trim_end_matches('s')))
}

/// Its first tag, or else the first word of its path that is no version.
fn resource(operation: &Operation<'_>) -> String {
    let tag = operation.whole.get("tags").and_then(|tags| tags.as_list()?.first()?.as_str());
    let is_word = |segment: &&str| {
        !segment.contains('{')
            && *segment != "api"
            && segment.trim_start_matches('v').contains(char::is_alphabetic)
    };
    let word = tag.or(operation.path.split('/').find(is_word)).unwrap_or_default().to_snake_case();
    if word.is_empty() { "api".into() } else { word }
}
