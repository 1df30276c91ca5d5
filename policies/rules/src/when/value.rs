//! A condition's values, and how two of them compare. No error quotes a call's value.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use oncegate_guest::{Decimal, Value as Json};
use serde::{Deserialize, Serialize};

use super::time;
use super::types::Type;

/// The error completes "the rule cannot be evaluated, since ...".
pub(super) type Evaluated<T = Value> = Result<T, String>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Number(Decimal),
    Text(Rc<str>),
    Money(Money),
    /// Nanoseconds from 1970 to its midnight in UTC.
    Date(i128),
    /// Nanoseconds from 1970.
    Timestamp(i128),
    /// Nanoseconds.
    Duration(i128),
    List(Rc<[Value]>),
    Map(Rc<BTreeMap<String, Value>>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Money {
    /// An absent amount is above any.
    pub(crate) amount: Option<Decimal>,
    /// It may be unknown where the amount is absent.
    pub(crate) currency: Option<String>,
}

impl Value {
    /// A part of a call's `typed`. Of an object, only the members that `of` has are read.
    pub(crate) fn from_json(json: &Json<'_>, of: &Type) -> Evaluated {
        Ok(match (json, of) {
            (Json::Null, _) => Self::Null,
            (Json::Bool(value), _) => Self::Bool(*value),
            (Json::Number(_), _) => Self::Number(Decimal::from_value(json)?),
            (Json::String(text), Type::Date) => time::date(text)?,
            (Json::String(text), Type::Timestamp) => time::timestamp(text)?,
            (Json::String(text), _) => Self::text(text),
            (Json::List(items), _) => {
                let of = if let Type::List(item) = of { item } else { &Type::Any };
                Self::List(
                    items.iter().map(|item| Self::from_json(item, of)).collect::<Evaluated<_>>()?,
                )
            }
            (Json::Object(members), Type::Money(_)) => Self::Money(Money {
                amount: members.get("amount").map(Decimal::from_value).transpose()?,
                currency: members.get("currency").and_then(Json::as_str).map(Into::into),
            }),
            (Json::Object(members), _) => {
                let mut map = BTreeMap::new();
                for (key, member) in members.iter() {
                    let of = match of {
                        Type::Object(types) => types.get(key),
                        Type::Map(values) => Some(&**values),
                        _ => Some(&Type::Any),
                    };
                    if let Some(of) = of {
                        map.insert(key.into(), Self::from_json(member, of)?);
                    }
                }
                Self::Map(Rc::new(map))
            }
        })
    }

    pub(crate) fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn integer(number: impl std::fmt::Display) -> Evaluated {
        number.to_string().parse().map(Self::Number)
    }

    pub(super) fn as_bool(&self) -> Evaluated<bool> {
        match self {
            Self::Bool(value) => Ok(*value),
            _ => Err("a value is neither true nor false".into()),
        }
    }

    pub(super) fn as_text(&self) -> Evaluated<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err("a value is not a text".into()),
        }
    }

    pub(super) fn member(&self, name: &str) -> Evaluated {
        let found = match (self, name) {
            (Self::Map(members), _) => members.get(name).cloned(),
            (Self::Money(money), "amount") => money.amount.clone().map(Self::Number),
            (Self::Money(money), "currency") => money.currency.as_deref().map(Self::text),
            _ => None,
        };
        found.ok_or_else(|| format!("`{name:.64}` is absent; `has(...)` tests for that"))
    }

    pub(super) fn equals(&self, other: &Self) -> Evaluated<bool> {
        Ok(match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(one), Self::List(other)) => {
                one.len() == other.len() && all_equal(one.iter().zip(other.iter()))?
            }
            (Self::Map(one), Self::Map(other)) => {
                one.keys().eq(other.keys()) && all_equal(one.values().zip(other.values()))?
            }
            _ if std::mem::discriminant(self) != std::mem::discriminant(other) => false,
            _ => self.compare(other)?.is_eq(),
        })
    }

    pub(super) fn compare(&self, other: &Self) -> Evaluated<Ordering> {
        match (self, other) {
            (Self::Bool(one), Self::Bool(other)) => Ok(one.cmp(other)),
            (Self::Number(one), Self::Number(other)) => Ok(one.cmp(other)),
            (Self::Text(one), Self::Text(other)) => Ok(one.cmp(other)),
            (Self::Money(one), Self::Money(other)) => one.compare(other),
            (Self::Date(one), Self::Date(other))
            | (Self::Timestamp(one), Self::Timestamp(other))
            | (Self::Duration(one), Self::Duration(other)) => Ok(one.cmp(other)),
            _ => Err("it compares a null, or values of different types".into()),
        }
    }
}

fn all_equal<'v>(pairs: impl Iterator<Item = (&'v Value, &'v Value)>) -> Evaluated<bool> {
    for (one, other) in pairs {
        if !one.equals(other)? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Money {
    fn compare(&self, other: &Self) -> Evaluated<Ordering> {
        match (&self.amount, &other.amount) {
            (Some(one), Some(two)) => self.require_same_currency(other).map(|()| one.cmp(two)),
            (None, Some(_)) => Ok(Ordering::Greater),
            (Some(_), None) => Ok(Ordering::Less),
            (None, None) => Err("it compares two absent amounts".into()),
        }
    }

    pub(super) fn require_same_currency(&self, other: &Self) -> Evaluated<()> {
        if self.currency == other.currency {
            return Ok(());
        }
        let [one, other] =
            [self, other].map(|money| money.currency.as_deref().unwrap_or("an unknown currency"));
        Err(format!("it holds {one} against {other}"))
    }
}
