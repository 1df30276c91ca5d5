//! TOML, as Codex keeps its settings.

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

pub(super) fn parse(text: &str) -> Result<Value> {
    Ok(serde_json::to_value(text.parse::<toml::Table>()?)?)
}

pub(super) fn edit(text: &str, value: &Value) -> Result<String> {
    let old = parse(text)?;
    if old == *value {
        return Ok(text.into());
    }
    let mut document: DocumentMut = text.parse()?;
    edit_table(document.as_table_mut(), &old, value.as_object().context("expected a table")?, 0)?;
    // The library writes every line's end as on Unix.
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(document.to_string().replace("\r\n", "\n").replace('\n', line_end))
}

fn edit_table(
    table: &mut dyn TableLike,
    old: &Value,
    members: &Map<String, Value>,
    depth: usize,
) -> Result<()> {
    let names = old.as_object().into_iter().flat_map(Map::keys);
    for name in names.filter(|name| !members.contains_key(*name)) {
        table.remove(name);
    }
    for (name, value) in members {
        let before = old.get(name).unwrap_or(&Value::Null);
        if before == value {
            continue;
        }
        // A new server gets a heading of its own, and what it holds stands on one line each.
        if value.is_object() && depth < 2 && !table.contains_key(name) {
            let mut heading = toml_edit::Table::new();
            heading.set_implicit(depth == 0);
            table.insert(name, Item::Table(heading));
        }
        let inner = table.get_mut(name).and_then(Item::as_table_like_mut);
        if let Some((inner, members)) = inner.zip(value.as_object()) {
            edit_table(inner, before, members, depth + 1)?;
            continue;
        }
        let mut new: toml_edit::Value = toml::Value::try_from(value)?.to_string().parse()?;
        match table.get_mut(name).and_then(Item::as_value_mut) {
            Some(place) => {
                *new.decor_mut() = place.decor().clone();
                *place = new;
            }
            None => drop(table.insert(name, Item::Value(new))),
        }
    }
    Ok(())
}
