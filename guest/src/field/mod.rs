//! The built-in field types: how a value is spelled, and the bounds it must keep.
//!
//! [`Fields::canonicalize`] settles spelling and shape. [`Fields::evaluate`] then applies limits.
//! No refusal quotes a value, since a password may have been sent under the wrong name.

mod amounts;
mod bounds;
mod canonical;
mod either;
mod findings;
mod fold;
mod links;
mod lists;
mod matching;
mod needs;
mod paths;
mod payments;
mod place;
pub mod shell;
mod spelling;
mod stated;
mod typed;
mod windows;

use serde::{Deserialize, Serialize};

pub use amounts::MoneyValue;
pub use bounds::Costs;
pub use either::Choices;
pub use lists::{Doubt, List, Matcher, SECRET_FILES, doubt_about_folder, is_secret_file};
pub use matching::{check_pattern, host_pattern};
pub use paths::folder;
pub use payments::Payment;
pub use stated::{Limit, Stated};

use crate::money::{self, Decimals};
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
    /// It may be left out. `null` and `""` then leave it out too, unless it can hold them.
    pub optional: bool,
    /// It may be `null`.
    pub nullable: bool,
    /// Its value is never stored or shown.
    pub secret: bool,
    /// Any other value is refused.
    pub one_of: Option<Vec<Matcher>>,
    /// These values are refused.
    pub none_of: Vec<Matcher>,
    /// For a token or text: `none_of` reads the value as a file's path.
    pub names_file: bool,
    /// Any other value needs a person.
    pub ask_unless: Option<Vec<Matcher>>,
    /// What follows when it is left out, `null` or an empty list.
    pub if_absent: Absence,
    /// For [`Kind::Any`]: objects keep the order that was sent. The policy must ask for that order
    /// with [`Policy::keeps_order`](crate::Policy::keeps_order).
    pub ordered: bool,
    /// For [`Kind::Money`]: the digits after the point.
    pub decimals: Decimals,
    /// For [`Kind::Currency`]: the units that it takes besides those of ISO 4217, in upper case.
    pub other_units: Vec<String>,
    /// For [`Kind::Path`]: a regular expression for the whole canonical path.
    pub path_pattern: Option<String>,
    /// For [`Kind::Path`]: a path outside these folders needs a person.
    pub ask_unless_under: Option<Vec<String>>,
    /// It needs a person unless its task vouches for it as this kind, or it is in `ask_unless`.
    pub vouched_as: Option<String>,
    /// For text: each link in it needs a person unless its task vouches for it as this kind.
    pub links_as: Option<String>,
    /// For [`Kind::List`]: the budgets that count its items.
    pub item_budgets: Vec<String>,
    /// By rule, such as `ask_unless`, why a value needs a person, in the policy's own words.
    pub reasons: Vec<(String, String)>,
    /// The limits that each call's caller states. [`Fields::with_stated`] fills them in.
    pub stated: Vec<(Limit, Stated)>,
}

/// What becomes of a call that gives a field no value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Absence {
    /// The policy does not say, and the call passes.
    #[default]
    Unsaid,
    /// The field's limits have nothing to hold.
    Pass,
    /// It needs a person.
    Ask,
    /// It is refused.
    Refuse,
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
    /// One of several types, chosen by the kind of JSON value that is sent.
    Either(Choices),
    /// A command line, exactly as given.
    Shell(shell::Shell),
    /// An object with any keys, whose values are of one type.
    Map { values: Box<Field>, max_items: Option<u64>, key_pattern: Option<String> },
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
    fn amount(
        &self,
        value: &Value<'_>,
        currency: &str,
        decimals: &Decimals,
    ) -> Result<Amount, String> {
        let number = Decimal::from_value(value)?;
        match self.notation {
            Notation::Minor if shows_fraction(&value.to_plain_text()) => {
                Err("is ambiguous: it has a point, but must be a whole number of the currency's \
                     minor unit, such as 2000 for 20.00"
                    .into())
            }
            Notation::Minor => decimals.minor_units(&number, currency),
            _ => decimals.rounded(&number, currency),
        }
    }
}

/// Whether a valid number is written with digits below one, as `20.00` is and `1.8e3` is not.
fn shows_fraction(number: &str) -> bool {
    let (digits, exponent) = number.trim().split_once(['e', 'E']).unwrap_or((number.trim(), "0"));
    let Some((_, fraction)) = digits.split_once('.') else { return false };
    exponent.parse::<usize>().ok().is_none_or(|exponent| fraction.len() > exponent)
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
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Field)> + Clone {
        self.0.iter().map(|(name, field)| (name.as_str(), field))
    }

    /// Whether `holds` is true of any field, at any depth.
    pub fn any(&self, holds: impl Fn(&Field) -> bool) -> bool {
        self.iter().any(|(_, field)| field.any(&holds))
    }

    /// Calls `visit` for each field at any depth with its JSON Pointer, where `*` is any index or key.
    pub fn walk<'f>(&'f self, visit: &mut impl FnMut(&str, &'f Field)) {
        self.walk_from("", visit);
    }

    fn walk_from<'f>(&'f self, pointer: &str, visit: &mut impl FnMut(&str, &'f Field)) {
        for (name, field) in self.iter() {
            field.walk(&format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), visit);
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
        Self {
            kind,
            optional: false,
            nullable: false,
            secret: false,
            one_of: None,
            none_of: Vec::new(),
            ask_unless: None,
            names_file: false,
            if_absent: Absence::Unsaid,
            ordered: false,
            decimals: Decimals::Iso,
            other_units: Vec::new(),
            path_pattern: None,
            ask_unless_under: None,
            vouched_as: None,
            links_as: None,
            item_budgets: Vec::new(),
            reasons: Vec::new(),
            stated: Vec::new(),
        }
    }

    /// Whether its own type is money.
    pub fn is_money(&self) -> bool {
        matches!(self.kind, Kind::Money(_))
    }

    /// Whether it, or any part of it, is secret.
    pub fn holds_secret(&self) -> bool {
        self.any(|field| field.secret)
    }

    /// Whether `holds` is true of it, or of any part of it.
    pub fn any(&self, holds: impl Fn(&Field) -> bool) -> bool {
        let mut found = false;
        self.walk("", &mut |_, field| found |= holds(field));
        found
    }

    fn walk<'f>(&'f self, pointer: &str, visit: &mut impl FnMut(&str, &'f Field)) {
        visit(pointer, self);
        match &self.kind {
            Kind::List { items, .. } | Kind::Map { values: items, .. } => {
                items.walk(&format!("{pointer}/*"), visit)
            }
            Kind::Object(fields) => fields.walk_from(pointer, visit),
            Kind::Either(choices) => choices.iter().for_each(|choice| choice.walk(pointer, visit)),
            _ => {}
        }
    }

    fn reason_for(&self, rule: &str) -> Option<&str> {
        self.reasons.iter().find(|(own, _)| own == rule).map(|(_, words)| words.as_str())
    }

    /// Each folder that a path's field names.
    fn folders(&self) -> impl Iterator<Item = &String> {
        let (under, base) = match &self.kind {
            Kind::Path { under, base } => (under.as_ref(), base.as_ref()),
            _ => (None, None),
        };
        under.into_iter().chain(&self.ask_unless_under).flatten().chain(base)
    }

    /// Whether it has a folder on a drive, or its caller may state one.
    fn takes_drives(&self) -> bool {
        self.folders().any(|folder| windows::has_drive(folder))
            || self
                .stated
                .iter()
                .any(|(limit, _)| matches!(limit, Limit::Under | Limit::AskUnlessUnder))
    }

    fn takes_drive_of(&self, text: &str) -> bool {
        windows::has_drive(text) && self.takes_drives()
    }

    /// The code that `text` spells, if this currency field takes it.
    fn currency(&self, text: &str) -> Option<&str> {
        let other = self.other_units.iter().find(|unit| unit.eq_ignore_ascii_case(text.trim()));
        other.map(String::as_str).or_else(|| money::currency_code(text))
    }
}
