//! Holds canonical arguments against their fields' limits.

use super::lists::{self, Candidate, Matcher};
use super::matching::{has_domain, has_host_and_port, names_host, whole_match};
use super::payments::{Payment, within_max_per_call};
use super::place::{Currencies, Place, some_of};
use super::shell::{Objection, Shell};
use super::{Absence, Field, Fields, Kind, Money, Range, links, needs, paths, spelling, windows};
use crate::{Conditions, Decimal, Need, Object, Refusal, Value, money};

/// More than a call may have needs, so that one with too many asks.
const LINKS_MAX: usize = 2048;
const OTHER_PORT: &str = "; for another port, `hosts` needs `HOST:PORT`, or `HOST:*` for all";
const OTHER_CASE: &str = ", in that letter case";

/// What a call's fields may be charged for.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Costs<'f> {
    /// For [`Payment::evaluate`] and for charging.
    pub payments: Vec<Payment<'f>>,
    /// Each budget that counts a list's items, with how many there are.
    pub items: Vec<(&'f str, u64)>,
    /// How many of its values are of a field that can be vouched for.
    pub destinations: usize,
}

impl Fields {
    /// Refuses a value outside its bounds, and adds to `conditions` each that needs a person or must
    /// be vouched for. Stated limits must have been filled in with [`Fields::with_stated`].
    pub fn evaluate(
        &self,
        arguments: &Object<'_>,
        conditions: &mut Conditions,
    ) -> Result<Costs<'_>, Refusal> {
        let mut walk = Walk::new(conditions);
        walk.object(self, arguments, &Place::Root)?;
        Ok(walk.costs)
    }
}

impl Field {
    /// Refuses one canonical value by itself, or else says why it needs a person, if it does.
    pub fn judge(&self, name: &str, value: &Value<'_>) -> Result<Option<String>, Refusal> {
        let mut conditions = Conditions::default();
        Walk::new(&mut conditions).value(self, value, &Place::Member(&Place::Root, name))?;
        Ok(conditions.values().first().map(|ask| ask.message.clone()))
    }
}

struct Walk<'f, 't> {
    conditions: &'t mut Conditions,
    currencies: Currencies<'f>,
    costs: Costs<'f>,
    /// Compiled once for all the items of a list.
    patterns: Vec<(&'f str, Option<regex_lite::Regex>)>,
    /// Inside a secret, naming an entry would give the value away.
    secret_depth: usize,
    /// Where the command line that is being judged starts.
    cwd: Option<String>,
}

impl<'f, 't> Walk<'f, 't> {
    fn new(conditions: &'t mut Conditions) -> Self {
        Self {
            conditions,
            currencies: Currencies::default(),
            costs: Costs::default(),
            patterns: Vec::new(),
            secret_depth: 0,
            cwd: None,
        }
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
            if let Kind::Shell(Shell { cwd_field: Some(cwd), .. }) = &field.kind {
                self.cwd = members.get(cwd).and_then(Value::as_str).map(Into::into);
            }
            match members.get(name) {
                Some(value) => self.value(field, value, &place)?,
                None => self.absent(field, &place)?,
            }
            self.cwd = None;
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
        if !field.stated.is_empty() {
            return Err(place.not_allowed("has a limit that its caller must state"));
        }
        match value {
            // TOML cannot list null: `nullable` is how a policy allows it.
            Value::Null => return self.absent(field, place),
            Value::List(items) if items.is_empty() => self.absent(field, place)?,
            Value::String(text) if text.trim().is_empty() => self.absent(field, place)?,
            Value::Object(members) if members.iter().next().is_none() => {
                self.absent(field, place)?
            }
            _ => {}
        }
        self.secret_depth += usize::from(field.secret);
        self.own_bounds(field, value, place)?;
        self.lists(field, value, place)?;
        if let (Some(kind), Value::String(text)) = (&field.links_as, value) {
            self.links(kind, text, place);
        }
        self.secret_depth -= usize::from(field.secret);
        Ok(())
    }

    fn absent(&mut self, field: &Field, place: &Place<'_>) -> Result<(), Refusal> {
        match field.if_absent {
            Absence::Unsaid | Absence::Pass => {}
            Absence::Ask => self
                .conditions
                .ask_unless(field, place, "if_absent", false, || "has no value".into()),
            Absence::Refuse => {
                self.conditions.require(place, "if_absent", false, || "must have a value".into())?
            }
        }
        Ok(())
    }

    fn lists(
        &mut self,
        field: &Field,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let candidate = Candidate::new(&field.kind, value);
        let is_secret = self.secret_depth > 0;
        // No list can tell which file such a name stands for.
        let gets_past = |list: &[Matcher]| {
            matches!((&field.kind, value), (Kind::Path { .. }, Value::String(path))
                if paths::has_short_name(field, path) && lists::stops_some(list))
        };
        for (rule, list) in [("none_of", Some(&field.none_of)), ("one_of", field.one_of.as_ref())] {
            if list.is_some_and(|list| gets_past(list)) {
                return self.conditions.require(place, rule, false, || windows::SHORT_NAME.into());
            }
        }
        if let Some(entry) = lists::stopping_entry(field, &candidate) {
            let entry = (!is_secret).then(|| format!("{:.200}", entry.text()));
            let with = entry.as_ref().map(|entry| format!(" with `{entry}`")).unwrap_or_default();
            let refusal = place.not_allowed(format!("is a value that the policy rules out{with}"));
            return Err(self.conditions.refuse("none_of", entry.as_deref(), refusal));
        } else if !field.none_of.is_empty() {
            self.conditions.pass(place, "none_of");
        }
        if let Some(allowed) = &field.one_of {
            let is_listed = lists::find(allowed, &candidate).is_some();
            self.conditions.require(place, "one_of", is_listed, || {
                if is_secret {
                    return "is not one of the allowed values".into();
                }
                let mut entries = Vec::from_iter(allowed.iter().map(|entry| entry.text()));
                entries.dedup();
                let is_near = lists::differs_in_case(allowed, &field.kind, value);
                let hint = if is_near { OTHER_CASE } else { "" };
                format!("must be one of {}{hint}", some_of(entries.into_iter()))
            })?;
        }
        let is_listed = field
            .ask_unless
            .as_ref()
            .map(|list| lists::find(list, &candidate).is_some() && !gets_past(list));
        self.costs.destinations += usize::from(field.vouched_as.is_some());
        match (is_listed, &field.vouched_as) {
            (Some(false) | None, Some(kind)) => {
                let need =
                    needs::of_value(&field.kind, &value.to_plain_text(), kind, place.to_string());
                self.need("ask_unless_vouched", need);
            }
            (Some(is_listed), _) => {
                self.conditions.ask_unless(field, place, "ask_unless", is_listed, || {
                    "is not one of the values that pass without a person".into()
                })
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn links(&mut self, kind: &str, text: &str, place: &Place<'_>) {
        let distinct = std::collections::BTreeSet::from_iter(links::links(text));
        if distinct.is_empty() {
            self.conditions.pass(place, "links");
        }
        for link in distinct.into_iter().take(LINKS_MAX) {
            self.need("links", needs::of_link(link, kind, place.to_string()));
        }
    }

    fn need(&mut self, rule: &str, need: Need) {
        let need = Need { vouched_by_approval: self.secret_depth == 0, ..need };
        self.conditions.need(rule, need);
    }

    fn own_bounds(
        &mut self,
        field: &'f Field,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let names = |names: &[String]| some_of(names.iter().map(String::as_str));
        match (&field.kind, value) {
            (Kind::Money(options), _) => self.money(field, options, value, place),
            (Kind::Integer(range) | Kind::Number(range), _) => {
                self.number(field, range, value, place)
            }
            (Kind::Token { pattern: Some(pattern) }, Value::String(text)) => {
                self.pattern(pattern, text, place)
            }
            (Kind::Text { max_length: Some(max) }, Value::String(text)) => {
                let fits = text.chars().count() as u64 <= *max;
                self.conditions.require(place, "max_length", fits, || {
                    format!("is longer than {max} characters")
                })
            }
            (Kind::Email { domains: Some(domains) }, Value::String(address)) => {
                let is_listed = has_domain(domains, address.rsplit('@').next().unwrap_or_default());
                self.conditions.require(place, "domains", is_listed, || {
                    format!("must be an address at {}", names(domains))
                })
            }
            (Kind::Url { hosts, schemes }, Value::String(text)) => {
                let url = spelling::url(text).map_err(|cause| place.invalid(cause))?;
                let is_listed = schemes.iter().any(|scheme| scheme == url.scheme());
                self.conditions.require(place, "schemes", is_listed, || {
                    format!("must use the scheme {}", names(schemes))
                })?;
                let Some(hosts) = hosts else { return Ok(()) };
                self.conditions.require(place, "hosts", has_host_and_port(hosts, &url), || {
                    let is_known = names_host(hosts, url.host_str().unwrap_or_default());
                    let hint = if is_known { OTHER_PORT } else { "" };
                    format!("must be a URL on {}{hint}", names(hosts))
                })
            }
            (Kind::Path { under, .. }, Value::String(path)) => {
                if let Some(folders) = under {
                    let is_inside = folders.iter().any(|folder| paths::is_under(path, folder));
                    self.conditions.require(place, "under", is_inside, || {
                        format!("must be under {}", names(folders))
                    })?;
                }
                if let Some(folders) = &field.ask_unless_under {
                    let is_inside = folders.iter().any(|folder| paths::is_under(path, folder));
                    self.conditions.ask_unless(field, place, "ask_unless_under", is_inside, || {
                        format!("is outside {}", names(folders))
                    });
                }
                field
                    .path_pattern
                    .as_ref()
                    .map_or(Ok(()), |pattern| self.pattern(pattern, path, place))
            }
            (Kind::List { items: item_field, max_items }, Value::List(items)) => {
                self.max_items(*max_items, items.len(), place)?;
                self.count_items(field, items.len() as u64);
                let mut items = items.iter().enumerate();
                items.try_for_each(|(i, item)| self.value(item_field, item, &Place::Item(place, i)))
            }
            (Kind::Map { values, max_items, key_pattern }, Value::Object(members)) => {
                self.max_items(*max_items, members.iter().count(), place)?;
                for (index, (key, member)) in members.iter().enumerate() {
                    let place = place.entry(key, index, self.secret_depth > 0);
                    if let Some(pattern) = key_pattern {
                        let is_match = self.matches(pattern, key);
                        self.conditions.require(&place, "key_pattern", is_match, || {
                            format!("must have a name that matches `{pattern:.200}`")
                        })?;
                    }
                    // A key carries a link as well as its value does.
                    if let Some(kind) = &values.links_as {
                        self.links(kind, key, &place);
                    }
                    self.value(values, member, &place)?;
                }
                Ok(())
            }
            (Kind::Shell(shell), Value::String(line)) => self.shell(field, shell, line, place),
            (Kind::Object(fields), Value::Object(members)) => self.object(fields, members, place),
            (Kind::Either(choices), _) => match choices.choice_for(value) {
                Some(choice) => {
                    // A lone value counts as a list of one would.
                    for other in choices.iter().filter(|other| !std::ptr::eq(*other, choice)) {
                        self.count_items(other, 1);
                    }
                    self.value(choice, value, place)
                }
                None => Err(place.invalid(choices.mismatch(value))),
            },
            _ => Ok(()),
        }
    }

    fn shell(
        &mut self,
        field: &Field,
        shell: &Shell,
        line: &str,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let is_secret = self.secret_depth > 0;
        let asks = match shell.asks(line, self.cwd.as_deref(), field.reason_for("ask_unless")) {
            Ok(asks) => asks,
            Err(_) if is_secret => {
                let refusal = place.not_allowed("is ruled out by the policy");
                return Err(self.conditions.refuse("none_of", None, refusal));
            }
            Err(Objection::Command(entry)) => {
                let fault = format!("has a command that the policy rules out with `{entry:.200}`");
                let refusal = place.not_allowed(fault);
                return Err(self.conditions.refuse("none_of", Some(entry), refusal));
            }
            Err(Objection::Path(refusal)) => {
                let fault = format!("names a path that is refused: {}", refusal.message);
                return Err(self.conditions.refuse("paths", None, place.not_allowed(fault)));
            }
        };
        if asks.is_empty() {
            self.conditions.pass(place, "ask_unless");
        }
        for ask in asks {
            let ask = if is_secret { "does not pass without a person" } else { &ask };
            self.conditions.ask("ask_unless", place.to_string(), place.say(ask));
        }
        Ok(())
    }

    fn max_items(
        &mut self,
        max: Option<u64>,
        count: usize,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let Some(max) = max else { return Ok(()) };
        self.conditions.require(place, "max_items", count as u64 <= max, || {
            format!("has more than {max} items")
        })
    }

    fn count_items(&mut self, list: &'f Field, count: u64) {
        for budget in list.item_budgets.iter().filter(|_| count > 0) {
            match self.costs.items.iter_mut().find(|(name, _)| name == budget) {
                Some((_, sum)) => *sum += count,
                None => self.costs.items.push((budget, count)),
            }
        }
    }

    fn number(
        &mut self,
        field: &Field,
        range: &Range,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let number = Decimal::from_value(value).map_err(|cause| place.invalid(cause))?;
        if let Some(min) = &range.min {
            self.conditions.require(place, "min", number >= *min, || {
                format!("is below the minimum of {min}")
            })?;
        }
        if let Some(max) = &range.max {
            self.conditions.require(place, "max", number <= *max, || {
                format!("is above the maximum of {max}")
            })?;
        }
        if let Some(threshold) = &range.ask_above {
            self.conditions.ask_unless(field, place, "ask_above", number <= *threshold, || {
                format!("is above {threshold}")
            });
        }
        Ok(())
    }

    fn money(
        &mut self,
        field: &'f Field,
        options: &'f Money,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Refusal> {
        let amount = self
            .currencies
            .resolve(&options.currency)
            .and_then(|currency| options.amount(value, currency, &field.decimals))
            .map_err(|cause| place.invalid(cause))?;
        within_max_per_call(options, &amount, "is", place, self.conditions)?;
        let same = |other: &&mut Payment<'f>| {
            std::ptr::eq(other.options, options) && other.amount.unit == amount.unit
        };
        match self.costs.payments.iter_mut().find(same) {
            None => self.costs.payments.push(Payment {
                field: place.to_string(),
                options,
                amount,
                declared: field,
            }),
            Some(payment) if payment.amount.steps + amount.steps < money::STEPS_LIMIT => {
                payment.amount.steps += amount.steps;
            }
            Some(_) => return Err(place.invalid("makes the call's total too large")),
        }
        Ok(())
    }

    fn pattern(&mut self, pattern: &'f str, text: &str, place: &Place<'_>) -> Result<(), Refusal> {
        let is_match = self.matches(pattern, text);
        self.conditions
            .require(place, "pattern", is_match, || format!("must match `{pattern:.200}`"))
    }

    fn matches(&mut self, pattern: &'f str, text: &str) -> bool {
        if !self.patterns.iter().any(|(known, _)| *known == pattern) {
            self.patterns.push((pattern, whole_match(pattern).ok()));
        }
        let compiled = self.patterns.iter().find(|(known, _)| *known == pattern);
        compiled.and_then(|(_, regex)| regex.as_ref()).is_some_and(|regex| regex.is_match(text))
    }
}
