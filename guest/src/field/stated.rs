//! Limits that a trusted caller states with each call, such as an order's total.
//!
//! What is stated is a literal, never a glob. A call that lacks it, or whose text cannot be read as
//! the field's type, is refused.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::place::Place;
use super::{Currency, Field, Fields, Kind, List, Matcher, host_pattern, paths};
use crate::money::Decimals;
use crate::{Amount, Call, Conditions, Decimal, Refusal, Value};

/// Where a limit or an owner comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stated {
    /// The name of the call's user.
    User,
    /// The attribute of this name.
    Attribute(String),
    /// One of several texts, by the value of an attribute.
    Chosen {
        /// Its name.
        attribute: String,
        /// Each value, with its text.
        values: Vec<(String, String)>,
        /// For any other value. Without it, the call is refused.
        default: Option<String>,
    },
}

/// An option of a field that may be stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are those of the policy reference, by the same names")]
#[non_exhaustive]
pub enum Limit {
    Min,
    Max,
    AskAbove,
    MaxPerCall,
    MaxLength,
    MaxItems,
    OneOf,
    NoneOf,
    AskUnless,
    Domains,
    Hosts,
    Schemes,
    Under,
    AskUnlessUnder,
}

impl Limit {
    /// Each, with its name in the policy reference.
    pub const ALL: [(Self, &str); 14] = [
        (Self::Min, "min"),
        (Self::Max, "max"),
        (Self::AskAbove, "ask_above"),
        (Self::MaxPerCall, "max_per_call"),
        (Self::MaxLength, "max_length"),
        (Self::MaxItems, "max_items"),
        (Self::OneOf, "one_of"),
        (Self::NoneOf, "none_of"),
        (Self::AskUnless, "ask_unless"),
        (Self::Domains, "domains"),
        (Self::Hosts, "hosts"),
        (Self::Schemes, "schemes"),
        (Self::Under, "under"),
        (Self::AskUnlessUnder, "ask_unless_under"),
    ];

    fn name(self) -> &'static str {
        Self::ALL.iter().find(|(limit, _)| *limit == self).map_or("", |(_, name)| name)
    }
}

impl Stated {
    /// Reads its text for `call`. The error is a whole sentence, and never quotes that text.
    pub fn read<T>(
        &self,
        call: &Call,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        let (Self::Attribute(name) | Self::Chosen { attribute: name, .. }) = self else {
            return read(&call.user)
                .map_err(|cause| format!("the user's name cannot be read: {cause}"));
        };
        let mut text =
            call.attribute(name).ok_or_else(|| format!("the call has no attribute `{name}`"))?;
        if let Self::Chosen { values, default, .. } = self {
            let chosen = values.iter().find(|(value, _)| value == text).map(|(_, own)| own);
            let unknown =
                || format!("the policy does not know this value of the attribute `{name}`");
            text = chosen.or(default.as_ref()).ok_or_else(unknown)?;
        }
        read(text).map_err(|cause| format!("the attribute `{name}` cannot be read: {cause}"))
    }

    /// The values of a JSON array, or else the text as one value.
    pub fn values(text: &str) -> Result<Vec<Value<'_>>, String> {
        if !text.trim_start().starts_with('[') {
            return Ok(vec![Value::String(text.into())]);
        }
        match oncegate_json::parse(text, 8) {
            Ok(Value::List(items)) => Ok(items),
            _ => Err("it starts like a JSON array, and is none".into()),
        }
    }
}

impl Fields {
    /// These fields with each stated limit filled in from `call`.
    pub fn with_stated(
        &self,
        call: &Call,
        conditions: &mut Conditions,
    ) -> Result<Cow<'_, Self>, Refusal> {
        if !self.0.iter().any(|(_, field)| field.has_stated()) {
            return Ok(Cow::Borrowed(self));
        }
        let mut filled = self.clone();
        filled.fill(call, &Place::Root, conditions)?;
        Ok(Cow::Owned(filled))
    }

    fn fill(
        &mut self,
        call: &Call,
        place: &Place<'_>,
        conditions: &mut Conditions,
    ) -> Result<(), Refusal> {
        self.0
            .iter_mut()
            .try_for_each(|(name, field)| field.fill(call, &Place::Member(place, name), conditions))
    }
}

impl Field {
    /// Whether it, or any part of it, has a limit that is not filled in.
    pub(super) fn has_stated(&self) -> bool {
        !self.stated.is_empty()
            || match &self.kind {
                Kind::List { items, .. } | Kind::Map { values: items, .. } => items.has_stated(),
                Kind::Shell(shell) => {
                    shell.paths.iter().chain(&shell.written_paths).any(|paths| paths.has_stated())
                }
                Kind::Object(fields) => fields.0.iter().any(|(_, field)| field.has_stated()),
                Kind::Either(choices) => choices.iter().any(Self::has_stated),
                _ => false,
            }
    }

    /// Gives a limit the value that `text` spells.
    pub fn set_limit(&mut self, limit: Limit, text: &str) -> Result<(), String> {
        let own = |cause: &str| format!("it {cause}");
        let number = || text.trim().parse::<Decimal>().map(Some).map_err(|cause| own(&cause));
        let count = || text.trim().parse().map(Some).map_err(|_| own("is not a whole number"));
        let each = |read: fn(&str) -> Result<String, String>| -> Result<Vec<_>, String> {
            Stated::values(text)?.iter().map(|value| read(&value.to_plain_text())).collect()
        };
        let list = |list| -> Result<Vec<_>, String> {
            Stated::values(text)?
                .into_iter()
                .map(|value| Matcher::literal(self, list, value))
                .collect()
        };
        match limit {
            Limit::OneOf => self.one_of = Some(list(List::OneOf)?),
            Limit::NoneOf => self.none_of = list(List::NoneOf)?,
            Limit::AskUnless => self.ask_unless = Some(list(List::AskUnless)?),
            _ => match (limit, &mut self.kind) {
                (Limit::Min, Kind::Integer(range) | Kind::Number(range)) => range.min = number()?,
                (Limit::Max, Kind::Integer(range) | Kind::Number(range)) => range.max = number()?,
                (Limit::AskAbove, Kind::Integer(range) | Kind::Number(range)) => {
                    range.ask_above = number()?
                }
                (Limit::AskAbove, Kind::Money(money)) => {
                    money.ask_above = Some(amounts(text, &money.currency, &self.decimals)?);
                }
                (Limit::MaxPerCall, Kind::Money(money)) => {
                    money.max_per_call = Some(amounts(text, &money.currency, &self.decimals)?);
                }
                (Limit::MaxLength, Kind::Text { max_length }) => *max_length = count()?,
                (Limit::MaxItems, Kind::List { max_items, .. } | Kind::Map { max_items, .. }) => {
                    *max_items = count()?
                }
                (Limit::Domains, Kind::Email { domains: names })
                | (Limit::Hosts, Kind::Url { hosts: names, .. }) => {
                    *names = Some(each(one_host)?);
                }
                (Limit::Schemes, Kind::Url { schemes, .. }) => {
                    *schemes = each(|scheme| Ok(scheme.trim().to_ascii_lowercase()))?;
                }
                (Limit::Under, Kind::Path { under, .. }) => *under = Some(each(folder)?),
                (Limit::AskUnlessUnder, Kind::Path { .. }) => {
                    self.ask_unless_under.get_or_insert_default().extend(each(folder)?);
                }
                _ => return Err(format!("this type has no `{}`", limit.name())),
            },
        }
        Ok(())
    }

    fn fill(
        &mut self,
        call: &Call,
        place: &Place<'_>,
        conditions: &mut Conditions,
    ) -> Result<(), Refusal> {
        for (limit, stated) in std::mem::take(&mut self.stated) {
            let filled = stated.read(call, |text| self.set_limit(limit, text));
            if limit == Limit::AskUnlessUnder {
                // Folders that are not known open nothing, so their paths ask.
                self.ask_unless_under.get_or_insert_default();
            } else if let Err(cause) = filled {
                let refusal = place
                    .not_allowed(format!("has a limit that its caller must state, but {cause}"));
                return Err(conditions.refuse(limit.name(), None, refusal));
            }
        }
        match &mut self.kind {
            Kind::List { items, .. } | Kind::Map { values: items, .. } => {
                items.fill(call, &Place::Item(place, 0), conditions)
            }
            Kind::Shell(shell) => {
                let mut types = shell.paths.iter_mut().chain(&mut shell.written_paths);
                types.try_for_each(|paths| paths.fill(call, place, conditions))
            }
            Kind::Object(fields) => fields.fill(call, place, conditions),
            Kind::Either(choices) => {
                choices.iter_mut().try_for_each(|choice| choice.fill(call, place, conditions))
            }
            _ => Ok(()),
        }
    }
}

/// A field that has one currency also takes a bare number.
fn amounts(text: &str, currency: &Currency, decimals: &Decimals) -> Result<Vec<Amount>, String> {
    let amount = |value: &Value<'_>| {
        let text = value.to_plain_text();
        match currency {
            Currency::Fixed(code) if !text.trim().contains(char::is_whitespace) => {
                decimals.limit(&format!("{text} {code}"))
            }
            _ => decimals.limit(&text),
        }
    };
    Stated::values(text)?
        .iter()
        .map(amount)
        .collect::<Result<_, _>>()
        .map_err(|cause| format!("it {cause}"))
}

fn one_host(text: &str) -> Result<String, String> {
    if text.contains('*') {
        Err("it is a glob, and must be one name".into())
    } else {
        host_pattern(text)
    }
}

fn folder(text: &str) -> Result<String, String> {
    paths::folder(text).map_err(|cause| format!("it {cause}"))
}
