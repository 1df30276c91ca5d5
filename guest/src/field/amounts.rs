//! Each money value of a call, for showing it and for comparing it with an approved call's.

use super::place::{Currencies, Place};
use super::{Field, Fields, Kind};
use crate::{Amount, Object, Sum, Value};

/// One place in a call where money stands, or could have stood.
#[derive(Debug)]
#[non_exhaustive]
pub struct MoneyValue {
    /// Such as `items[0].price`.
    pub field: String,
    /// `None` if the call gives none.
    pub amount: Option<Amount>,
    /// The same for all the items of a list.
    declared_at: String,
    unit: String,
    /// It is in a list or beside another choice, and so is only a part of its field.
    is_part: bool,
}

impl Fields {
    /// The money in canonical arguments.
    pub fn money_values(&self, arguments: &Object<'_>) -> Vec<MoneyValue> {
        let mut search = Search::default();
        search.object(self, arguments, &Place::Root, "");
        search.found
    }

    /// That money added up by field and unit, for [`Conditions::sums`](crate::Conditions::sums).
    ///
    /// Parts that have no amount are counted in a sum of their own. Otherwise one such part in an approved
    /// call, or an empty list, would lift the limit on all the others.
    pub fn sums(&self, arguments: &Object<'_>) -> Vec<Sum> {
        let mut sums: Vec<Sum> = Vec::new();
        for MoneyValue { declared_at, unit, amount, is_part, .. } in self.money_values(arguments) {
            let (field, amount) = match amount {
                None if is_part => {
                    let one = Amount { unit: "absent".into(), scale: 0, steps: 1 };
                    (format!("{declared_at}?"), Some(one))
                }
                _ => (declared_at, amount),
            };
            let same = sums.iter_mut().find(|sum| sum.field == field && sum.unit == unit);
            match (same.and_then(|sum| sum.amount.as_mut()), amount) {
                (Some(total), Some(more)) => total.steps = total.steps.saturating_add(more.steps),
                (_, amount) => sums.push(Sum { field, unit, amount }),
            }
        }
        sums
    }
}

#[derive(Default)]
struct Search<'f> {
    currencies: Currencies<'f>,
    found: Vec<MoneyValue>,
    is_in_part: bool,
}

impl<'f> Search<'f> {
    fn object(
        &mut self,
        fields: &'f Fields,
        members: &Object<'_>,
        place: &Place<'_>,
        declared_at: &str,
    ) {
        let mark = self.currencies.enter(fields, members);
        for (number, (name, field)) in fields.iter().enumerate() {
            if field.any(Field::is_money) {
                let declared_at = format!("{declared_at}/{number}");
                self.value(field, members.get(name), &Place::Member(place, name), &declared_at);
            }
        }
        self.currencies.leave(mark);
    }

    fn part(
        &mut self,
        field: &'f Field,
        value: Option<&Value<'_>>,
        place: &Place<'_>,
        declared_at: &str,
    ) {
        let outer = std::mem::replace(&mut self.is_in_part, true);
        self.value(field, value, place, declared_at);
        self.is_in_part = outer;
    }

    fn value(
        &mut self,
        field: &'f Field,
        value: Option<&Value<'_>>,
        place: &Place<'_>,
        declared_at: &str,
    ) {
        match (&field.kind, value) {
            (Kind::Money(options), _) => {
                let unit = self.currencies.resolve(&options.currency).unwrap_or_default();
                self.found.push(MoneyValue {
                    field: place.to_string(),
                    amount: value
                        .and_then(|value| options.amount(value, unit, &field.decimals).ok()),
                    declared_at: declared_at.into(),
                    unit: unit.into(),
                    is_part: self.is_in_part,
                });
            }
            (Kind::List { items, .. }, Some(Value::List(values))) if !values.is_empty() => {
                for (index, value) in values.iter().enumerate() {
                    self.part(items, Some(value), &Place::Item(place, index), declared_at);
                }
            }
            (Kind::Map { values, .. }, Some(Value::Object(members)))
                if members.iter().next().is_some() =>
            {
                for (key, value) in members.iter() {
                    self.part(values, Some(value), &Place::Member(place, key), declared_at);
                }
            }
            (Kind::List { items, .. } | Kind::Map { values: items, .. }, _) => {
                self.part(items, None, place, declared_at)
            }
            (Kind::Object(fields), Some(Value::Object(members))) => {
                self.object(fields, members, place, declared_at)
            }
            (Kind::Object(fields), _) => {
                self.object(fields, &Object::default(), place, declared_at)
            }
            (Kind::Either(choices), _) => {
                let chosen = value.and_then(|value| choices.choice_for(value));
                for (number, choice) in choices.iter().enumerate() {
                    let declared_at = format!("{declared_at}/{number}");
                    match chosen {
                        None => self.value(choice, None, place, &declared_at),
                        Some(chosen) if std::ptr::eq(chosen, choice) => {
                            self.value(choice, value, place, &declared_at)
                        }
                        Some(chosen) if chosen.any(Field::is_money) => {}
                        // Such as the word "all" in place of an amount.
                        Some(_) => self.part(choice, None, place, &declared_at),
                    }
                }
            }
            _ => {}
        }
    }
}
