//! A condition's values, and how two of them compare. No error quotes a call's value.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use oncegate_guest::Decimal;
use serde::{Deserialize, Serialize};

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
            (Self::Null, _) | (_, Self::Null) => false,
            // A form turns `true` into a text, so a value of another type may still mean the same to the tool.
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
