//! Arithmetic that is exact, or else an error. Nothing is rounded but a division of whole numbers.

use oncegate_guest::Decimal;

use super::time;
use super::tree::Operator::{self, Add, Divide, Multiply, Remainder, Subtract};
use super::value::{Evaluated, Money, Value};

/// A number as its digits, and how many of those are after the point.
#[derive(Clone, Copy)]
struct Scaled {
    digits: i128,
    scale: u32,
}

pub(super) fn apply(
    operator: Operator,
    is_integer: bool,
    left: &Value,
    right: &Value,
) -> Evaluated {
    let sign = if operator == Subtract { -1 } else { 1 };
    match (operator, left, right) {
        (_, Value::Number(left), Value::Number(right)) if is_integer => {
            whole(operator, left, right)
        }
        (_, Value::Number(left), Value::Number(right)) => {
            exact(operator, left, right).map(Value::Number)
        }
        (Add, Value::Text(left), Value::Text(right)) => Ok(Value::text(&[&**left, right].concat())),
        (Add, Value::List(left), Value::List(right)) => {
            Ok(Value::List([&**left, right].concat().into()))
        }
        (Add | Subtract, Value::Money(left), Value::Money(right)) => {
            left.require_same_currency(right)?;
            of_money(operator, left, right.amount.as_ref())
        }
        (Multiply | Divide, Value::Money(money), Value::Number(factor))
        | (Multiply, Value::Number(factor), Value::Money(money)) => {
            of_money(operator, money, Some(factor))
        }
        (Add | Subtract, Value::Duration(left), Value::Duration(right)) => {
            time::duration_of(left + sign * right)
        }
        (Subtract, Value::Timestamp(left), Value::Timestamp(right))
        | (Subtract, Value::Date(left), Value::Date(right)) => time::duration_of(left - right),
        (Add | Subtract, Value::Timestamp(start), Value::Duration(span))
        | (Add, Value::Duration(span), Value::Timestamp(start)) => {
            time::timestamp_of(start + sign * span)
        }
        (Add | Subtract, Value::Date(start), Value::Duration(span))
        | (Add, Value::Duration(span), Value::Date(start)) => time::date_of(start + sign * span),
        _ => Err("it calculates with a null, or with values of different types".into()),
    }
}

/// Towards zero, as CEL's `int` does.
pub(super) fn truncated(number: &Decimal) -> Evaluated<i64> {
    let whole = number.as_str().split('.').next().unwrap_or_default();
    whole.parse().map_err(|_| "a whole number is beyond 64 bits".into())
}

fn whole(operator: Operator, left: &Decimal, right: &Decimal) -> Evaluated {
    let left = truncated(left)?;
    let right = truncated(right)?;
    let result = match operator {
        Add => left.checked_add(right),
        Subtract => left.checked_sub(right),
        Multiply => left.checked_mul(right),
        Divide => left.checked_div(right),
        Remainder => left.checked_rem(right),
    };
    Value::integer(result.ok_or("it divides by zero, or a result is beyond 64 bits")?)
}

fn of_money(operator: Operator, money: &Money, operand: Option<&Decimal>) -> Evaluated {
    let (left, right) =
        money.amount.as_ref().zip(operand).ok_or("it calculates with an absent amount")?;
    Ok(Value::Money(Money {
        amount: Some(exact(operator, left, right)?),
        currency: money.currency.clone(),
    }))
}

fn exact(operator: Operator, left: &Decimal, right: &Decimal) -> Evaluated<Decimal> {
    let result = Scaled::of(left)
        .zip(Scaled::of(right))
        .and_then(|(left, right)| left.apply(operator, right));
    let Scaled { digits, scale } =
        result.ok_or("it divides by zero, or a result does not fit in 38 exact digits")?;
    format!("{digits}e-{scale}").parse()
}

impl Scaled {
    fn of(number: &Decimal) -> Option<Self> {
        let (whole, fraction) = number.as_str().split_once('.').unwrap_or((number.as_str(), ""));
        Some(Self {
            digits: [whole, fraction].concat().parse().ok()?,
            scale: fraction.len().try_into().ok()?,
        })
    }

    fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        if operator == Multiply {
            return Some(Self {
                digits: self.digits.checked_mul(other.digits)?,
                scale: self.scale + other.scale,
            });
        }
        let scale = self.scale.max(other.scale);
        let left = self.digits.checked_mul(10_i128.checked_pow(scale - self.scale)?)?;
        let right = other.digits.checked_mul(10_i128.checked_pow(scale - other.scale)?)?;
        match operator {
            Add => Some(Self { digits: left.checked_add(right)?, scale }),
            Subtract => Some(Self { digits: left.checked_sub(right)?, scale }),
            Divide => Self::quotient(left, right),
            Multiply | Remainder => None,
        }
    }

    fn quotient(mut dividend: i128, divisor: i128) -> Option<Self> {
        let mut scale = 0;
        while dividend.checked_rem(divisor)? != 0 {
            dividend = dividend.checked_mul(10)?;
            scale += 1;
        }
        Some(Self { digits: dividend / divisor, scale })
    }
}
