//! A call's arguments as rows. Each value is there in full, whatever its module says of it, unless
//! the audit page lists it beside other calls.

use std::collections::BTreeMap;

use oncegate::view::Label;
use oncegate::{Decimal, Digest, Gate, JsonText, Record};
use oncegate_json::Value as Json;
use serde::Serialize;

use super::chain;
use super::diff::Diff;

/// Past this, the arguments are shown as their one text.
const ROWS_MAX: usize = 500;
const BRIEF_ROWS: usize = 4;
/// A list of calls shows about this much of each one's arguments.
const LISTED_BYTES: usize = 16 << 10;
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
    pub(super) text: String,
    lines: usize,
    is_secret: bool,
    is_destination: bool,
    pub(super) money: Option<Money>,
    /// For a patch, or for a text and its replacement together.
    diff: Option<Diff>,
    /// For a chain of commands, the text in pieces, of which every second is a command that asks.
    pieces: Vec<String>,
    /// Only in a list of calls, each of which has a page that shows it whole.
    is_cut: bool,
}

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Money {
    pub(super) amount: String,
    pub(super) unit: String,
}

/// The arguments that an audit record has kept.
pub(super) fn recorded_rows(record: &Record) -> Vec<Row> {
    plain_rows(record.personal.arguments.as_ref(), record.replayable == Some(false))
}

/// Whether a person would see no difference, but for zeros after a decimal point.
pub(super) fn read_the_same(typed: &JsonText, canonical: &JsonText) -> bool {
    let values = |text| {
        let rows = plain_rows(Some(text), false).into_iter();
        BTreeMap::from_iter(rows.map(|row| match row.text.parse::<Decimal>() {
            Ok(number) if row.text.contains('.') => (row.path, number.normalize().to_string()),
            _ => (row.path, row.text),
        }))
    };
    values(typed) == values(canonical)
}

/// `items[3].price` becomes `items.price`.
pub(super) fn without_indexes(path: &str) -> String {
    let pieces = path.split('[');
    pieces.map(|piece| piece.split_once(']').map_or(piece, |(_, rest)| rest)).collect()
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

/// The same as a person reads them. An older policy's module is not compiled just for that.
pub(super) fn labelled_rows(gate: &Gate, record: &Record) -> Vec<Row> {
    let is_active =
        |version: &Digest| gate.active_policy().is_ok_and(|own| own.version == *version);
    match (record.policy_version.filter(is_active), &record.tool, &record.personal.arguments) {
        (Some(version), Some(tool), Some(arguments)) => rows(gate, version, tool, arguments),
        _ => recorded_rows(record),
    }
}

/// For a list of calls, where a few long ones would make the page too large to open.
pub(super) fn cut_short(rows: &mut [Row]) {
    if rows.iter().map(|row| row.path.len() + row.text.len()).sum::<usize>() <= LISTED_BYTES {
        return;
    }
    let share = (LISTED_BYTES / rows.len()).max(64);
    for row in rows.iter_mut().filter(|row| row.path.len().max(row.text.len()) > share) {
        for text in [&mut row.path, &mut row.text] {
            text.truncate(text.floor_char_boundary(share));
        }
        row.lines = row.text.lines().count();
        row.diff = None;
        row.is_cut = true;
    }
}

/// A heading for a call that has kept none.
pub(super) fn in_brief(rows: &[Row]) -> String {
    let values = rows.iter().map(|row| match &row.money {
        Some(Money { amount, unit }) => format!("{}: {amount} {unit}", row.path),
        None => format!("{}: {:.60}", row.path, row.text),
    });
    let more = if rows.len() > BRIEF_ROWS { ", …" } else { "" };
    Vec::from_iter(values.take(BRIEF_ROWS)).join(", ") + more
}

/// Destinations first, and then in the order of the policy `version`.
pub(super) fn rows(gate: &Gate, version: Digest, tool: &str, arguments: &JsonText) -> Vec<Row> {
    let mut rows = plain_rows(Some(arguments), true);
    let labels = gate.labels(version, tool, arguments.as_str());
    if rows.iter().any(|row| row.is_secret)
        && let Ok(policy) = gate.policy(version)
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
        row.money =
            money.map(|(amount, unit)| Money { amount: amount.to_string(), unit: unit.clone() });
        row.diff = Diff::of_patch(&row.text).filter(|_| row.is_prose());
    }
    rows.sort_by_cached_key(|row| (!row.is_destination, rank(row).unwrap_or(usize::MAX)));
    with_diffs(rows)
}

impl Row {
    /// An amount or an address is read whole, and never as a change.
    fn is_prose(&self) -> bool {
        self.kind == "text" && !self.is_secret && !self.is_destination && self.money.is_none()
    }
}

pub(super) fn mark_asking_commands(rows: &mut [Row], reasons: &[String]) {
    for row in rows.iter_mut().filter(|row| row.is_prose()) {
        row.pieces = chain::pieces(&row.path, &row.text, reasons);
    }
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
        let is_text = |row: &Row| row.is_prose() && row.diff.is_none();
        let names = replacement_names(&old.path);
        let partner =
            rows.iter().position(|new| names.contains(&new.path) && is_text(new) && is_text(&old));
        if let Some(partner) = partner {
            let new = rows.remove(partner);
            index -= usize::from(partner < index);
            let both = Row {
                path: format!("{} → {}", old.path, new.path),
                text: format!("{}\n{}", old.text, new.text),
                diff: Some(Diff::between(&old.text, &new.text)),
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
            let text = String::from(value.to_plain_text());
            rows.push(Row { kind, lines: text.lines().count(), text, ..place.clone() });
            rows.len() <= ROWS_MAX && path.len() < 4096
        }
    }
}
