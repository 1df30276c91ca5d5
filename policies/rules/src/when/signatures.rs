//! The operators and functions of the subset, with the types that each takes and gives.

use super::tree::{Function, Operator, TimePart};
use super::types::{TEXT, Type};

/// How a function is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// `f(x)`, or an operator.
    Plain,
    /// `x.f()`
    Method,
    Both,
}

const fn arithmetic(operator: Operator) -> Function {
    Function::Arithmetic { operator, is_integer: false }
}

/// By the names that the parser gives them.
pub(super) const FUNCTIONS: [(&str, Form, Function); 40] = [
    ("!_", Form::Plain, Function::Not),
    ("-_", Form::Plain, Function::Negate { is_integer: false }),
    ("_+_", Form::Plain, arithmetic(Operator::Add)),
    ("_-_", Form::Plain, arithmetic(Operator::Subtract)),
    ("_*_", Form::Plain, arithmetic(Operator::Multiply)),
    ("_/_", Form::Plain, arithmetic(Operator::Divide)),
    ("_%_", Form::Plain, arithmetic(Operator::Remainder)),
    ("_==_", Form::Plain, Function::Equal),
    ("_!=_", Form::Plain, Function::NotEqual),
    ("_<_", Form::Plain, Function::Less),
    ("_<=_", Form::Plain, Function::LessOrEqual),
    ("_>_", Form::Plain, Function::Greater),
    ("_>=_", Form::Plain, Function::GreaterOrEqual),
    ("@in", Form::Plain, Function::In),
    ("_[_]", Form::Plain, Function::Index),
    ("size", Form::Both, Function::Size),
    ("contains", Form::Method, Function::Contains),
    ("startsWith", Form::Method, Function::StartsWith),
    ("endsWith", Form::Method, Function::EndsWith),
    ("matches", Form::Both, Function::Matches),
    ("lowerAscii", Form::Method, Function::LowerAscii),
    ("upperAscii", Form::Method, Function::UpperAscii),
    ("trim", Form::Method, Function::Trim),
    ("int", Form::Plain, Function::ToInteger),
    ("double", Form::Plain, Function::ToNumber),
    ("string", Form::Plain, Function::ToText),
    ("money", Form::Plain, Function::ToMoney),
    ("date", Form::Plain, Function::ToDate),
    ("timestamp", Form::Plain, Function::ToTimestamp),
    ("duration", Form::Plain, Function::ToDuration),
    ("getFullYear", Form::Method, Function::Part(TimePart::FullYear)),
    ("getMonth", Form::Method, Function::Part(TimePart::Month)),
    ("getDate", Form::Method, Function::Part(TimePart::Date)),
    ("getDayOfMonth", Form::Method, Function::Part(TimePart::DayOfMonth)),
    ("getDayOfWeek", Form::Method, Function::Part(TimePart::DayOfWeek)),
    ("getDayOfYear", Form::Method, Function::Part(TimePart::DayOfYear)),
    ("getHours", Form::Method, Function::Part(TimePart::Hours)),
    ("getMinutes", Form::Method, Function::Part(TimePart::Minutes)),
    ("getSeconds", Form::Method, Function::Part(TimePart::Seconds)),
    ("getMilliseconds", Form::Method, Function::Part(TimePart::Milliseconds)),
];

/// `function` as it applies to whole numbers, if it is given only those.
pub(super) fn for_types(function: Function, types: &[Type]) -> Function {
    let is_integer = types.iter().all(|of| *of == Type::Integer);
    match function {
        Function::Negate { .. } => Function::Negate { is_integer },
        Function::Arithmetic { operator, .. } => Function::Arithmetic { operator, is_integer },
        other => other,
    }
}

/// `None` if `function` does not take such values.
pub(super) fn result_of(function: Function, types: &[Type]) -> Option<Type> {
    use Function::*;
    use Type::{Any, Bool, Date, Duration, Integer, List, Map, Money, Number, Text, Timestamp};

    Some(match (function, types) {
        (Not, [Bool | Any]) => Bool,
        (Negate { .. }, [of @ (Integer | Number | Any)]) => of.clone(),
        (Arithmetic { operator, .. }, [left, right]) => {
            return of_arithmetic(operator, left, right);
        }
        (Equal | NotEqual, [left, right])
            if left.is_like(right) && !is_typed_beside_any(left, right) =>
        {
            Bool
        }
        (Less | LessOrEqual | Greater | GreaterOrEqual, [left, right])
            if left.is_like(right)
                && is_ordered(left)
                && is_ordered(right)
                && !is_typed_beside_any(left, right) =>
        {
            Bool
        }
        (In, [item, List(items)]) if item.is_like(items) => Bool,
        (In, [Text(_) | Any, Map(_) | Type::Object(_)] | [_, Any]) => Bool,
        (Index, [List(item), Integer | Any] | [Map(item), Text(_) | Any]) => (**item).clone(),
        (Index, [Any, Integer | Text(_) | Any]) => Any,
        (Size, [Text(_) | List(_) | Map(_) | Any]) => Integer,
        (Contains | StartsWith | EndsWith | Matches, [Text(_) | Any, Text(_) | Any]) => Bool,
        (LowerAscii | UpperAscii | Trim, [Text(_) | Any]) => TEXT,
        (ToInteger, [Integer | Number | Text(_) | Timestamp | Any]) => Integer,
        (ToNumber, [Integer | Number | Text(_) | Any]) => Number,
        (ToText, [Bool | Integer | Number | Text(_) | Date | Timestamp | Duration | Any]) => TEXT,
        (ToMoney, [Text(_) | Any]) => Money(None),
        (ToDate, [Text(_) | Date | Timestamp | Any]) => Date,
        (ToTimestamp, [Text(_) | Integer | Timestamp | Any]) => Timestamp,
        (ToDuration, [Text(_) | Duration | Any]) => Duration,
        (Part(_), [Timestamp] | [Timestamp, Text(_)]) => Integer,
        (Part(part), [Date]) if !is_time_of_day(part) => Integer,
        (Part(part), [Duration]) if is_time_of_day(part) => Integer,
        _ => return None,
    })
}

fn of_arithmetic(operator: Operator, left: &Type, right: &Type) -> Option<Type> {
    use Operator::{Add, Divide, Multiply, Remainder, Subtract};
    use Type::{Any, Date, Duration, Integer, List, Money, Number, Text, Timestamp};

    Some(match (operator, left, right) {
        (_, Integer, Integer) => Integer,
        (Remainder, ..) => return None,
        (_, Integer | Number, Integer | Number) => Number,
        (_, Any, _) | (_, _, Any) => Any,
        (Add, Text(_), Text(_)) | (Add, List(_), List(_)) => left.clone().or(right.clone()),
        (Add | Subtract, Money(one), Money(other)) if left.is_like(right) => {
            Money(one.clone().or(other.clone()))
        }
        (Multiply | Divide, money @ Money(_), Integer | Number)
        | (Multiply, Integer | Number, money @ Money(_)) => money.clone(),
        (Add | Subtract, Duration, Duration)
        | (Subtract, Timestamp, Timestamp)
        | (Subtract, Date, Date) => Duration,
        (Add | Subtract, time @ (Timestamp | Date), Duration)
        | (Add, Duration, time @ (Timestamp | Date)) => time.clone(),
        _ => return None,
    })
}

fn is_ordered(of: &Type) -> bool {
    !matches!(of, Type::Null | Type::List(_) | Type::Map(_) | Type::Object(_))
}

/// A field of no one type holds no money, no date and no timestamp, so it would never equal one.
fn is_typed_beside_any(left: &Type, right: &Type) -> bool {
    let is_typed =
        |of: &Type| matches!(of, Type::Money(_) | Type::Date | Type::Timestamp | Type::Duration);
    *left == Type::Any && is_typed(right) || *right == Type::Any && is_typed(left)
}

fn is_time_of_day(part: TimePart) -> bool {
    matches!(part, TimePart::Hours | TimePart::Minutes | TimePart::Seconds | TimePart::Milliseconds)
}
