//! Strict JSON with exact numbers, for tool arguments.
//!
//! General parsers keep the last of two equal keys and round numbers through `f64`, so two
//! different calls could share one hash. This one refuses duplicate keys and keeps each number as
//! it was written. [`Value::to_text`] writes the layout of Oncegate's canonical text.

mod object;
mod parse;
mod plain;
mod write;

use std::borrow::Cow;

pub use object::Object;
pub use parse::{Error, parse, parse_in_order};

/// A JSON value that borrows from the text it was read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// `null`
    Null,
    /// `true` or `false`
    Bool(bool),
    /// A number, digit for digit.
    Number(Cow<'a, str>),
    /// A string, with its escapes resolved.
    String(Cow<'a, str>),
    /// An array.
    List(Vec<Value<'a>>),
    /// An object.
    Object(Object<'a>),
}

impl<'a> Value<'a> {
    /// The member `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.as_object()?.get(key)
    }

    /// The text of a string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    /// The items of a list.
    pub fn as_list(&self) -> Option<&[Value<'a>]> {
        match self {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    /// The members of an object.
    pub fn as_object(&self) -> Option<&Object<'a>> {
        match self {
            Value::Object(members) => Some(members),
            _ => None,
        }
    }

    /// A string without its quotes; any other value as JSON.
    pub fn to_plain_text(&self) -> Cow<'_, str> {
        match self {
            Value::String(text) | Value::Number(text) => Cow::Borrowed(text),
            other => Cow::Owned(other.to_text()),
        }
    }

    /// The kind of value as a message would name it, such as "a list".
    pub fn kind(&self) -> &'static str {
        match self {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::List(_) => "a list",
            Value::Object(_) => "an object",
        }
    }

    /// The same value, no longer borrowing.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Bool(value) => Value::Bool(value),
            Value::Number(text) => Value::Number(text.into_owned().into()),
            Value::String(text) => Value::String(text.into_owned().into()),
            Value::List(items) => Value::List(items.into_iter().map(Value::into_owned).collect()),
            Value::Object(members) => Value::Object(members.into_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> Result<String, String> {
        parse(text, 4).map(|value| value.to_text()).map_err(|error| error.to_string())
    }

    #[test]
    fn writes_sorted_keys_minimal_escapes_and_the_same_digits() {
        for (text, expected) in [
            (r#" { "b" : [ 1.50 , -0, 1E+2 ] , "a":null } "#, r#"{"a":null,"b":[1.50,-0,1E+2]}"#),
            ("9007199254740993", "9007199254740993"),
            (r#""\u00e9\/\ud83d\ude00\u000a\u001F\"""#, "\"é/😀\\n\\u001f\\\"\""),
            // UTF-16 order would put the emoji first.
            ("{\"😀\":1,\"\u{fb33}\":2}", "{\"\u{fb33}\":2,\"😀\":1}"),
            ("[[[[]]]]", "[[[[]]]]"),
        ] {
            assert_eq!(rewritten(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn names_the_cause_of_each_refusal() {
        for (text, cause) in [
            (r#"{"amount":18,"\u0061mount":400}"#, r#"the key "amount" appears twice"#),
            ("[[[[[]]]]]", "more than 4 levels"),
            (r#""\ud83d""#, "surrogate"),
            (r#""\ud83d\u0041""#, "surrogate"),
            (r#""\u+041""#, "four hex digits"),
            ("\"a\nb\"", "control character"),
            ("[1,]", "expected a value"),
            ("{\"a\":1,}", "expected a key"),
            ("018", "leading zero"),
            ("1.", "expected a digit"),
            ("NaN", "expected a value"),
            ("{} {}", "text after"),
            ("\"open", "not closed"),
        ] {
            let error = rewritten(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
