//! Forms and queries, where `a[b]` is a member of an object and `a[0]` or `a[]` an item of a list.
//!
//! Whatever two servers could read differently is an error, in both directions.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use oncegate::Route;
use oncegate_json::{Object, Value};
use percent_encoding::percent_decode;
use url::form_urlencoded::Serializer;

const DEPTH_MAX: usize = 32;
/// Names and brackets together. Each takes far more memory than its text.
const STEPS_MAX: usize = 50_000;

enum Node {
    Text(String),
    /// From `a[]`, or a name that the route lets repeat.
    Items(Vec<String>),
    Members(BTreeMap<String, Node>),
}

/// The members of a form. No error quotes a value.
pub(super) fn decode(form: &[u8], route: &Route) -> Result<Object<'static>, String> {
    let mut members = BTreeMap::new();
    let mut steps_so_far = 0;
    for pair in form.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut halves = pair.splitn(2, |byte| *byte == b'=');
        let name = unescape(halves.next().unwrap_or_default())?;
        let value = unescape(halves.next().unwrap_or_default())?;
        let mut steps =
            steps_of(&name).ok_or_else(|| format!("the name `{name:.64}` has odd brackets"))?;
        if route.repeated.contains(&name) {
            steps.push("");
        }
        steps_so_far += steps.len();
        if steps.len() > DEPTH_MAX || steps_so_far > STEPS_MAX {
            return Err(format!(
                "a form has at most {DEPTH_MAX} levels, and {STEPS_MAX} names and brackets"
            ));
        }
        insert(&mut members, &steps, value)
            .ok_or_else(|| format!("the name `{name:.64}` comes twice"))?;
    }
    let mut object = Object::default();
    for (name, node) in members {
        let value = match node {
            Node::Text(text) if route.as_json.contains(&name) => {
                let parsed = oncegate_json::parse_in_order(&text, DEPTH_MAX);
                parsed.map_err(|_| format!("`{name}` is not strict JSON"))?.into_owned()
            }
            Node::Text(text) if route.commas.contains(&name) => {
                Value::List(text.split_terminator(',').map(|item| string(item.into())).collect())
            }
            node => node.into_value(&pointer_to("", &name), route),
        };
        object.insert(name, value);
    }
    Ok(object)
}

/// A form that [`decode`] reads as these members, but for the types of single values.
pub(super) fn encode(members: &[(&str, &Value<'_>)], route: &Route) -> Result<String, String> {
    let mut form = Serializer::new(String::new());
    for &(name, value) in members {
        let is_in = |names: &[String]| names.iter().any(|listed| listed == name);
        let unwritable =
            |cause: &str| format!("`{name:.64}` {cause}, which a form or a query cannot say");
        match value {
            _ if is_in(&route.as_json) => {
                form.append_pair(name, &value.to_text());
            }
            Value::List(items) if is_in(&route.commas) => {
                let texts = items.iter().map(|item| {
                    single(item).filter(|text| !text.is_empty() && !text.contains(','))
                });
                let texts: Option<Vec<_>> = texts.collect();
                form.append_pair(
                    name,
                    &texts
                        .ok_or_else(|| unwritable("has an item that is empty or holds a comma"))?
                        .join(","),
                );
            }
            Value::List(items) if is_in(&route.repeated) && !items.is_empty() => {
                for item in items {
                    let text = single(item)
                        .ok_or_else(|| unwritable("has an item that is no single value"))?;
                    form.append_pair(name, &text);
                }
            }
            _ => append(&mut form, name, value).map_err(unwritable)?,
        }
    }
    Ok(form.finish())
}

/// The text of a string, a number or a boolean.
pub(super) fn single<'v>(value: &'v Value<'_>) -> Option<Cow<'v, str>> {
    matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_))
        .then(|| value.to_plain_text())
}

fn append(
    form: &mut Serializer<'_, String>,
    name: &str,
    value: &Value<'_>,
) -> Result<(), &'static str> {
    match value {
        Value::Null => return Err("holds a null"),
        Value::List(items) if items.is_empty() => return Err("holds an empty list"),
        Value::Object(members) if members.iter().next().is_none() => {
            return Err("holds an empty object");
        }
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                append(form, &format!("{name}[{index}]"), item)?;
            }
        }
        Value::Object(members) => {
            for (key, member) in members.iter() {
                if key.is_empty() || key.contains(['[', ']']) || key.contains(char::is_control) {
                    return Err(
                        "has a key that is empty, or holds a bracket or a control character",
                    );
                }
                append(form, &format!("{name}[{key}]"), member)?;
            }
        }
        single => {
            form.append_pair(name, &single.to_plain_text());
        }
    }
    Ok(())
}

fn unescape(text: &[u8]) -> Result<String, String> {
    let spaced = Vec::from_iter(text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
    let decoded = percent_decode(&spaced).decode_utf8();
    decoded.map(Cow::into_owned).map_err(|_| "a name or a value is not UTF-8".into())
}

/// `a[b][]` is `a`, `b` and an empty step, which only the last may be.
fn steps_of(name: &str) -> Option<Vec<&str>> {
    let mut parts = name.split('[');
    let mut steps = vec![parts.next().filter(|first| !first.is_empty())?];
    for part in parts {
        if steps.last()?.is_empty() {
            return None;
        }
        steps.push(part.strip_suffix(']')?);
    }
    steps.iter().all(|step| !step.contains(']')).then_some(steps)
}

/// `None` if the place is taken.
fn insert(members: &mut BTreeMap<String, Node>, steps: &[&str], value: String) -> Option<()> {
    let (first, rest) = steps.split_first()?;
    match (members.entry((*first).into()), rest) {
        (Entry::Vacant(place), []) => {
            place.insert(Node::Text(value));
        }
        (Entry::Occupied(_), []) => return None,
        (place, [""]) => match place.or_insert(Node::Items(Vec::new())) {
            Node::Items(items) => items.push(value),
            _ => return None,
        },
        (place, _) => match place.or_insert(Node::Members(BTreeMap::new())) {
            Node::Members(inner) => insert(inner, rest, value)?,
            _ => return None,
        },
    }
    Some(())
}

impl Node {
    fn into_value(self, pointer: &str, route: &Route) -> Value<'static> {
        let mut members = match self {
            Self::Text(text) => return string(text),
            // They are sent as `a[0]`, so they must be read as that is, which in a map is a key.
            Self::Items(items) => {
                let numbered = items.into_iter().enumerate();
                numbered.map(|(index, text)| (index.to_string(), Self::Text(text))).collect()
            }
            Self::Members(members) => members,
        };
        let is_map = route.maps.iter().any(|map| map == pointer);
        let any_part = format!("{pointer}/*");
        let indexes = (0..members.len()).map(|index| index.to_string());
        if !is_map && indexes.clone().all(|index| members.contains_key(&index)) {
            let items = indexes.filter_map(|index| members.remove(&index));
            return Value::List(items.map(|item| item.into_value(&any_part, route)).collect());
        }
        let mut object = Object::default();
        for (key, member) in members {
            let inner = if is_map { any_part.clone() } else { pointer_to(pointer, &key) };
            object.insert(key, member.into_value(&inner, route));
        }
        Value::Object(object)
    }
}

fn pointer_to(outer: &str, key: &str) -> String {
    format!("{outer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn string(text: String) -> Value<'static> {
    Value::String(text.into())
}
