//! A field that takes several kinds of JSON value, such as a string or a list.

use serde::{Deserialize, Serialize};

use super::{Field, Kind, Notation};
use crate::Value;

/// A type for each kind of JSON value that a field takes. A value keeps its kind, so that the
/// canonical form chooses the same type again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choices(Vec<Field>);

impl Choices {
    /// Adds the type for one kind of value: `string`, `number`, `boolean`, `list` or `object`.
    pub fn add(&mut self, kind: &str, field: Field) -> Result<(), String> {
        if written_as(&field) != Some(kind) {
            return Err(format!("this type is not always written as a JSON {kind}"));
        }
        self.0.retain(|other| written_as(other) != Some(kind));
        self.0.push(field);
        Ok(())
    }

    /// The type for each kind.
    pub fn iter(&self) -> impl Iterator<Item = &Field> {
        self.0.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.0.iter_mut()
    }

    pub(super) fn choice_for(&self, value: &Value<'_>) -> Option<&Field> {
        let kind = match value {
            Value::Null => return None,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::List(_) => "list",
            Value::Object(_) => "object",
        };
        self.iter().find(|field| written_as(field) == Some(kind))
    }

    /// Completes "`field` ...".
    pub(super) fn mismatch(&self, value: &Value<'_>) -> String {
        let kinds = Vec::from_iter(self.iter().filter_map(written_as));
        format!("must be a JSON {}, not {}", kinds.join(" or "), value.kind())
    }
}

fn written_as(field: &Field) -> Option<&'static str> {
    Some(match &field.kind {
        Kind::Money(money) if money.notation == Notation::String => "string",
        Kind::Money(_) | Kind::Integer(_) | Kind::Number(_) => "number",
        Kind::Currency
        | Kind::Token { .. }
        | Kind::Text { .. }
        | Kind::Shell(_)
        | Kind::Date
        | Kind::Timestamp
        | Kind::Email { .. }
        | Kind::Url { .. }
        | Kind::Path { .. } => "string",
        Kind::Boolean => "boolean",
        Kind::List { .. } => "list",
        Kind::Object(_) | Kind::Map { .. } => "object",
        Kind::Any | Kind::Either(_) => return None,
    })
}
