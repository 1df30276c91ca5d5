//! From a call's `typed` to a condition's values.

use std::collections::BTreeMap;
use std::rc::Rc;

use oncegate_guest::{Decimal, Value as Json};

use super::time;
use super::types::Type;
use super::value::{Evaluated, Money, Value};

impl Value {
    /// A part of a call's `typed`. Of an object, only the members that `of` has are read.
    pub(crate) fn from_json(json: &Json<'_>, of: &Type) -> Evaluated {
        Ok(match (json, of) {
            (Json::Null, _) => Self::Null,
            (Json::Bool(value), _) => Self::Bool(*value),
            (Json::Number(_), _) => Self::Number(Decimal::from_value(json)?),
            (Json::String(text), Type::Date) => time::date(text)?,
            (Json::String(text), Type::Timestamp) => time::timestamp(text)?,
            (Json::String(text), _) => Self::text(text),
            (Json::List(items), _) => {
                let of = if let Type::List(item) = of { item } else { &Type::Any };
                Self::List(
                    items.iter().map(|item| Self::from_json(item, of)).collect::<Evaluated<_>>()?,
                )
            }
            (Json::Object(members), Type::Money(_)) => Self::Money(Money {
                amount: members.get("amount").map(Decimal::from_value).transpose()?,
                currency: members.get("currency").and_then(Json::as_str).map(Into::into),
            }),
            (Json::Object(members), _) => {
                let mut map = BTreeMap::new();
                for (key, member) in members.iter() {
                    let of = match of {
                        Type::Object(types) => types.get(key),
                        Type::Map(values) => Some(&**values),
                        _ => Some(&Type::Any),
                    };
                    if let Some(of) = of {
                        map.insert(key.into(), Self::from_json(member, of)?);
                    }
                }
                Self::Map(Rc::new(map))
            }
        })
    }
}
