//! A call's arguments as rows. Each value is there in full, whatever its module says of it.

use std::time::Duration;

use oncegate::view::Label;
use oncegate::{Digest, Gate, JsonText};
use oncegate_json::Value as Json;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

/// Past this, the arguments are shown as their one text.
const ROWS_MAX: usize = 500;
const MASK: &str = "[secret]";

#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Row {
    pub(super) path: String,
    /// Its place as a JSON Pointer.
    #[serde(skip)]
    pointer: String,
    /// The top-level argument that it is in.
    #[serde(skip)]
    pub(super) argument: String,
    kind: &'static str,
    text: String,
    is_secret: bool,
    is_destination: bool,
    /// An amount and its unit.
    pub(super) money: Option<(String, String)>,
    /// For a text and its replacement together, each line with its sign.
    diff: Vec<(&'static str, String)>,
}

/// In canonical order. Where `has_secrets`, each mask is taken for one.
pub(super) fn plain_rows(arguments: Option<&JsonText>, has_secrets: bool) -> Vec<Row> {
    let (mut rows, text) = (Vec::new(), arguments.map_or("{}", JsonText::as_str));
    let is_listed = oncegate_json::parse_in_order(text, usize::MAX)
        .is_ok_and(|value| flatten(&value, &Row::default(), &mut rows));
    if !is_listed {
        return vec![Row {
            path: "(all)".into(),
            kind: "JSON",
            text: text.into(),
            ..Row::default()
        }];
    }
    rows.iter_mut().for_each(|row| row.is_secret = has_secrets && row.text == MASK);
    rows
}

/// Destinations first, and then in the policy's order.
pub(super) fn rows(gate: &Gate, (policy, tool): (Digest, &str), arguments: &JsonText) -> Vec<Row> {
    let (mut rows, labels) =
        (plain_rows(Some(arguments), true), gate.labels(policy, tool, arguments.as_str()));
    if rows.iter().any(|row| row.is_secret)
        && let Ok(policy) = gate.policy(policy)
    {
        let secrets = policy.manifest.tools.get(tool).map_or(&[][..], |tool| &tool.secrets);
        rows.iter_mut().for_each(|row| {
            row.is_secret &= secrets.iter().any(|secret| is_at(&row.pointer, secret))
        });
    }
    let rank = |row: &Row| labels.iter().position(|label| label.field == row.argument);
    for row in &mut rows {
        row.is_destination =
            rank(row).and_then(|rank| labels.get(rank)).is_some_and(|label| label.is_destination);
        let money = labels
            .iter()
            .filter(|label| label.field == row.path)
            .find_map(|label: &Label| label.money.as_ref());
        row.money = money.map(|(amount, unit)| (amount.to_string(), unit.clone()));
    }
    rows.sort_by_cached_key(|row| (!row.is_destination, rank(row).unwrap_or(usize::MAX)));
    with_diffs(rows)
}

fn is_at(pointer: &str, pattern: &str) -> bool {
    let (steps, wanted) = (pointer.split('/'), pattern.split('/'));
    steps.clone().count() == wanted.clone().count()
        && steps.zip(wanted).all(|(step, wanted)| wanted == step || wanted == "*")
}

/// A pair such as `old_string` and `new_string` becomes one row, which has every line of both.
fn with_diffs(mut rows: Vec<Row>) -> Vec<Row> {
    let mut index = 0;
    while let Some(old) = rows.get(index).cloned() {
        let is_text = |row: &Row| row.kind == "text" && !row.is_secret && row.diff.is_empty();
        let names = replacement_names(&old.path);
        let partner =
            rows.iter().position(|new| names.contains(&new.path) && is_text(new) && is_text(&old));
        if let Some(partner) = partner {
            let new = rows.remove(partner);
            index -= usize::from(partner < index);
            let diff = TextDiff::configure()
                .timeout(Duration::from_millis(20))
                .diff_lines(&old.text, &new.text);
            let lines = diff.iter_all_changes().map(|change| match change.tag() {
                ChangeTag::Delete => ("-", change.value().to_owned()),
                ChangeTag::Insert => ("+", change.value().to_owned()),
                ChangeTag::Equal => (" ", change.value().to_owned()),
            });
            let both = Row {
                path: format!("{} → {}", old.path, new.path),
                text: String::new(),
                diff: lines.collect(),
                ..old.clone()
            };
            rows.splice(index..=index, [both]);
        }
        index += 1;
    }
    rows
}

fn replacement_names(path: &str) -> Vec<String> {
    let (parent, name) = path.split_at(path.rfind('.').map_or(0, |dot| dot + 1));
    let rest =
        name.strip_prefix("old").filter(|rest| !rest.starts_with(|c: char| c.is_lowercase()));
    let names = rest
        .map(|rest| format!("new{rest}"))
        .into_iter()
        .chain(matches!(name, "search" | "find").then(|| "replace".into()));
    names.map(|name| format!("{parent}{name}")).collect()
}

fn flatten(value: &Json<'_>, place: &Row, rows: &mut Vec<Row>) -> bool {
    let Row { path, pointer, argument, .. } = place;
    match value {
        Json::Object(members) if path.is_empty() || members.iter().next().is_some() => {
            members.iter().all(|(key, value)| {
                // A key with a dot must not pass for a nested field.
                let is_plain =
                    !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
                let shown =
                    if is_plain { key.into() } else { serde_json::Value::from(key).to_string() };
                let inner = Row {
                    path: if path.is_empty() { shown } else { format!("{path}.{shown}") },
                    pointer: format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")),
                    argument: if path.is_empty() { key.into() } else { argument.clone() },
                    ..Row::default()
                };
                flatten(value, &inner, rows)
            })
        }
        Json::List(items) if !items.is_empty() => items.iter().enumerate().all(|(index, item)| {
            let inner = Row {
                path: format!("{path}[{index}]"),
                pointer: format!("{pointer}/{index}"),
                ..place.clone()
            };
            flatten(item, &inner, rows)
        }),
        _ => {
            let kind = if value.as_str().is_some() {
                "text"
            } else {
                value.kind().rsplit(' ').next().unwrap_or_default()
            };
            rows.push(Row { kind, text: value.to_plain_text().into(), ..place.clone() });
            rows.len() <= ROWS_MAX && path.len() < 4096
        }
    }
}
