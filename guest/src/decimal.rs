//! Exact decimal numbers of any length, as text.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Value;

/// Leaves room for any `f64`, and keeps `1e999999` from becoming a megabyte of zeros.
const EXPONENT_MAX: u32 = 400;

/// A number in its one spelling: no exponent, no needless zero, no `-0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decimal(String);

impl Decimal {
    /// Reads a JSON number, or a string that holds one. The error completes "`field` ...", and
    /// never quotes the value.
    pub fn from_value(value: &Value<'_>) -> Result<Self, String> {
        match value {
            Value::Number(text) => Self::from_json_number(text),
            Value::String(text) => text.parse(),
            other => Err(format!("must be a number, not {}", other.kind())),
        }
    }

    /// The digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether there is nothing after the point.
    pub(crate) fn is_integer(&self) -> bool {
        !self.0.contains('.')
    }

    /// Whether it is below zero, the digits before the point, and those after it.
    pub(crate) fn parts(&self) -> (bool, &str, &str) {
        split(&self.0)
    }

    fn from_json_number(text: &str) -> Result<Self, String> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent.parse::<i32>().ok().filter(|e| e.unsigned_abs() <= EXPONENT_MAX);
        let exponent = exponent.ok_or_else(|| format!("has an exponent beyond {EXPONENT_MAX}"))?;
        let (negative, whole, fraction) = split(mantissa);

        let shift = exponent.unsigned_abs() as usize;
        let shifted;
        let (whole, fraction) = match exponent.cmp(&0) {
            Ordering::Equal => (whole, fraction),
            Ordering::Greater => {
                shifted = [whole, fraction, &"0".repeat(shift)].concat();
                shifted.split_at(whole.len() + shift)
            }
            Ordering::Less => {
                shifted = [&"0".repeat(shift), whole, fraction].concat();
                shifted.split_at(whole.len())
            }
        };
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let is_zero = whole.is_empty() && fraction.is_empty();
        let sign = if negative && !is_zero { "-" } else { "" };
        let whole = if whole.is_empty() { "0" } else { whole };
        let point = if fraction.is_empty() { "" } else { "." };
        Ok(Self([sign, whole, point, fraction].concat()))
    }
}

fn split(text: &str) -> (bool, &str, &str) {
    let digits = text.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    (digits.len() < text.len(), whole, fraction)
}

impl std::str::FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match oncegate_json::parse(text, 0) {
            Ok(Value::Number(number)) => Self::from_json_number(&number),
            _ => Err(format!("{}; write a plain number such as 1234.50", why_not_a_number(text))),
        }
    }
}

fn why_not_a_number(text: &str) -> &'static str {
    let stranger = text.chars().find(|c| !matches!(c, '0'..='9' | '.' | '-'));
    match stranger {
        None if text.is_empty() => "is empty",
        None if text.matches('.').count() > 1 => "has more than one point",
        None if text.starts_with('.') || text.ends_with('.') => "lacks a digit beside its point",
        None if text.trim_start_matches('-').starts_with('0') => "has a leading zero",
        Some(',') => "has a comma, which could mean thousands or decimals",
        Some('_') => "has an underscore as a digit separator",
        Some('\'') => "has an apostrophe as a digit separator",
        Some('+') => "has a plus sign",
        Some(c) if c.is_whitespace() => "has a space inside",
        Some(c) if c.is_numeric() => "has full-width or other non-ASCII digits",
        Some(c) if !c.is_alphabetic() => "has a currency sign or another symbol",
        _ => "is not a number",
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let ((negative, a, a_fraction), (other_negative, b, b_fraction)) =
            (self.parts(), other.parts());
        let size = (a.len(), a, a_fraction).cmp(&(b.len(), b, b_fraction));
        other_negative.cmp(&negative).then(if negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Decimal> for Value<'_> {
    fn from(number: Decimal) -> Self {
        Value::Number(Cow::Owned(number.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(text: &str) -> Decimal {
        text.parse().unwrap()
    }

    #[test]
    fn each_number_has_one_spelling() {
        for (text, expected) in [
            ("1.50", "1.5"),
            ("-0.0", "0"),
            ("1e2", "100"),
            ("12.5E-3", "0.0125"),
            ("-0.001e+3", "-1"),
            ("9007199254740993", "9007199254740993"),
        ] {
            assert_eq!(decimal(text).as_str(), expected);
        }
    }

    #[test]
    fn order_is_numeric() {
        let ascending = ["-10", "-9.5", "-9", "-0.1", "0", "0.09", "0.1", "9", "10"].map(decimal);
        assert!(ascending.is_sorted_by(|a, b| a < b));
    }
}
