//! Exact amounts of ISO 4217 currencies, and of other units.

use std::fmt;

use rust_decimal::RoundingStrategy;
use serde::{Deserialize, Serialize};

use crate::{Amount, Decimal};

/// The contract keeps amounts below this, so that any language holds them exactly.
pub const STEPS_LIMIT: u64 = 1 << 53;
/// The contract allows no finer steps.
pub const DECIMALS_MAX: u8 = 12;

/// How many digits an amount has after its point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Decimals {
    /// As ISO 4217 says.
    #[default]
    Iso,
    /// So many in every unit, which need not be a currency.
    All(u8),
    /// So many in these units, and in any other as ISO 4217 says.
    ByUnit(Vec<(String, u8)>),
}

/// The trimmed, upper-case ISO 4217 code, if `text` is one.
pub fn currency_code(text: &str) -> Option<&'static str> {
    currency(text).map(|currency| currency.code())
}

/// The trimmed, upper-case name of a unit such as `USDC`, if `text` could be one.
pub fn unit_name(text: &str) -> Option<String> {
    let name = text.trim().to_ascii_uppercase();
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    // A budget of calls is written as a bare number.
    (is_plain && name.len() <= 32 && name != "CALLS").then_some(name)
}

fn currency(text: &str) -> Option<iso_currency::Currency> {
    iso_currency::Currency::from_code(&text.trim().to_ascii_uppercase())
}

impl Decimals {
    /// The digits that are set for `unit`, if it is not left to ISO 4217.
    pub fn of(&self, unit: &str) -> Option<u8> {
        match self {
            Self::Iso => None,
            Self::All(digits) => Some(*digits),
            Self::ByUnit(units) => (units.iter())
                .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))
                .map(|(_, digits)| *digits),
        }
    }

    /// Reads a limit such as `50.00 CNY`. It is never rounded: a limit means what it says.
    pub fn limit(&self, text: &str) -> Result<Amount, String> {
        let parts = text.trim().rsplit_once(char::is_whitespace);
        let (number, code) =
            parts.ok_or("is not a number and a currency, such as \"50.00 EUR\"")?;
        let number: Decimal = number.parse()?;
        let amount = self.rounded(&number, code)?;
        if number.parts().2.len() > amount.scale.into() {
            return Err(format!("has more decimals than {} has ({})", amount.unit, amount.scale));
        }
        Ok(amount)
    }

    pub(crate) fn rounded(&self, number: &Decimal, code: &str) -> Result<Amount, String> {
        let (unit, scale) = self.unit_and_scale(code)?;
        let (negative, whole, fraction) = number.parts();
        if negative {
            return Err("is negative; an amount must be above zero".into());
        }
        // Rounding half up looks at one more digit; the rest could exceed the decimal's precision.
        let fraction = fraction.get(..=usize::from(scale)).unwrap_or(fraction);
        let exact = rust_decimal::Decimal::from_str_exact(&[whole, ".", fraction, "0"].concat());
        let steps = exact.ok().and_then(|exact| {
            let strategy = RoundingStrategy::MidpointAwayFromZero;
            let mut rounded = exact.round_dp_with_strategy(scale.into(), strategy);
            rounded.rescale(scale.into());
            u64::try_from(rounded.mantissa()).ok().filter(|steps| *steps < STEPS_LIMIT)
        });
        Ok(Amount { unit, scale, steps: steps.ok_or("is too large")? })
    }

    pub(crate) fn minor_units(&self, number: &Decimal, code: &str) -> Result<Amount, String> {
        let (unit, scale) = self.unit_and_scale(code)?;
        let (false, whole, "") = number.parts() else {
            return Err("must be a whole number of the currency's minor unit, above zero".into());
        };
        let steps = whole.parse().ok().filter(|steps| *steps < STEPS_LIMIT);
        Ok(Amount { unit, scale, steps: steps.ok_or("is too large")? })
    }

    fn unit_and_scale(&self, code: &str) -> Result<(String, u8), &'static str> {
        if let Some(scale) = self.of(code) {
            return Ok((unit_name(code).ok_or("is not in a unit such as EUR or USDC")?, scale));
        }
        let currency = currency(code).ok_or("is not in an ISO 4217 currency")?;
        let scale = currency.exponent().and_then(|digits| u8::try_from(digits).ok());
        Ok((currency.code().into(), scale.ok_or("is in a currency that has no minor unit")?))
    }
}

impl Amount {
    /// The same amount counted in steps with `scale` decimals. `None` if those are coarser than its
    /// own, or too many.
    pub fn steps_at(&self, scale: u8) -> Option<u64> {
        let factor = 10_u64.checked_pow(scale.checked_sub(self.scale)?.into())?;
        self.steps.checked_mul(factor).filter(|steps| *steps < STEPS_LIMIT)
    }

    /// A number of calls.
    pub fn calls(count: u64) -> Self {
        Self { unit: "calls".into(), scale: 0, steps: count }
    }

    /// The number alone, with all of its decimals: `18.00`.
    pub fn number(&self) -> String {
        rust_decimal::Decimal::from_i128_with_scale(self.steps.into(), self.scale.into())
            .to_string()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.number(), self.unit)
    }
}
