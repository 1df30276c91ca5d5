//! A tool's `summary`: a heading with `{field}` placeholders.

use oncegate_guest::field::{Field, Fields, Kind, Notation};
use oncegate_guest::{Amount, Diagnostic, Object, Value, closest};
use serde::{Deserialize, Serialize};

/// A heading is short; approvers see each argument in full beneath it.
const VALUE_CHARS_MAX: usize = 120;
const SUMMARY_CHARS_MAX: usize = 600;

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary(Vec<Part>);

#[derive(Serialize, Deserialize)]
enum Part {
    Text(String),
    /// A field's name, and those of the members inside it.
    Value(Vec<String>),
    /// The same, for money that is written in minor units.
    MinorUnits(Vec<String>),
    Secret,
}

impl Summary {
    pub(crate) fn plain(text: &str) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    pub(crate) fn parse(mut template: &str, fields: &Fields) -> Result<Self, Diagnostic> {
        let mut parts = Vec::new();
        while let Some(index) = template.find(['{', '}']) {
            let (text, rest) = template.split_at(index);
            let (brace, rest) = rest.split_at(1);
            parts.push(Part::Text(text.into()));
            if let Some(rest) = rest.strip_prefix(brace) {
                parts.push(Part::Text(brace.into()));
                template = rest;
            } else if let Some((name, rest)) = rest.split_once('}').filter(|_| brace == "{") {
                parts.push(placeholder(name.trim(), fields)?);
                template = rest;
            } else {
                return Err(Diagnostic::new(format!("this summary has an unmatched `{brace}`"))
                    .help(format!("write `{brace}{brace}` for the brace itself")));
            }
        }
        parts.push(Part::Text(template.into()));
        Ok(Self(parts))
    }

    pub(crate) fn names_a_secret(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Secret))
    }

    pub(crate) fn render(&self, fields: &Fields, arguments: &Object<'_>) -> String {
        let mut summary = String::with_capacity(96);
        let mut units = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => summary.push_str(text),
                Part::Secret => summary.push_str("[secret]"),
                Part::MinorUnits(path) if let Some(amount) = amount_at(fields, arguments, path) => {
                    summary.push_str(&amount.to_string());
                    units.push(amount.unit);
                }
                Part::Value(path) | Part::MinorUnits(path) => match find(arguments, path) {
                    Some(value) => push_cut(&mut summary, &value.to_plain_text(), VALUE_CHARS_MAX),
                    None => summary.push_str("(none)"),
                },
            }
        }
        // The author has most likely named the currency too.
        for unit in units {
            summary = summary.replace(&format!(" {unit} {unit}"), &format!(" {unit}"));
        }
        let mut cut = String::new();
        push_cut(&mut cut, &summary, SUMMARY_CHARS_MAX);
        cut
    }
}

fn placeholder(name: &str, mut fields: &Fields) -> Result<Part, Diagnostic> {
    let path: Vec<_> = match fields.get(name) {
        Some(_) => vec![name],
        None => name.split('.').collect(),
    };
    let (mut secret, mut is_minor) = (false, false);
    for (index, step) in path.iter().enumerate() {
        let is_last = index + 1 == path.len();
        match fields.get(step) {
            Some(field) if is_last => {
                secret |= field.holds_secret();
                is_minor =
                    matches!(&field.kind, Kind::Money(money) if money.notation == Notation::Minor);
            }
            Some(field @ Field { kind: Kind::Object(inner), .. }) => {
                secret |= field.secret;
                fields = inner;
            }
            _ => {
                let error =
                    Diagnostic::new(format!("the summary names `{name}`, which is not a field"));
                return Err(match closest(step, fields.iter().map(|(name, _)| name)) {
                    Some(name) => error.help(format!("the closest name is `{name}`")),
                    None => error.help("declare it under `fields`, or write `{{` for a brace"),
                });
            }
        }
    }
    let path = path.into_iter().map(Into::into).collect();
    Ok(match (secret, is_minor) {
        (true, _) => Part::Secret,
        (false, true) => Part::MinorUnits(path),
        (false, false) => Part::Value(path),
    })
}

fn amount_at(fields: &Fields, arguments: &Object<'_>, path: &[String]) -> Option<Amount> {
    let place = path.join(".");
    fields.money_values(arguments).into_iter().find(|value| value.field == place)?.amount
}

fn find<'v, 'a>(arguments: &'v Object<'a>, path: &[String]) -> Option<&'v Value<'a>> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(arguments.get(first)?, |value, name| value.get(name))
}

fn push_cut(out: &mut String, text: &str, chars_max: usize) {
    let end = (text.len() > chars_max).then(|| text.char_indices().nth(chars_max)).flatten();
    match end {
        Some((end, _)) => out.extend([text.split_at(end).0, "…"]),
        None => out.push_str(text),
    }
}
