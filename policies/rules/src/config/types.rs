//! The built-in types with their keys, and `[types.NAME]`.

use std::collections::BTreeMap;

use oncegate_guest::Diagnostic;

use super::reader::{Item, Read, Table, suggest};

const COMMON_KEYS: [&str; 6] = ["type", "reason", "optional", "nullable", "if_absent", "secret"];
const LIST_KEYS: [&str; 3] = ["one_of", "none_of", "ask_unless"];
/// The kinds of JSON value that an `either` may give a type.
pub(super) const JSON_KINDS: &[&str] = &["string", "number", "boolean", "list", "object"];
const EITHER: &str = "either";
pub(super) const SHELL: &str = "shell";
pub(super) const VOUCHED: &str = "ask_unless_vouched";
pub(super) const LINKS: &str = "links";
const RANGE_KEYS: &[&str] = &["min", "max", "ask_above", VOUCHED];
/// Each built-in type with its own options.
const TYPES: [(&str, &[&str]); 21] = [
    (
        "money",
        &["currency", "currency_field", "as", "decimals", "max_per_call", "ask_above", "budgets"],
    ),
    ("currency", &[]),
    ("token", &["pattern", VOUCHED, LINKS]),
    ("text", &["max_length", VOUCHED, LINKS]),
    ("integer", RANGE_KEYS),
    ("number", RANGE_KEYS),
    ("boolean", &[]),
    ("date", &[VOUCHED]),
    ("timestamp", &[VOUCHED]),
    ("email", &["domains", VOUCHED]),
    ("url", &["hosts", "schemes", VOUCHED]),
    ("path", &["under", "base", "pattern", "ask_unless_under", VOUCHED]),
    (SHELL, &["ask_unless", "none_of", "only_reads", "paths", "written_paths", "cwd_field"]),
    ("list", &["items", "max_items", "budgets", VOUCHED, LINKS]),
    ("map", &["values", "max_items", "key_pattern"]),
    ("object", &["fields"]),
    (EITHER, JSON_KINDS),
    ("command", &["ordered"]),
    ("sql", &["ordered"]),
    ("tool", &["ordered"]),
    ("any", &["ordered"]),
];

/// A field's definition, with its named types followed down to a built-in one.
pub(super) struct Expanded<'t> {
    pub(super) type_name: &'static str,
    pub(super) options: Table<'t>,
}

/// The flaw of a named type that hides a built-in one.
pub(super) fn taken_name(item: &Item<'_>) -> Option<Diagnostic> {
    let error = item.key_error(format!("`{}` is a built-in type", item.key));
    TYPES.iter().any(|(name, _)| *name == item.key).then(|| error.help("choose another name"))
}

/// Gathers the options on the way. `expanding` holds the names being followed, to find a cycle.
pub(super) fn expand<'t>(
    item: &Item<'t>,
    types: &BTreeMap<&'t str, Item<'t>>,
    expanding: &mut Vec<&'t str>,
) -> Read<Expanded<'t>> {
    let mut options = Table { owner: item.clone(), entries: Vec::new() };
    let mut definition = item.clone();
    loop {
        if !definition.value.get_ref().is_str() {
            let expected = |_| definition.expected("a type's name or a table");
            let table = definition.table().map_err(expected)?;
            definition = table.required("type", "\"token\"")?.clone();
            options.entries.extend(table.entries);
        }
        let name = definition.str()?;
        let is_hidden = types.contains_key(name) && !expanding.contains(&name);
        if let Some(&(type_name, own_keys)) = TYPES.iter().find(|t| t.0 == name && !is_hidden) {
            // A list on an `either` would miss the same value in its other form. A shell has its own.
            let list_keys: &[&str] =
                if [EITHER, SHELL].contains(&type_name) { &[] } else { &LIST_KEYS };
            let keys = [own_keys, &COMMON_KEYS, list_keys].concat();
            options.only(&keys, &format!("a `{type_name}` field"))?;
            return Ok(Expanded { type_name, options });
        }
        if expanding.contains(&name) {
            return Err(definition.error(format!("the type `{name}` contains itself")));
        }
        expanding.push(name);
        definition = types.get(name).cloned().ok_or_else(|| {
            let error = definition.error(format!("no type named `{name}`"));
            match name {
                "string" | "str" => error.help("use `text` for prose, or `token` for an id"),
                "array" => error.help("the closest name is `list`"),
                _ => suggest(error, name, TYPES.iter().map(|t| t.0).chain(types.keys().copied())),
            }
        })?;
    }
}
