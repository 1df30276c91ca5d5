//! Where a value sits in a call, for messages and for finding a currency field.

use std::fmt;

use super::{Currency, Fields, Kind};
use crate::{Object, Refusal, Value};

#[derive(Clone, Copy)]
pub(super) enum Place<'p> {
    Root,
    Member(&'p Place<'p>, &'p str),
    Item(&'p Place<'p>, usize),
}

impl Place<'_> {
    /// A member of the map that stands here. In a secret, its key is part of the value.
    pub(super) fn entry<'e>(&'e self, key: &'e str, index: usize, is_secret: bool) -> Place<'e> {
        if is_secret { Place::Item(self, index) } else { Place::Member(self, key) }
    }

    /// `predicate` completes a sentence that starts with the field's name.
    pub(super) fn refuse(&self, code: &str, predicate: impl fmt::Display) -> Refusal {
        Refusal::new(code, self.say(predicate)).field(self.to_string())
    }

    pub(super) fn invalid(&self, predicate: impl fmt::Display) -> Refusal {
        self.refuse("INVALID_ARGUMENTS", predicate)
    }

    pub(super) fn not_allowed(&self, predicate: impl fmt::Display) -> Refusal {
        self.refuse("VALUE_NOT_ALLOWED", predicate)
    }

    pub(super) fn say(&self, predicate: impl fmt::Display) -> String {
        format!("`{self}` {predicate}")
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Root => Ok(()),
            Place::Member(Place::Root, name) => write!(f, "{name:.128}"),
            Place::Member(parent, name) => write!(f, "{parent}.{name:.128}"),
            Place::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// The currency fields of the objects around a value, innermost last.
#[derive(Default)]
pub(super) struct Currencies<'f>(Vec<(&'f str, Option<&'f str>)>);

impl<'f> Currencies<'f> {
    /// Brings an object's currency fields into scope, and returns a mark for [`Self::leave`].
    pub(super) fn enter(&mut self, fields: &'f Fields, members: &Object<'_>) -> usize {
        let mark = self.0.len();
        for (name, field) in fields.iter().filter(|(_, field)| matches!(field.kind, Kind::Currency))
        {
            let text = members.get(name).and_then(Value::as_str);
            self.0.push((name, text.and_then(|text| field.currency(text))));
        }
        mark
    }

    pub(super) fn leave(&mut self, mark: usize) {
        self.0.truncate(mark);
    }

    pub(super) fn resolve(&self, currency: &'f Currency) -> Result<&'f str, String> {
        match currency {
            Currency::Fixed(code) => Ok(code),
            Currency::Field(name) => (self.0.iter().rfind(|(candidate, _)| candidate == name))
                .and_then(|(_, code)| *code)
                .ok_or_else(|| format!("needs a currency in `{name}`")),
        }
    }
}

/// The start of a list, short enough for a message.
pub(super) fn some_of<'e>(mut entries: impl Iterator<Item = &'e str>) -> String {
    let shown: Vec<_> = entries.by_ref().take(12).map(|entry| format!("{entry:.60}")).collect();
    match entries.count() {
        0 if shown.is_empty() => "an empty list".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
