//! The types of a condition's values.

use std::collections::BTreeMap;
use std::fmt;

use oncegate_guest::guard::Field;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Type {
    Null,
    Bool,
    Integer,
    Number,
    Text(Spelling),
    /// With its currency, if that is always the same.
    Money(Option<String>),
    Date,
    Timestamp,
    Duration,
    List(Box<Type>),
    Map(Box<Type>),
    Object(BTreeMap<String, Type>),
    /// Known only once a call comes.
    Any,
}

/// What a text can be, so that a comparison which can never hold does not load.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Spelling {
    Free,
    Action,
    Currency,
    Domain,
    Address,
}

pub(super) const TEXT: Type = Type::Text(Spelling::Free);
const ACTIONS: [&str; 5] = ["read", "write", "send", "delete", "execute"];

impl Type {
    /// The type of `args`.
    pub(crate) fn of_arguments(fields: &[Field]) -> Self {
        Self::Object(Self::members_of("", fields))
    }

    pub(crate) fn of_amounts() -> Self {
        Self::List(Box::new(Self::Money(None)))
    }

    pub(crate) fn of_destinations() -> Self {
        let members = [("kind", TEXT), ("value", TEXT), ("domain", Self::Text(Spelling::Domain))];
        Self::List(Box::new(Self::Object(members.map(|(name, of)| (name.into(), of)).into())))
    }

    fn members_of(outer: &str, fields: &[Field]) -> BTreeMap<String, Self> {
        let mut members = BTreeMap::new();
        for field in fields {
            let name = field.pointer.strip_prefix(outer).and_then(|rest| rest.strip_prefix('/'));
            if let Some(name) = name.filter(|name| !name.contains('/')) {
                // The choices of an `either` follow it, under the same pointer.
                let name = name.replace("~1", "/").replace("~0", "~");
                members.entry(name).or_insert_with(|| Self::of_field(field, fields));
            }
        }
        members
    }

    fn of_field(field: &Field, fields: &[Field]) -> Self {
        let items =
            || Box::new(Self::members_of(&field.pointer, fields).remove("*").unwrap_or(Self::Any));
        match field.kind.as_str() {
            "money" => Self::Money(field.currency.clone()),
            "currency" => Self::Text(Spelling::Currency),
            "email" => Self::Text(Spelling::Address),
            "token" | "text" | "url" | "path" | "shell" => TEXT,
            "integer" => Self::Integer,
            "number" => Self::Number,
            "boolean" => Self::Bool,
            "date" => Self::Date,
            "timestamp" => Self::Timestamp,
            "list" => Self::List(items()),
            "map" => Self::Map(items()),
            "object" => Self::Object(Self::members_of(&field.pointer, fields)),
            _ => Self::Any,
        }
    }

    fn is_numeric(&self) -> bool {
        matches!(self, Self::Integer | Self::Number)
    }

    /// Whether a value of this type could equal one of `other`.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any | Self::Null, _) | (_, Self::Any | Self::Null) => true,
            (Self::Money(Some(one)), Self::Money(Some(other))) => one == other,
            (Self::Text(_), Self::Text(_)) | (Self::Money(_), Self::Money(_)) => true,
            (Self::List(one), Self::List(other)) | (Self::Map(one), Self::Map(other)) => {
                one.is_like(other)
            }
            (Self::Object(_), Self::Map(_)) | (Self::Map(_), Self::Object(_)) => true,
            _ => self == other || self.is_numeric() && other.is_numeric(),
        }
    }

    /// A type that holds the values of both.
    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (one, other) if one == other => one,
            (one, other) if one.is_numeric() && other.is_numeric() => Self::Number,
            (Self::Text(_), Self::Text(_)) => TEXT,
            (Self::Money(_), Self::Money(_)) => Self::Money(None),
            (Self::List(one), Self::List(other)) => Self::List(Box::new(one.or(*other))),
            _ => Self::Any,
        }
    }
}

impl Spelling {
    /// Says how to write `literal` instead, if no text of this spelling is it.
    pub(super) fn advice_on(self, literal: &str) -> Option<String> {
        let domain = literal.rsplit('@').next().unwrap_or_default();
        let has_odd_domain = domain.contains(|c: char| c.is_ascii_uppercase() || !c.is_ascii());
        match self {
            Self::Action if !ACTIONS.contains(&literal) => {
                Some(format!("the actions are {}", ACTIONS.join(", ")))
            }
            Self::Currency if literal != literal.to_ascii_uppercase() => {
                Some("write a currency in capitals".into())
            }
            Self::Domain if literal.contains(['*', '/', '@']) => {
                Some("write only the domain; `endsWith` matches its end".into())
            }
            Self::Domain | Self::Address if has_odd_domain => {
                Some("write a domain in lower case, and with `xn--` for other scripts".into())
            }
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Bool => "true or false",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Text(_) => "a text",
            Self::Money(None) => "money",
            Self::Money(Some(currency)) => return write!(f, "money in {currency}"),
            Self::Date => "a date",
            Self::Timestamp => "a timestamp",
            Self::Duration => "a duration",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Object(_) => "an object",
            Self::Any => "any value",
        })
    }
}
