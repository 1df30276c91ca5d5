//! Exact amounts of ISO 4217 currencies.

use std::fmt;
use std::str::FromStr;

use rust_decimal::RoundingStrategy;

use crate::{Amount, Decimal};

/// The contract keeps amounts below this, so that any language holds them exactly.
pub const STEPS_LIMIT: u64 = 1 << 53;

/// The trimmed, upper-case ISO 4217 code, if `text` is one.
pub fn currency_code(text: &str) -> Option<&'static str> {
    currency(text).map(|currency| currency.code())
}

fn currency(text: &str) -> Option<iso_currency::Currency> {
    iso_currency::Currency::from_code(&text.trim().to_ascii_uppercase())
}

impl Amount {
    /// `number` of `currency`, rounded half up to the minor unit. The error completes
    /// "`field` ...", and never quotes the number.
    pub fn money(number: &Decimal, currency_code: &str) -> Result<Self, String> {
        let currency = currency(currency_code).ok_or("is not in an ISO 4217 currency")?;
        let scale = currency.exponent().and_then(|digits| u8::try_from(digits).ok());
        let scale = scale.ok_or("is in a currency that has no minor unit")?;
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
        Ok(Self { unit: currency.code().into(), scale, steps: steps.ok_or("is too large")? })
    }

    pub(crate) fn of_minor_units(number: &Decimal, currency_code: &str) -> Result<Self, String> {
        let one = Self::money(&"1".parse()?, currency_code)?;
        let (false, whole, "") = number.parts() else {
            return Err("must be a whole number of the currency's minor unit, above zero".into());
        };
        let steps = whole.parse().ok().filter(|steps| *steps < STEPS_LIMIT);
        Ok(Self { steps: steps.ok_or("is too large")?, ..one })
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

/// Reads a limit such as `50.00 CNY`. It is never rounded: a limit means what it says.
impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().rsplit_once(char::is_whitespace);
        let (number, code) =
            parts.ok_or("is not a number and a currency, such as \"50.00 EUR\"")?;
        let number: Decimal = number.parse()?;
        let amount = Self::money(&number, code)?;
        if number.parts().2.len() > amount.scale.into() {
            return Err(format!("has more decimals than {} has ({})", amount.unit, amount.scale));
        }
        Ok(amount)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.number(), self.unit)
    }
}
