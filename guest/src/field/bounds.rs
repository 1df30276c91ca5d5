//! Holds canonical arguments against their fields' limits.

use super::matching::{any_matches, host_matches, whole_match};
use super::place::{Currencies, Place};
use super::{Field, Fields, Kind, Matcher, Money, Range, spelling};
use crate::{Amount, Decimal, Object, Refusal, Terms, Value, money};

/// What one money field carries in one currency. The items of a list are added up, so that
/// splitting an amount evades no limit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Payment<'f> {
    /// Where the first part of it sits in the call.
    pub field: String,
    /// The field's options.
    pub options: &'f Money,
    /// The sum.
    pub amount: Amount,
}

impl Fields {
    /// Refuses a value outside its bounds, and makes `terms` ask for one that needs a person.
    /// Returns the call's payments, for [`Payment::evaluate`] and for charging.
    pub fn evaluate(
        &self,
        arguments: &Object<'_>,
        terms: &mut Terms,
    ) -> Result<Vec<Payment<'_>>, Refusal> {
        let (currencies, payments, patterns) = Default::default();
        let mut walk = Walk { terms, currencies, payments, patterns };
        walk.object(self, arguments, &Place::Root)?;
        Ok(walk.payments)
    }
}

impl Payment<'_> {
    /// Holds the sum against `max_per_call` and `ask_above`.
    pub fn evaluate(&self, terms: &mut Terms) -> Result<(), Refusal> {
        let place = Place::Member(&Place::Root, &self.field);
        within_max_per_call(self.options, &self.amount, "adds up to", &place)?;
        if let Some(thresholds) = &self.options.ask_above {
            match self.amount.limit_among(thresholds) {
                Some(limit) if self.amount.steps <= limit.steps => {}
                Some(limit) => terms.ask(place.say(format!("is above {limit}"))),
                None => terms.ask(place.say("is in a currency that has no threshold")),
            }
        }
        Ok(())
    }
}

impl Amount {
    /// The one of `limits` that is in this amount's unit.
    pub fn limit_among<'l>(&self, limits: &'l [Amount]) -> Option<&'l Amount> {
        limits.iter().find(|limit| limit.unit == self.unit)
    }
}

struct Walk<'f, 't> {
    terms: &'t mut Terms,
    currencies: Currencies<'f>,
    payments: Vec<Payment<'f>>,
    /// Compiled once for all the items of a list.
    patterns: Vec<(&'f str, Option<regex_lite::Regex>)>,
}

impl<'f> Walk<'f, '_> {
    fn object(
        &mut self,
        fields: &'f Fields,
        members: &Object<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let mark = self.currencies.enter(fields, members);
        for (name, field) in fields.iter() {
            if let Some(value) = members.get(name) {
                self.value(field, value, &Place::Member(place, name))?;
            }
        }
        self.currencies.leave(mark);
        Ok(())
    }

    fn value(
        &mut self,
        field: &'f Field,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        // TOML cannot list null: `nullable` is how a policy allows it.
        if *value == Value::Null {
            return Ok(());
        }
        self.own_bounds(&field.kind, value, place)?;
        let listed = |matchers: &[Matcher]| any_matches(matchers, &field.kind, value);
        if listed(&field.none_of) {
            return Err(place.not_allowed("is a value that the policy rules out"));
        }
        if let Some(allowed) = field.one_of.as_deref().filter(|allowed| !listed(allowed)) {
            let entries = allowed.iter().map(Matcher::text);
            return Err(place.not_allowed(match field.secret {
                true => "is not one of the allowed values".into(),
                false => format!("must be one of {}", some_of(entries)),
            }));
        }
        if field.ask_unless.as_deref().is_some_and(|known| !listed(known)) {
            self.terms.ask(place.say("is not one of the values that pass without a person"));
        }
        Ok(())
    }

    fn own_bounds(
        &mut self,
        kind: &'f Kind,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let require = |holds: bool, predicate: &dyn Fn() -> String| match holds {
            true => Ok(()),
            false => Err(place.not_allowed(predicate())),
        };
        let names = |names: &[String]| some_of(names.iter().map(String::as_str));
        match (kind, value) {
            (Kind::Money(options), _) => self.money(options, value, place),
            (Kind::Integer(range) | Kind::Number(range), _) => self.number(range, value, place),
            (Kind::Token { pattern: Some(pattern) }, Value::String(text)) => {
                require(self.matches(pattern, text), &|| format!("must match `{pattern:.200}`"))
            }
            (Kind::Text { max_length: Some(max) }, Value::String(text)) => {
                require(text.chars().count() as u64 <= *max, &|| {
                    format!("is longer than {max} characters")
                })
            }
            (Kind::Email { domains: Some(domains) }, Value::String(address)) => {
                let domain = address.rsplit('@').next().unwrap_or_default();
                require(host_matches(domains, domain, None), &|| {
                    format!("must be an address at {}", names(domains))
                })
            }
            (Kind::Url { hosts, schemes }, Value::String(text)) => {
                let url = spelling::url(text).map_err(|cause| place.invalid(cause))?;
                require(schemes.iter().any(|scheme| scheme == url.scheme()), &|| {
                    format!("must use the scheme {}", names(schemes))
                })?;
                let Some(hosts) = hosts else { return Ok(()) };
                let (host, port) =
                    (url.host_str().unwrap_or_default(), url.port_or_known_default());
                require(host_matches(hosts, host, port), &|| {
                    format!("must be a URL on {}", names(hosts))
                })
            }
            (Kind::Path { under: Some(folders), .. }, Value::String(path)) => {
                let is_under = |folder: &String| {
                    let rest = path.strip_prefix(folder.trim_end_matches('/'));
                    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                };
                require(folders.iter().any(is_under), &|| {
                    format!("must be under {}", names(folders))
                })
            }
            (Kind::List { items: field, max_items }, Value::List(items)) => {
                let max = max_items.unwrap_or(u64::MAX);
                require(items.len() as u64 <= max, &|| format!("has more than {max} items"))?;
                let mut items = items.iter().enumerate();
                items.try_for_each(|(i, item)| self.value(field, item, &Place::Item(place, i)))
            }
            (Kind::Object(fields), Value::Object(members)) => self.object(fields, members, place),
            _ => Ok(()),
        }
    }

    fn number(
        &mut self,
        range: &Range,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let number = Decimal::from_value(value).map_err(|cause| place.invalid(cause))?;
        if let Some(min) = range.min.as_ref().filter(|min| number < **min) {
            return Err(place.not_allowed(format!("is below the minimum of {min}")));
        }
        if let Some(max) = range.max.as_ref().filter(|max| number > **max) {
            return Err(place.not_allowed(format!("is above the maximum of {max}")));
        }
        if let Some(threshold) = range.ask_above.as_ref().filter(|limit| number > **limit) {
            self.terms.ask(place.say(format!("is above {threshold}")));
        }
        Ok(())
    }

    fn money(
        &mut self,
        options: &'f Money,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let amount = self
            .currencies
            .resolve(&options.currency)
            .and_then(|currency| options.amount(value, currency))
            .map_err(|cause| place.invalid(cause))?;
        within_max_per_call(options, &amount, "is", place)?;
        let same = |other: &&mut Payment<'f>| {
            std::ptr::eq(other.options, options) && other.amount.unit == amount.unit
        };
        match self.payments.iter_mut().find(same) {
            None => self.payments.push(Payment { field: place.to_string(), options, amount }),
            Some(payment) if payment.amount.steps + amount.steps < money::STEPS_LIMIT => {
                payment.amount.steps += amount.steps;
            }
            Some(_) => return Err(place.invalid("makes the call's total too large")),
        }
        Ok(())
    }

    fn matches(&mut self, pattern: &'f str, text: &str) -> bool {
        if !self.patterns.iter().any(|(known, _)| *known == pattern) {
            self.patterns.push((pattern, whole_match(pattern).ok()));
        }
        let compiled = self.patterns.iter().find(|(known, _)| *known == pattern);
        compiled.and_then(|(_, regex)| regex.as_ref()).is_some_and(|regex| regex.is_match(text))
    }
}

fn within_max_per_call(
    options: &Money,
    amount: &Amount,
    verb: &str,
    place: &Place<'_>,
) -> Result<(), Refusal> {
    let Some(limits) = &options.max_per_call else { return Ok(()) };
    match amount.limit_among(limits) {
        Some(limit) if amount.steps <= limit.steps => Ok(()),
        Some(limit) => Err(place
            .refuse("OVER_PER_CALL", format!("{verb} more than {limit}, the limit for one call"))),
        None => {
            let units = some_of(limits.iter().map(|limit| limit.unit.as_str()));
            Err(place.not_allowed(format!("must be in a currency that has a limit: {units}")))
        }
    }
}

/// The start of a list, short enough for a message.
fn some_of<'e>(mut entries: impl Iterator<Item = &'e str>) -> String {
    let shown: Vec<_> = entries.by_ref().take(12).map(|entry| format!("{entry:.60}")).collect();
    match entries.count() {
        0 if shown.is_empty() => "an empty list".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
