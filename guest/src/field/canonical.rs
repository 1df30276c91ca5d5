//! Walks a call's arguments and rewrites each value to its one spelling.

use super::place::{Currencies, Place};
use super::{Field, Fields, Kind, Notation, lists, paths, spelling};
use crate::{DEPTH_MAX, Decimal, Object, Refusal, Value, closest};

/// A short value such as `1e99` can have a long spelling, and the host reads only so much of an answer.
const GROWTH_BYTES_MAX: usize = 2 << 20;

impl Fields {
    /// Rewrites `arguments` to their canonical form, or refuses with `UNSCHEMED_FIELD` or
    /// `INVALID_ARGUMENTS`.
    pub fn canonicalize(&self, arguments: &mut Object<'_>) -> Result<(), Refusal> {
        Walk::default().object(self, arguments, &Place::Root)
    }
}

impl Field {
    /// The canonical form of one value by itself.
    pub fn canonicalize(&self, name: &str, value: &mut Value<'_>) -> Result<(), Refusal> {
        Walk::default().value(self, value, &Place::Member(&Place::Root, name))
    }

    /// Models in strict mode must send each field, so they send `null` or `""` to leave one out.
    fn stands_for_absence(&self, value: &Value<'_>) -> bool {
        self.optional
            && match value {
                Value::Null => !self.nullable,
                Value::String(text) => text.is_empty() && !self.takes_empty_text(value),
                _ => false,
            }
    }

    fn takes_empty_text(&self, empty: &Value<'_>) -> bool {
        match &self.kind {
            Kind::Text { .. } | Kind::Any => self.one_of.as_deref().is_none_or(|allowed| {
                lists::find(allowed, &lists::Candidate::new(&self.kind, empty)).is_some()
            }),
            Kind::Either(choices) => {
                choices.choice_for(empty).is_some_and(|choice| choice.takes_empty_text(empty))
            }
            _ => false,
        }
    }
}

#[derive(Default)]
struct Walk<'f> {
    currencies: Currencies<'f>,
    /// Inside a secret, even an undeclared key is part of the value.
    secret_depth: usize,
    /// How much longer the values have become.
    growth_bytes: usize,
}

impl<'f> Walk<'f> {
    fn object(
        &mut self,
        fields: &'f Fields,
        members: &mut Object<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        if let Some((name, _)) = members.iter().find(|(name, _)| fields.get(name).is_none()) {
            return Err(self.undeclared(fields, name, place));
        }
        members.sort();
        if fields.iter().any(|(_, field)| field.optional) {
            members.retain(|name, value| {
                !fields.get(name).is_some_and(|f| f.stands_for_absence(value))
            });
        }
        let mark = self.currencies.enter(fields, members);
        // Amounts come last, so that a bad currency is blamed on its own field.
        for currencies_pass in [true, false] {
            for (name, field) in fields.iter() {
                if matches!(field.kind, Kind::Currency) != currencies_pass {
                    continue;
                }
                let place = Place::Member(place, name);
                match members.get_mut(name) {
                    Some(value) => self.value(field, value, &place)?,
                    None if field.optional => {}
                    None => return Err(place.invalid("is missing")),
                }
            }
        }
        self.currencies.leave(mark);
        Ok(())
    }

    fn undeclared(&self, fields: &Fields, name: &str, place: &Place<'_>) -> Refusal {
        if self.secret_depth > 0 {
            return place
                .refuse("UNSCHEMED_FIELD", "has a member that the policy does not declare");
        }
        let hint = closest(name, fields.iter().map(|(name, _)| name));
        let hint = hint.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        Place::Member(place, name)
            .refuse("UNSCHEMED_FIELD", format!("is not a field that the policy declares{hint}"))
    }

    fn value(
        &mut self,
        field: &'f Field,
        value: &mut Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        if *value == Value::Null {
            return if field.nullable { Ok(()) } else { Err(place.invalid("may not be null")) };
        }
        if let (Kind::List { .. } | Kind::Object(_) | Kind::Map { .. }, Value::String(text)) =
            (&field.kind, &*value)
        {
            let inner = oncegate_json::parse_in_order(text, DEPTH_MAX).map(Value::into_owned);
            // The parser's error may quote a key, which in a secret is part of the value.
            *value =
                inner.map_err(|error| match self.secret_depth + usize::from(field.secret) {
                    0 => place.invalid(format!("is a string that does not hold JSON: {error}")),
                    _ => place.invalid("is a string that does not hold JSON"),
                })?;
        }
        self.secret_depth += usize::from(field.secret);
        match (&field.kind, value) {
            (Kind::Object(fields), Value::Object(members)) => {
                self.object(fields, members, place)?
            }
            (Kind::List { items: item_field, .. }, Value::List(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(item_field, item, &Place::Item(place, index))?;
                }
            }
            (Kind::Map { values, .. }, Value::Object(members)) => {
                members.sort();
                for (index, (key, member)) in members.iter_mut().enumerate() {
                    if spelling::token(key) != Ok(key) {
                        return Err(place.invalid("has a key that is empty, or has an invisible character or a space at its edge"));
                    }
                    self.value(values, member, &place.entry(key, index, self.secret_depth > 0))?;
                }
            }
            (Kind::Either(choices), value) => match choices.choice_for(value) {
                Some(choice) => self.value(choice, value, place)?,
                None => return Err(place.invalid(choices.mismatch(value))),
            },
            (_, value) => {
                self.leaf(field, value).map_err(|cause| place.invalid(cause))?;
                // A password in the wrong letter case is a wrong password.
                if self.secret_depth == 0
                    && let Some(listed) = lists::listed_spelling(field, value)
                {
                    *value = listed;
                }
            }
        }
        self.secret_depth -= usize::from(field.secret);
        Ok(())
    }

    fn leaf(&mut self, field: &'f Field, value: &mut Value<'_>) -> Result<(), String> {
        let expected = |what: &str| format!("must be {what}, not {}", value.kind());
        let text = || value.as_str().ok_or_else(|| expected("a string"));
        let string = |text: String| Value::String(text.into());
        let spelt = match &field.kind {
            Kind::Money(money) => {
                let currency = self.currencies.resolve(&money.currency)?;
                let amount = money.amount(value, currency, &field.decimals)?;
                match (amount.steps, money.notation) {
                    (0, _) => return Err("is zero once rounded; it must be above zero".into()),
                    (_, Notation::String) => string(amount.number()),
                    (_, Notation::Number) => Value::Number(amount.number().into()),
                    (steps, Notation::Minor) => Value::Number(steps.to_string().into()),
                }
            }
            Kind::Currency => {
                let code = field.currency(text()?);
                string(code.ok_or("is not an ISO 4217 currency code such as EUR")?.into())
            }
            Kind::Token { .. } => match &*value {
                // Models often send a numeric id unquoted.
                Value::Number(id) if id.bytes().all(|b| b.is_ascii_digit()) => {
                    string(id.to_string())
                }
                _ => string(spelling::token(text()?)?.into()),
            },
            Kind::Text { .. } | Kind::Shell(_) => return text().map(drop),
            Kind::Integer(_) => Some(Decimal::from_value(value)?)
                .filter(Decimal::is_integer)
                .ok_or("must be a whole number")?
                .into(),
            Kind::Number(_) => Decimal::from_value(value)?.into(),
            Kind::Boolean => match &*value {
                Value::Bool(_) => return Ok(()),
                Value::String(text) => Value::Bool(spelling::boolean(text)?),
                _ => return Err(expected("true or false")),
            },
            Kind::Date => string(spelling::date(text()?)?),
            Kind::Timestamp => string(spelling::timestamp(text()?)?),
            Kind::Email { .. } => string(spelling::email(text()?)?),
            Kind::Url { .. } => string(spelling::url(text()?)?.into()),
            Kind::Path { base, under } => string(paths::spell(
                text()?,
                field,
                base.as_deref(),
                under.as_deref().unwrap_or_default(),
            )?),
            Kind::List { .. } => return Err(expected("a list")),
            Kind::Object(_) | Kind::Map { .. } => return Err(expected("an object")),
            Kind::Either(choices) => return Err(choices.mismatch(value)),
            Kind::Any => return self.respell(value, field.ordered),
        };
        self.replace(value, spelt)
    }

    /// Gives each number its one spelling, and sorts each object unless its order is to be kept.
    fn respell(&mut self, value: &mut Value<'_>, ordered: bool) -> Result<(), String> {
        match value {
            Value::Number(_) => {
                let number = Decimal::from_value(value)?;
                self.replace(value, number.into())
            }
            Value::List(items) => items.iter_mut().try_for_each(|item| self.respell(item, ordered)),
            Value::Object(members) => {
                if !ordered {
                    members.sort();
                }
                members.iter_mut().try_for_each(|(_, member)| self.respell(member, ordered))
            }
            _ => Ok(()),
        }
    }

    fn replace<'v>(&mut self, value: &mut Value<'v>, spelt: Value<'v>) -> Result<(), String> {
        let length = |value: &Value<'_>| match value {
            Value::String(text) | Value::Number(text) => text.len(),
            _ => 0,
        };
        self.growth_bytes += length(&spelt).saturating_sub(length(value));
        if self.growth_bytes > GROWTH_BYTES_MAX {
            return Err(
                "makes the arguments too large once their values are written out in full".into()
            );
        }
        *value = spelt;
        Ok(())
    }
}
