//! Finds in the TOML each rule that a call met. A tool's rule holds no places, so that moving a line
//! changes no tool.

use std::collections::BTreeMap;

use oncegate_guest::{Check, Verdict};

use super::document::Document;
use super::reader::{Item, Table};
use super::types::{JSON_KINDS, expand};

type Types<'t> = BTreeMap<&'t str, Item<'t>>;

pub(crate) fn explain(config: &str, tool: &str, checks: &mut Vec<Check>) {
    let mut document = Document::new(config);
    // The configuration has loaded, so it can be read.
    let _ = document.read(|root| {
        add_places(root, tool, checks);
        Ok(())
    });
    for check in checks {
        check.bytes = check.bytes.take().map(|bytes| document.in_own_text(bytes));
    }
}

fn add_places(root: &Table<'_>, tool: &str, checks: &mut Vec<Check>) {
    let named = |section| {
        Types::from_iter(
            root.section(section).unwrap_or_default().into_iter().map(|item| (item.key, item)),
        )
    };
    let (types, budgets) = (named("types"), named("budgets"));
    let Some(Ok(tool)) = named("tools").get(tool).map(Item::table) else { return };

    for check in checks.iter_mut() {
        let found = match (&check.verdict, &check.field) {
            (Verdict::Budget(name), _) => budgets.get(name.as_str()).cloned(),
            (_, Some(path)) => {
                tool.get("fields").and_then(|fields| in_fields(fields, path, &check.rule, &types))
            }
            (_, None) => tool.get(&check.rule).cloned(),
        };
        check.bytes = Some(found.unwrap_or_else(|| tool.owner.clone()).key_span);
    }
    checks.splice(..0, of_tool(&tool));
}

fn of_tool(tool: &Table<'_>) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut add = |rule, item: &Item<'_>, verdict| {
        checks.push(Check::new(rule, None, verdict));
        checks.last_mut().into_iter().for_each(|check| check.bytes = Some(item.value.span()));
    };
    for item in &tool.entries {
        match item.key {
            "action" => add("permission", item, Verdict::Permission),
            "targets" => add("targets", item, Verdict::Target),
            "wide" => add("wide", item, Verdict::Asks),
            "risk" if matches!(item.str(), Ok("high" | "critical")) => {
                add("risk", item, Verdict::Asks)
            }
            "risk" => add("risk", item, Verdict::Passed),
            "ask_after" => {
                for mark in item.entries() {
                    add("ask_after", &mark, Verdict::Mark(mark.str().unwrap_or_default().into()));
                }
            }
            _ => {}
        }
    }
    checks.sort_by_key(|check| check.bytes.as_ref().map(|bytes| bytes.start));
    checks
}

/// `path` is such as `items[0].price`.
fn in_fields<'t>(fields: &Item<'t>, path: &str, rule: &str, types: &Types<'t>) -> Option<Item<'t>> {
    let rest_after = |field: &Item<'t>| {
        path.strip_prefix(field.key).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let fields = fields
        .table()
        .ok()?
        .entries
        .into_iter()
        .filter_map(|field| Some((rest_after(&field)?, field)));
    let (rest, field) = fields.min_by_key(|(rest, _)| rest.len())?;
    in_field(&field, rest, rule, types).or(Some(field))
}

fn in_field<'t>(field: &Item<'t>, rest: &str, rule: &str, types: &Types<'t>) -> Option<Item<'t>> {
    let options = expand(field, types, &mut Vec::new()).ok()?.options;
    if let Some(values) =
        options.get("values").filter(|_| !rest.is_empty() && rule != "key_pattern")
    {
        let after_key =
            rest.get(1..).unwrap_or_default().trim_start_matches(|c| !matches!(c, '.' | '['));
        return in_field(values, after_key, rule, types);
    }
    let inside = match (rest.strip_prefix('.'), rest.split_once(']')) {
        (Some(member), _) => {
            options.get("fields").and_then(|fields| in_fields(fields, member, rule, types))
        }
        (None, Some((_, rest))) => {
            options.get("items").and_then(|items| in_field(items, rest, rule, types))
        }
        (None, None) => None,
    };
    let mut choices = JSON_KINDS.iter().filter_map(|kind| options.get(kind));
    (inside.or_else(|| options.get(rule).cloned()))
        .or_else(|| choices.find_map(|choice| in_field(choice, rest, rule, types)))
}
