//! The built-in field types: how a value is spelled, and the bounds it must keep.
//!
//! [`Fields::canonicalize`] settles spelling and shape. [`Fields::evaluate`] then applies limits.
//! No message quotes a value, since a password may have been sent under the wrong name.

mod bounds;
mod canonical;
mod matching;
mod place;
mod spelling;

use serde::{Deserialize, Serialize};

pub use bounds::Payment;
pub use matching::{Matcher, check_pattern, host_pattern};

use crate::{Amount, Decimal, Value};

/// The declared members of an object. Any other member is refused.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fields(Vec<(String, Field)>);

/// One argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// Its type, with that type's own options.
    pub kind: Kind,
    /// It may be left out.
    pub optional: bool,
    /// It may be `null`.
    pub nullable: bool,
    /// Its value is never stored or shown.
    pub secret: bool,
    /// Any other value is refused.
    pub one_of: Option<Vec<Matcher>>,
    /// These values are refused.
    pub none_of: Vec<Matcher>,
    /// Any other value needs a person.
    pub ask_unless: Option<Vec<Matcher>>,
}

/// A field's type.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the options are those of the policy reference, by the same names")]
#[non_exhaustive]
pub enum Kind {
    /// An amount above zero, rounded half up to its currency's minor unit.
    Money(Box<Money>),
    /// An ISO 4217 code.
    Currency,
    /// A trimmed identifier with no control or invisible characters.
    Token { pattern: Option<String> },
    /// Text, exactly as given.
    Text { max_length: Option<u64> },
    /// A whole number of any size.
    Integer(Range),
    /// An exact decimal number.
    Number(Range),
    /// `true` or `false`.
    Boolean,
    /// A calendar date.
    Date,
    /// An instant, written in UTC.
    Timestamp,
    /// One email address.
    Email { domains: Option<Vec<String>> },
    /// An absolute URL.
    Url { hosts: Option<Vec<String>>, schemes: Vec<String> },
    /// An absolute path with its dot segments resolved.
    Path { under: Option<Vec<String>>, base: Option<String> },
    /// A list of values of one type.
    List { items: Box<Field>, max_items: Option<u64> },
    /// An object with declared members.
    Object(Fields),
    /// Any JSON, with sorted keys and exact numbers. It makes its tool wide.
    Any,
}

/// The options of a money field.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Money {
    /// Where the currency comes from.
    pub currency: Currency,
    /// How the amount is written.
    pub notation: Notation,
    /// The most that one call may carry in this field, for each currency.
    pub max_per_call: Option<Vec<Amount>>,
    /// Above this, or in another currency, a person is needed.
    pub ask_above: Option<Vec<Amount>>,
    /// The budgets that the amount is charged to.
    pub budgets: Vec<String>,
}

/// How a money field is written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Notation {
    /// `"18.00"`
    String,
    /// `18.00`
    Number,
    /// `1800`, a whole number of the currency's minor unit.
    Minor,
}

impl Money {
    fn amount(&self, value: &Value<'_>, currency: &str) -> Result<Amount, String> {
        let number = Decimal::from_value(value)?;
        match self.notation {
            Notation::Minor => Amount::of_minor_units(&number, currency),
            _ => Amount::money(&number, currency),
        }
    }
}

/// Where a money field's currency comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Currency {
    /// Always this code.
    Fixed(String),
    /// The nearest field of this name, in the same object or one around it.
    Field(String),
}

/// Inclusive bounds of a number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Range {
    /// Anything less is refused.
    pub min: Option<Decimal>,
    /// Anything more is refused.
    pub max: Option<Decimal>,
    /// Anything more needs a person.
    pub ask_above: Option<Decimal>,
}

impl Fields {
    /// The field `name`.
    pub fn get(&self, name: &str) -> Option<&Field> {
        let index = self.0.binary_search_by(|(key, _)| key.as_str().cmp(name)).ok()?;
        self.0.get(index).map(|(_, field)| field)
    }

    /// Each field with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.0.iter().map(|(name, field)| (name.as_str(), field))
    }

    /// Calls `visit` for each field at any depth with its JSON Pointer, where `*` is a list index.
    pub fn walk<'f>(&'f self, visit: &mut impl FnMut(&str, &'f Field)) {
        self.walk_from("", visit);
    }

    fn walk_from<'f>(&'f self, pointer: &str, visit: &mut impl FnMut(&str, &'f Field)) {
        for (name, mut field) in self.iter() {
            let mut pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
            visit(&pointer, field);
            while let Kind::List { items, .. } = &field.kind {
                field = items;
                pointer.push_str("/*");
                visit(&pointer, field);
            }
            if let Kind::Object(fields) = &field.kind {
                fields.walk_from(&pointer, visit);
            }
        }
    }
}

impl<S: Into<String>> FromIterator<(S, Field)> for Fields {
    fn from_iter<I: IntoIterator<Item = (S, Field)>>(fields: I) -> Self {
        let mut fields: Vec<_> = fields.into_iter().map(|(name, f)| (name.into(), f)).collect();
        fields.sort_unstable_by(|(a, _): &(String, Field), (b, _)| a.cmp(b));
        Self(fields)
    }
}

impl Field {
    /// A required field with no lists of values.
    pub fn new(kind: Kind) -> Self {
        let (optional, nullable, secret) = (false, false, false);
        Self { kind, optional, nullable, secret, one_of: None, none_of: vec![], ask_unless: None }
    }

    /// Whether it, or any part of it, is secret.
    pub fn holds_secret(&self) -> bool {
        self.secret
            || match &self.kind {
                Kind::List { items, .. } => items.holds_secret(),
                Kind::Object(fields) => fields.iter().any(|(_, field)| field.holds_secret()),
                _ => false,
            }
    }
}
