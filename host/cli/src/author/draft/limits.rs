//! A shape's bounds and values, as the options of a field.

use oncegate::visible;
use oncegate_json::Value;

use super::quote::quoted;
use super::shape::{Kind, Shape};

/// The bounds and values that fit the shape's kind. Leaving one out only lets more through.
pub(super) fn limits(shape: &Shape) -> Vec<(&'static str, String)> {
    let is_plain = |number: &str| number.len() < 16 && !number.contains(['e', 'E']);
    let bound = |name| shape.bounds.get(name).and_then(|bound| bound.parse::<f64>().ok());
    let mut limits = Vec::new();
    for (name, number) in &shape.bounds {
        let fits = match (*name, &shape.kind) {
            ("max_length", Kind::Text) | ("max_items", Kind::List(_)) => {
                number.parse::<u32>().is_ok()
            }
            ("min" | "max", Kind::Integer | Kind::Number) => {
                bound("min").zip(bound("max")).is_none_or(|(min, max)| min <= max)
            }
            _ => false,
        };
        limits.extend((fits && is_plain(number)).then(|| (*name, number.clone())));
    }

    let entry = |value: &Value<'_>| match (value, &shape.kind) {
        (Value::String(text), Kind::Text) => Some(quoted(text)),
        (Value::Bool(value), Kind::Boolean) => Some(value.to_string()),
        (Value::Number(number), Kind::Number) if is_plain(number) => Some(number.to_string()),
        (Value::Number(number), Kind::Integer) if is_plain(number) && !number.contains('.') => {
            Some(number.to_string())
        }
        _ => None,
    };
    let nothing = matches!(shape.kind, Kind::Nothing).then(Vec::new);
    let entries = shape.values.as_ref().and_then(|values| values.iter().map(entry).collect());
    let entries: Option<Vec<String>> = nothing.or(entries);
    // A list of values says it all, and a bound beside it could only contradict it.
    entries.map_or(limits, |entries| vec![("one_of", format!("[{}]", entries.join(", ")))])
}

/// In `one_of` a value such as `user.*` would look like a glob, so a pattern lists such values.
pub(super) fn enum_as_pattern(shape: &Shape) -> Option<String> {
    let values = shape.values.as_ref().filter(|_| matches!(shape.kind, Kind::Text))?;
    let texts = values.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?;
    let is_token = |text: &&str| !text.is_empty() && text.trim() == *text && visible(text) == *text;
    let has_star = texts.iter().any(|text| text.contains('*') && *text != "*");
    let escaped = |text: &&str| {
        let escape =
            |c: char| if r"\.+*?()|[]{}^$".contains(c) { format!("\\{c}") } else { c.into() };
        text.chars().map(escape).collect::<String>()
    };
    (has_star && texts.iter().all(is_token))
        .then(|| Vec::from_iter(texts.iter().map(escaped)).join("|"))
}
