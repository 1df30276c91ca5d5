//! What each operator and function gives for its values.

use oncegate_guest::Decimal;
use regex_lite::Regex;

use super::tree::{Function, Operator};
use super::value::{Evaluated, Money, Value};
use super::{arithmetic, time};
use crate::rule::amount_as_written;

/// `zone` is the policy's, for a time that names none.
pub(super) fn apply(function: Function, values: &[Value], zone: &str) -> Evaluated {
    match (function, values) {
        (Function::Not, [value]) => Ok(Value::Bool(!value.as_bool()?)),
        (Function::Negate { is_integer }, [value]) => {
            arithmetic::apply(Operator::Subtract, is_integer, &Value::integer(0)?, value)
        }
        (Function::Arithmetic { operator, is_integer }, [left, right]) => {
            arithmetic::apply(operator, is_integer, left, right)
        }
        (Function::Index, [Value::List(items), Value::Number(index)]) => {
            let item = index.as_str().parse().ok().and_then(|index: usize| items.get(index));
            item.cloned().ok_or_else(|| "a list has no such item".into())
        }
        // The key may come from the call, and so is not quoted.
        (Function::Index, [map, Value::Text(key)]) => {
            map.member(key).map_err(|_| "a map has no such key".into())
        }
        (Function::Size, [Value::Text(text)]) => Value::integer(text.chars().count()),
        (Function::Size, [Value::List(items)]) => Value::integer(items.len()),
        (Function::Size, [Value::Map(members)]) => Value::integer(members.len()),
        (Function::LowerAscii, [text]) => Ok(Value::text(&text.as_text()?.to_ascii_lowercase())),
        (Function::UpperAscii, [text]) => Ok(Value::text(&text.as_text()?.to_ascii_uppercase())),
        (Function::Trim, [text]) => Ok(Value::text(text.as_text()?.trim())),
        (Function::Part(part), [time]) => time::part(part, time, zone),
        (Function::Part(part), [time, zone]) => time::part(part, time, zone.as_text()?),
        (Function::ToDate, [Value::Timestamp(instant)]) => time::date_in(*instant, zone),
        (_, [value]) => convert(function, value),
        (_, [left, right]) => test(function, left, right).map(Value::Bool),
        _ => Err(MISFIT.into()),
    }
}

const MISFIT: &str = "a function is given a null, or a value of another type";

pub(super) fn pattern(text: &str) -> Evaluated<Regex> {
    Regex::new(text).map_err(|error| format!("a pattern is no regular expression: {error}"))
}

fn test(function: Function, left: &Value, right: &Value) -> Evaluated<bool> {
    Ok(match (function, right) {
        (Function::Equal, _) => left.equals(right)?,
        (Function::NotEqual, _) => !left.equals(right)?,
        (Function::Less, _) => left.compare(right)?.is_lt(),
        (Function::LessOrEqual, _) => left.compare(right)?.is_le(),
        (Function::Greater, _) => left.compare(right)?.is_gt(),
        (Function::GreaterOrEqual, _) => left.compare(right)?.is_ge(),
        (Function::In, Value::Map(members)) => members.contains_key(left.as_text()?),
        (Function::In, Value::List(items)) => {
            let results = Vec::from_iter(items.iter().map(|item| left.equals(item)));
            results.contains(&Ok(true))
                || results.into_iter().find(Result::is_err).unwrap_or(Ok(false))?
        }
        (Function::Contains, Value::Text(part)) => left.as_text()?.contains(&**part),
        (Function::StartsWith, Value::Text(start)) => left.as_text()?.starts_with(&**start),
        (Function::EndsWith, Value::Text(end)) => left.as_text()?.ends_with(&**end),
        (Function::Matches, Value::Text(text)) => pattern(text)?.is_match(left.as_text()?),
        _ => return Err(MISFIT.into()),
    })
}

fn convert(function: Function, value: &Value) -> Evaluated {
    match (function, value) {
        (Function::ToInteger, Value::Number(number)) => {
            Value::integer(arithmetic::truncated(number)?)
        }
        (Function::ToInteger, Value::Text(text)) => {
            Value::integer(text.parse::<i64>().map_err(|_| "a text is no whole number")?)
        }
        (Function::ToInteger, Value::Timestamp(instant)) => {
            Value::integer(instant.div_euclid(time::SECOND))
        }
        (Function::ToNumber, Value::Text(text)) => {
            Ok(Value::Number(text.parse().map_err(|_| "a text is no number")?))
        }
        (Function::ToText, Value::Number(number)) => Ok(Value::text(number.as_str())),
        (Function::ToText, Value::Bool(value)) => Ok(Value::text(&value.to_string())),
        (Function::ToText, Value::Timestamp(instant)) => {
            Ok(Value::text(&time::instant(*instant)?.to_string()))
        }
        (Function::ToText, Value::Date(midnight)) => {
            Ok(Value::text(&format!("{:.10}", time::instant(*midnight)?.to_string())))
        }
        (Function::ToText, Value::Duration(span)) => {
            Ok(Value::text(&format!("{}s", format!("{span}e-9").parse::<Decimal>()?)))
        }
        (Function::ToMoney, Value::Text(text)) => {
            let amount = amount_as_written(text).ok_or("money is not like \"1000.00 EUR\"")?;
            Ok(Value::Money(Money {
                amount: Some(amount.number().parse()?),
                currency: Some(amount.unit),
            }))
        }
        (Function::ToDate, Value::Text(text)) => time::date(text),
        (Function::ToTimestamp, Value::Text(text)) => time::timestamp(text),
        (Function::ToTimestamp, Value::Number(seconds)) => {
            time::timestamp_of(i128::from(arithmetic::truncated(seconds)?) * time::SECOND)
        }
        (Function::ToDuration, Value::Text(text)) => time::duration(text),
        (Function::ToNumber, Value::Number(_))
        | (Function::ToText, Value::Text(_))
        | (Function::ToDate, Value::Date(_))
        | (Function::ToTimestamp, Value::Timestamp(_))
        | (Function::ToDuration, Value::Duration(_)) => Ok(value.clone()),
        _ => Err(MISFIT.into()),
    }
}
