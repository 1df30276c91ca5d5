//! Guesses at arguments that a tool takes. A wrong guess only costs an example.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};

use crate::outline::{Table, items, written};

/// What to put in one field.
#[derive(Clone, Copy)]
pub(crate) enum Probe<'p> {
    /// Something that it takes.
    Ordinary,
    /// This text, or what it says in the field's type.
    Like(&'p str),
    Absent,
}

/// The members of `table`, with `probe` in the field that `path` leads to.
pub(crate) fn arguments(table: &Table, path: &[String], probe: Probe<'_>) -> Value {
    let mut members = Map::new();
    for (name, field) in &table.fields {
        let is_needed = !field.is("optional") || field.get("if_absent") != "Pass";
        let value = match (path.split_first().filter(|(first, _)| *first == name), probe) {
            (Some((_, [])), Probe::Absent) => None,
            (Some((_, rest)), _) => Some(value(field, rest, probe)),
            (None, _) => is_needed.then(|| value(field, &[], Probe::Ordinary)),
        };
        members.extend(value.map(|value| (name.clone(), value)));
    }
    members.into()
}

fn value(field: &Table, path: &[String], probe: Probe<'_>) -> Value {
    let inner = field.parts.values().next().map(|part| move || value(part, path, probe));
    let first = |key| items(field.get(key)).first().map(written);
    let text = match probe {
        Probe::Like(text) => Some(text.to_owned()),
        _ => first("one_of").or(first("ask_unless")),
    };
    let text =
        text.map(|text| text.trim_start_matches('!').replace("**", "a").replace(['*', '?'], "a"));
    match (field.kind(), inner) {
        ("object", _) => arguments(field, path, probe),
        ("list", Some(inner)) => json!([inner()]),
        ("map", Some(inner)) => json!({"key": inner()}),
        ("either", Some(inner)) => inner(),
        ("money" | "integer" | "number", _) => number(field, text.or(first_bound(field))),
        ("boolean", _) => json!(text.is_some_and(|text| text == "true")),
        ("currency", _) => json!(text.unwrap_or("EUR".into())),
        ("date", _) => json!(text.unwrap_or("2026-01-05".into())),
        ("timestamp", _) => json!(text.unwrap_or("2026-01-05T10:00:00Z".into())),
        ("email", _) => {
            let text = text.or(first("domains")).unwrap_or("example.com".into()).replace('*', "a");
            json!(if text.contains('@') { text } else { format!("kim@{text}") })
        }
        ("url", _) => {
            json!(text.or(first("hosts")).unwrap_or("example.com".into()).replace('*', "a"))
        }
        ("path", _) => {
            let folder = first("under").or(first("ask_unless_under")).unwrap_or_default();
            let text = text.unwrap_or("a".into());
            json!(if text.starts_with('/') { text } else { format!("{folder}/{text}") })
        }
        _ => {
            let pattern = field.get("pattern").as_str().and_then(|own| {
                regex_syntax::parse(&own.replace("\\d", "[0-9]").replace("\\w", "a")).ok()
            });
            json!(text.or(pattern.as_ref().map(shortest_match)).unwrap_or("a".into()))
        }
    }
}

/// Gives each currency field of `arguments` this code.
pub(crate) fn set_currency(table: &Table, arguments: &mut Value, code: &str) {
    for (name, field) in &table.fields {
        if let Some(own) = arguments.get_mut(name).filter(|_| field.kind() == "currency") {
            *own = code.into();
        }
    }
}

/// The currency in which the tool's first limit is written.
pub(crate) fn usual_currency(table: &Table) -> Option<String> {
    let limits =
        table.fields.values().flat_map(|field| [field.get("max_per_call"), field.get("ask_above")]);
    limits.flat_map(items).find_map(|limit| limit.get("unit").map(written))
}

fn first_bound(field: &Table) -> Option<String> {
    field.is("min").then(|| written(field.get("min")))
}

/// `text` may have a unit after the number.
fn number(field: &Table, text: Option<String>) -> Value {
    let digits = text.as_deref().and_then(|text| text.split(' ').next()).unwrap_or("1");
    let digits = match field.get("notation") == "Minor" {
        true => {
            digits.parse::<f64>().map_or(digits.into(), |whole| format!("{:.0}", whole * 100.0))
        }
        false => digits.to_owned(),
    };
    digits.parse::<i64>().map_or(json!(digits), |whole| json!(whole))
}

fn shortest_match(pattern: &Hir) -> String {
    match pattern.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into(),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |own: &char| {
                class.ranges().iter().any(|range| (range.start()..=range.end()).contains(own))
            };
            ['a', '1']
                .into_iter()
                .find(has)
                .or(class.ranges().first().map(|range| range.start()))
                .into_iter()
                .collect()
        }
        HirKind::Repetition(many) => {
            shortest_match(&many.sub).repeat(many.min.clamp(1, 256) as usize)
        }
        HirKind::Capture(group) => shortest_match(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(shortest_match).collect(),
        HirKind::Alternation(choices) => choices.first().map(shortest_match).unwrap_or_default(),
        _ => String::new(),
    }
}
