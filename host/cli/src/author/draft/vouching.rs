//! Guesses at what a task could vouch for. They are only ever comments, since a result that an
//! outsider can write to must not vouch.

use heck::ToSnakeCase;

use super::quote::quoted;
use super::shape::{Kind, Shape};
use super::words::mentions;
use super::{Definition, schema};

/// Each kind, with the words that suggest it in a name.
const KINDS: [(&str, &str); 5] = [
    ("account", "iban payee beneficiary account_number wallet"),
    ("address", "email emails to cc bcc recipient recipients participants attendees"),
    ("phone", "phone msisdn"),
    ("url", "url urls uri href link endpoint webhook"),
    ("channel", "channel channels room chat_id"),
];
const PROSE: &str = "body text message content subject comment description";
const DEPTH_MAX: usize = 6;

/// For a field of a tool that changes or sends something.
pub(super) fn about_field(name: &str, shape: &Shape) -> Option<String> {
    if !matches!(shape.kind, Kind::Text) || shape.values.is_some() {
        return None;
    }
    match kind_of(name, shape) {
        Some(kind) => Some(format!(
            "It looks like a destination. With ask_unless_vouched = \"{kind}\" and a medium risk, \
             only one that the user did not name would ask."
        )),
        None => mentions(&name.to_snake_case(), PROSE).map(|_| {
            "It looks like prose. With links = \"url\", each link in it must be vouched.".into()
        }),
    }
}

/// For a tool that reads.
pub(super) fn about_result(tool: &Definition<'_>) -> Vec<String> {
    let mut places = Vec::new();
    match tool.whole.get("outputSchema").or(tool.whole.get("output_schema")) {
        Some(output) => collect(&schema::read(output), "", "", 0, &mut places),
        None => {
            let holders = "contact contacts member members user users channel channels payee payees transactions";
            let lists = mentions(&tool.name.to_snake_case(), holders);
            let advice = "If no outsider can write to them, its results could vouch: vouches = { KIND = [\"/*/FIELD\"] }";
            return Vec::from_iter(lists.map(|_| advice.into()));
        }
    }
    let lines = places.into_iter().take(4).map(|(kind, pointer)| {
        format!(
            "If no outsider can write it, its result could vouch: vouches = {{ {kind} = [{}] }}",
            quoted(&pointer)
        )
    });
    lines.collect()
}

fn collect(
    shape: &Shape,
    name: &str,
    pointer: &str,
    depth: usize,
    places: &mut Vec<(&'static str, String)>,
) {
    match &shape.kind {
        _ if depth > DEPTH_MAX => {}
        Kind::Text => places.extend(kind_of(name, shape).map(|kind| (kind, pointer.into()))),
        Kind::List(items) => collect(items, name, &format!("{pointer}/*"), depth + 1, places),
        Kind::Object(members, _) => {
            for (name, member) in members {
                let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
                collect(&member.shape, name, &pointer, depth + 1, places);
            }
        }
        _ => {}
    }
}

fn kind_of(name: &str, shape: &Shape) -> Option<&'static str> {
    let words = format!("{}_{}", name.to_snake_case(), shape.format.to_snake_case());
    KINDS.iter().find(|(_, hints)| mentions(&words, hints).is_some()).map(|(kind, _)| *kind)
}
