//! Typed access to parsed TOML, where each error points at the text at fault.

use std::borrow::Cow;
use std::ops::Range;

use oncegate_guest::money::{Decimals, STEPS_LIMIT};
use oncegate_guest::{Amount, Decimal, Diagnostic, Object, Value, closest};
use toml::Spanned;
use toml::de::DeValue;

use crate::rule::amount_as_written;

pub(super) type Read<T> = Result<T, Diagnostic>;

/// A value, with the key it stands under.
#[derive(Clone)]
pub(super) struct Item<'t> {
    pub(super) key: &'t str,
    pub(super) key_span: Range<usize>,
    pub(super) value: &'t Spanned<DeValue<'t>>,
}

/// A table's entries. Where a key stands twice, as when a named type is extended, the first wins.
pub(super) struct Table<'t> {
    pub(super) owner: Item<'t>,
    pub(super) entries: Vec<Item<'t>>,
}

impl<'t> Item<'t> {
    pub(super) fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(self.value.span())
    }

    pub(super) fn key_error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(self.key_span.clone())
    }

    pub(super) fn expected(&self, what: &str) -> Diagnostic {
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.error(format!("`{}` must be {what}, not {article} {found}", self.key))
    }

    pub(super) fn table(&self) -> Read<Table<'t>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        let entries = table.iter().map(|(key, value)| Item {
            key: key.get_ref(),
            key_span: key.span(),
            value,
        });
        Ok(Table { owner: self.clone(), entries: entries.collect() })
    }

    pub(super) fn str(&self) -> Read<&'t str> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected("a string"))
    }

    /// A name that the host will store.
    pub(super) fn name(&self) -> Read<String> {
        check_name(self.str()?).map_err(|error| error.at(self.value.span()))
    }

    pub(super) fn bool(&self) -> Read<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub(super) fn count(&self) -> Read<u64> {
        self.value.get_ref().as_integer().ok_or_else(|| self.expected("a whole number"))?;
        let count = self.decimal()?.as_str().parse().ok().filter(|count| *count < STEPS_LIMIT);
        count.ok_or_else(|| self.error(format!("`{}` must be from 0 to 2^53 - 1", self.key)))
    }

    pub(super) fn decimal(&self) -> Read<Decimal> {
        let digits = match self.value.get_ref() {
            DeValue::Integer(number) if number.radix() != 10 => {
                let number = i128::from_str_radix(number.as_str(), number.radix());
                number.map_err(|error| self.error(error.to_string()))?.to_string().into()
            }
            DeValue::Integer(number) => Cow::Borrowed(number.as_str().trim_start_matches('+')),
            DeValue::Float(number) => Cow::Borrowed(number.as_str().trim_start_matches('+')),
            DeValue::String(text) => Cow::Borrowed(text.as_ref()),
            _ => return Err(self.expected("a number")),
        };
        digits.parse().map_err(|cause| self.error(format!("`{}` {cause}", self.key)))
    }

    /// The value as it would stand in a call.
    pub(super) fn json(&self) -> Read<Value<'t>> {
        Ok(match self.value.get_ref() {
            DeValue::String(text) => Value::String(Cow::Borrowed(text)),
            DeValue::Integer(_) | DeValue::Float(_) => self.decimal()?.into(),
            DeValue::Boolean(value) => Value::Bool(*value),
            DeValue::Datetime(time) => Value::String(time.to_string().into()),
            DeValue::Array(_) => Value::List(self.list(Item::json)?),
            DeValue::Table(_) => {
                let mut members = Object::default();
                for entry in self.table()?.entries {
                    members.insert(entry.key, entry.json()?);
                }
                Value::Object(members)
            }
        })
    }

    /// Each item of an array. A lone value counts as a list of one.
    pub(super) fn entries(&self) -> Vec<Item<'t>> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| Item { value, ..self.clone() }).collect(),
            None => vec![self.clone()],
        }
    }

    pub(super) fn list<T>(&self, read: impl FnMut(&Item<'t>) -> Read<T>) -> Read<Vec<T>> {
        self.entries().iter().map(read).collect()
    }

    /// One amount for each currency.
    pub(super) fn amounts(
        &self,
        mut read: impl FnMut(&Item<'t>) -> Read<Amount>,
    ) -> Read<Vec<Amount>> {
        let mut units = Vec::new();
        let amounts = self.list(|item| {
            let amount = read(item)?;
            if units.contains(&amount.unit) {
                return Err(item.error(format!("`{}` names {} twice", item.key, amount.unit)));
            }
            units.push(amount.unit.clone());
            Ok(amount)
        })?;
        if amounts.is_empty() { Err(self.error("this list names no amount")) } else { Ok(amounts) }
    }

    pub(super) fn amount(&self, decimals: &Decimals) -> Read<Amount> {
        let text = self.str().map_err(|_| self.expected("an amount such as \"50.00 EUR\""))?;
        decimals.limit(text).map_err(|cause| {
            let error = self.error(format!("`{}` {cause}", self.key));
            match amount_as_written(text) {
                Some(_) => error.help("for another unit or finer steps, give the field `decimals`"),
                None => error,
            }
        })
    }

    pub(super) fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Read<T> {
        let word = self.str()?;
        let found = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| value.clone());
        found.ok_or_else(|| {
            let error = self.error(format!("`{word}` is not a choice for `{}`", self.key));
            suggest(error, word, choices.iter().map(|(name, _)| *name))
        })
    }
}

impl<'t> Table<'t> {
    /// Refuses any other key, so that a typo never drops a limit.
    pub(super) fn only(&self, keys: &[&str], of: &str) -> Read<()> {
        let Some(entry) = self.entries.iter().find(|entry| !keys.contains(&entry.key)) else {
            return Ok(());
        };
        let error = entry.key_error(format!("unknown key `{}` in {of}", entry.key));
        Err(suggest(error, entry.key, keys.iter().copied()))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Item<'t>> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub(super) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Item<'t>) -> Read<T>,
    ) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub(super) fn required(&self, key: &str, example: &str) -> Read<&Item<'t>> {
        self.get(key).ok_or_else(|| {
            let error = self.owner.key_error(format!("`{}` has no `{key}`", self.owner.key));
            error.help(format!("add, for example, `{key} = {example}`"))
        })
    }

    /// The entries of the table under `key`, which may be absent.
    pub(super) fn section(&self, key: &str) -> Read<Vec<Item<'t>>> {
        Ok(self.optional(key, Item::table)?.map(|table| table.entries).unwrap_or_default())
    }
}

pub(super) fn check_name(name: &str) -> Read<String> {
    if (1..=256).contains(&name.len()) && !name.contains(char::is_control) {
        Ok(name.into())
    } else {
        Err(Diagnostic::new("a name has 1 to 256 bytes and no control character"))
    }
}

/// Adds the closest candidate as help, or else all of them if they are few.
pub(super) fn suggest<'c>(
    error: Diagnostic,
    name: &str,
    candidates: impl Iterator<Item = &'c str> + Clone,
) -> Diagnostic {
    if let Some(closest) = closest(name, candidates.clone()) {
        return error.help(format!("the closest name is `{closest}`"));
    }
    let all: Vec<_> = candidates.take(31).map(|name| format!("`{name}`")).collect();
    match all.len() {
        1..=30 => error.help(format!("the choices are {}", all.join(", "))),
        _ => error,
    }
}
