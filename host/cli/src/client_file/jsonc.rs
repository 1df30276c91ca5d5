//! JSON with comments and final commas, as editors and coding agents read it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Map, Value, json};

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn parse(text: &str) -> Result<Value> {
    let root = CstRootNode::parse(text, &OPTIONS)?;
    let Some(node) = root.value() else { return Ok(json!({})) };
    refuse_repeated_names(&node)?;
    node.to_serde_value().filter(Value::is_object).context("it is not a JSON object")
}

pub(super) fn edit(text: &str, value: &Value) -> Result<String> {
    if parse(text)? == *value {
        return Ok(text.into());
    }
    let root = CstRootNode::parse(text, &OPTIONS)?;
    edit_object(&root.object_value_or_set(), value.as_object().context("expected an object")?);
    Ok(root.to_string())
}

/// Clients differ in which of the two they take.
fn refuse_repeated_names(node: &CstNode) -> Result<()> {
    let mut names = BTreeSet::new();
    for member in node.as_object().iter().flat_map(CstObject::properties) {
        let name = member.decoded_name().unwrap_or_default();
        ensure!(names.insert(name.clone()), "it has `{name}` twice in one object");
    }
    node.children().iter().try_for_each(refuse_repeated_names)
}

/// Says whether the node now holds `value`. If not, its parent must replace it.
fn edit_in_place(node: &CstNode, value: &Value) -> bool {
    match (value, node.as_object(), node.as_array()) {
        (Value::Object(members), Some(object), _) => edit_object(&object, members),
        (Value::Array(items), _, Some(array)) => edit_array(&array, items),
        _ => return holds(node, value),
    }
    true
}

fn edit_object(object: &CstObject, members: &Map<String, Value>) {
    let mut new = Vec::from_iter(members);
    let mut gone = Vec::new();
    for member in object.properties() {
        let name = member.decoded_name().unwrap_or_default();
        new.retain(|(other, _)| **other != name);
        match members.get(&name) {
            Some(value) if member.value().is_some_and(|node| edit_in_place(&node, value)) => {}
            Some(value) => member.set_value(input(value)),
            None => gone.push(member),
        }
    }
    // Adding comes first, since an object that is emptied loses its layout.
    for (name, value) in new {
        object.append(name, input(value));
    }
    gone.into_iter().for_each(|member| member.remove());
}

/// Elements that stay keep their text and their comments.
fn edit_array(array: &CstArray, items: &[Value]) {
    let old = array.elements();
    let mut untouched = old.iter().peekable();
    let mut gone = Vec::new();
    for (index, item) in items.iter().enumerate() {
        if untouched.clone().any(|node| holds(node, item)) {
            gone.extend(std::iter::from_fn(|| untouched.next_if(|node| !holds(node, item))));
            untouched.next();
            continue;
        }
        let is_kept_later = |node| items.iter().skip(index).any(|later| holds(node, later));
        let replaced = untouched.next_if(|node| !is_kept_later(node));
        if !replaced.is_some_and(|node| edit_in_place(node, item)) {
            gone.extend(replaced);
            array.insert(index + gone.len(), input(item));
        }
    }
    gone.into_iter().chain(untouched).cloned().for_each(CstNode::remove);
}

fn holds(node: &CstNode, value: &Value) -> bool {
    node.to_serde_value().as_ref() == Some(value)
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
        ),
    }
}
