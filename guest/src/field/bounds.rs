//! Holds canonical arguments against their fields' limits.

use super::lists::{self, Candidate};
use super::matching::{host_matches, whole_match};
use super::payments::{Payment, within_max_per_call};
use super::place::{Currencies, Place, some_of};
use super::{Absence, Field, Fields, Kind, Matcher, Money, Range, paths, spelling};
use crate::{Decimal, Object, Refusal, Risk, Terms, Value, money};

impl Fields {
    /// Refuses a value outside its bounds, and makes `terms` ask for one that needs a person.
    /// Returns the call's payments, for [`Payment::evaluate`] and for charging.
    pub fn evaluate(
        &self,
        arguments: &Object<'_>,
        terms: &mut Terms,
    ) -> Result<Vec<Payment<'_>>, Refusal> {
        let mut walk = Walk::new(terms);
        walk.object(self, arguments, &Place::Root)?;
        Ok(walk.payments)
    }
}

/// Whether one canonical value by itself is within its field's bounds.
pub(super) fn evaluate_alone(field: &Field, name: &str, value: &Value<'_>) -> Result<(), Refusal> {
    Walk::new(&mut Terms::new(Risk::Low, "")).value(
        field,
        value,
        &Place::Member(&Place::Root, name),
    )
}

struct Walk<'f, 't> {
    terms: &'t mut Terms,
    currencies: Currencies<'f>,
    payments: Vec<Payment<'f>>,
    /// Compiled once for all the items of a list.
    patterns: Vec<(&'f str, Option<regex_lite::Regex>)>,
    /// Inside a secret, naming an entry would give the value away.
    secret_depth: usize,
}

impl<'f, 't> Walk<'f, 't> {
    fn new(terms: &'t mut Terms) -> Self {
        let (currencies, payments, patterns, secret_depth) = Default::default();
        Self { terms, currencies, payments, patterns, secret_depth }
    }

    fn object(
        &mut self,
        fields: &'f Fields,
        members: &Object<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let mark = self.currencies.enter(fields, members);
        for (name, field) in fields.iter() {
            let place = Place::Member(place, name);
            match members.get(name) {
                Some(value) => self.value(field, value, &place)?,
                None => self.absent(field, &place)?,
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
        match value {
            // TOML cannot list null: `nullable` is how a policy allows it.
            Value::Null => return self.absent(field, place),
            Value::List(items) if items.is_empty() => self.absent(field, place)?,
            _ => {}
        }
        self.secret_depth += usize::from(field.secret);
        self.own_bounds(field, value, place)?;
        self.lists(field, value, place)?;
        self.secret_depth -= usize::from(field.secret);
        Ok(())
    }

    fn absent(&mut self, field: &Field, place: &Place<'_>) -> Result<(), Refusal> {
        match field.if_absent {
            Absence::Pass => {}
            Absence::Ask => self.terms.ask(place.say("has no value")),
            Absence::Refuse => return Err(place.not_allowed("must have a value")),
        }
        Ok(())
    }

    fn lists(
        &mut self,
        field: &Field,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        if field.none_of.is_empty() && field.one_of.is_none() && field.ask_unless.is_none() {
            return Ok(());
        }
        let candidate = Candidate::new(&field.kind, value);
        let is_unlisted = |list: &&[Matcher]| lists::find(list, &candidate).is_none();
        if let Some(entry) = lists::find(&field.none_of, &candidate) {
            return Err(place.not_allowed(match self.secret_depth {
                0 => format!("is a value that the policy rules out with `{:.200}`", entry.text()),
                _ => "is a value that the policy rules out".into(),
            }));
        }
        if let Some(allowed) = field.one_of.as_deref().filter(is_unlisted) {
            return Err(place.not_allowed(match self.secret_depth {
                0 => format!("must be one of {}", some_of(allowed.iter().map(Matcher::text))),
                _ => "is not one of the allowed values".into(),
            }));
        }
        if field.ask_unless.as_deref().filter(is_unlisted).is_some() {
            self.terms.ask(place.say("is not one of the values that pass without a person"));
        }
        Ok(())
    }

    fn own_bounds(
        &mut self,
        field: &'f Field,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let require = |holds: bool, predicate: &dyn Fn() -> String| match holds {
            true => Ok(()),
            false => Err(place.not_allowed(predicate())),
        };
        let names = |names: &[String]| some_of(names.iter().map(String::as_str));
        match (&field.kind, value) {
            (Kind::Money(options), _) => self.money(field, options, value, place),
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
            (Kind::Path { under, .. }, Value::String(path)) => {
                if let Some(folders) = under {
                    require(folders.iter().any(|folder| paths::is_under(path, folder)), &|| {
                        format!("must be under {}", names(folders))
                    })?;
                }
                let Some(pattern) = &field.path_pattern else { return Ok(()) };
                require(self.matches(pattern, path), &|| format!("must match `{pattern:.200}`"))
            }
            (Kind::List { items: field, max_items }, Value::List(items)) => {
                let max = max_items.unwrap_or(u64::MAX);
                require(items.len() as u64 <= max, &|| format!("has more than {max} items"))?;
                let mut items = items.iter().enumerate();
                items.try_for_each(|(i, item)| self.value(field, item, &Place::Item(place, i)))
            }
            (Kind::Object(fields), Value::Object(members)) => self.object(fields, members, place),
            (Kind::Either(choices), _) => match choices.choice_for(value) {
                Some(choice) => self.value(choice, value, place),
                None => Err(place.invalid(choices.mismatch(value))),
            },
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
        field: &Field,
        options: &'f Money,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let amount = self
            .currencies
            .resolve(&options.currency)
            .and_then(|currency| options.amount(value, currency, &field.decimals))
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
