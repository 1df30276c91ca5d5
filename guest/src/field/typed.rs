//! A tool's fields and a call's values as guards see them, whichever layer those belong to.

use super::place::Currencies;
use super::{Currency, Field, Fields, Kind, links, spelling};
use crate::{Amount, Object, Value};

impl Fields {
    /// For the extra `fields`. The host keeps a layer from changing the `detail` of a field that another's
    /// rule reads, since `5000` is another amount in minor units.
    pub(crate) fn described(&self) -> Value<'_> {
        let mut described = Vec::new();
        self.walk(&mut |pointer, field| {
            let mut members = Object::default();
            members.insert("pointer", text(pointer));
            members.insert("kind", text(field.kind.name()));
            let may_be_absent = if field.optional || field.nullable { "optional" } else { "" };
            let detail = match &field.kind {
                Kind::Money(money) => {
                    if let Currency::Fixed(code) = &money.currency {
                        members.insert("currency", text(code));
                    }
                    format!(
                        "{may_be_absent} {:?} {:?} {:?}",
                        money.currency, money.notation, field.decimals
                    )
                }
                _ => format!("{may_be_absent} {}", field.vouched_as.as_deref().unwrap_or_default()),
            };
            members.insert("detail", text(&detail));
            members.insert("is_destination", Value::Bool(field.may_hold_destination()));
            described.push(Value::Object(members));
        });
        Value::List(described)
    }

    /// A guard's `typed` for canonical `arguments`, with what `reads` names.
    pub(crate) fn typed(&self, arguments: &Object<'_>, reads: &[Value<'_>]) -> String {
        let is_read = |part: &str| reads.iter().any(|read| read.as_str() == Some(part));
        let mut walk =
            Walk { destinations: is_read("destinations").then(Vec::new), ..Walk::default() };
        let mut args = walk.object(self, arguments);
        args.retain(|name, _| match name.contains(['~', '/']) {
            true => is_read(&format!("/{}", name.replace('~', "~0").replace('/', "~1"))),
            false => reads
                .iter()
                .any(|read| read.as_str().and_then(|read| read.strip_prefix('/')) == Some(name)),
        });
        let mut typed = Object::default();
        typed.insert("args", Value::Object(args));
        if is_read("amounts") {
            let amounts = walk.sums.iter().map(|sum| money(sum.amount.as_ref(), &sum.unit));
            typed.insert("amounts", Value::List(amounts.collect()));
        }
        if let Some(destinations) = walk.destinations {
            typed.insert("destinations", Value::List(destinations));
        }
        Value::Object(typed).to_text()
    }
}

impl Field {
    fn may_hold_destination(&self) -> bool {
        matches!(self.kind, Kind::Email { .. } | Kind::Url { .. })
            || self.vouched_as.is_some()
            || self.may_hold_links()
    }

    fn may_hold_links(&self) -> bool {
        matches!(self.kind, Kind::Text { .. } | Kind::Shell(_) | Kind::Any)
            || self.links_as.is_some()
    }
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Self::Money(_) => "money",
            Self::Currency => "currency",
            Self::Token { .. } => "token",
            Self::Text { .. } => "text",
            Self::Integer(_) => "integer",
            Self::Number(_) => "number",
            Self::Boolean => "boolean",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Email { .. } => "email",
            Self::Url { .. } => "url",
            Self::Path { .. } => "path",
            Self::List { .. } => "list",
            Self::Map { .. } => "map",
            Self::Object(_) => "object",
            Self::Any => "any",
            Self::Either(_) => "either",
            Self::Shell(_) => "shell",
        }
    }
}

#[derive(Default)]
struct Walk<'f> {
    currencies: Currencies<'f>,
    sums: Vec<FieldSum<'f>>,
    /// Only if a guard reads them, since finding links is slow.
    destinations: Option<Vec<Value<'static>>>,
}

struct FieldSum<'f> {
    field: &'f Field,
    unit: String,
    /// `None` once any of its amounts is absent.
    amount: Option<Amount>,
}

impl<'f> Walk<'f> {
    fn object<'a>(&mut self, fields: &'f Fields, members: &'a Object<'a>) -> Object<'a> {
        let mark = self.currencies.enter(fields, members);
        let mut typed = Object::default();
        for (name, value) in members.iter() {
            if let Some(field) = fields.get(name) {
                typed.insert(name, self.value(field, value));
            }
        }
        for (_, field) in fields.iter().filter(|(name, _)| members.get(name).is_none()) {
            self.absent(field);
        }
        self.currencies.leave(mark);
        typed
    }

    fn value<'a>(&mut self, field: &'f Field, value: &'a Value<'a>) -> Value<'a> {
        match (&field.kind, value) {
            (_, Value::Null) => self.absent(field),
            (Kind::Money(options), _) => {
                let unit =
                    self.currencies.resolve(&options.currency).unwrap_or_default().to_owned();
                let amount = options.amount(value, &unit, &field.decimals).ok();
                let typed = money(amount.as_ref(), &unit);
                self.add(FieldSum { field, unit, amount });
                return typed;
            }
            (Kind::Object(fields), Value::Object(members)) => {
                return Value::Object(self.object(fields, members));
            }
            (Kind::List { items, .. }, Value::List(values)) => {
                return Value::List(values.iter().map(|value| self.value(items, value)).collect());
            }
            (Kind::Map { values, .. }, Value::Object(members)) => {
                let mut typed = Object::default();
                for (key, value) in members.iter() {
                    self.links_in(key);
                    typed.insert(key, self.value(values, value));
                }
                return Value::Object(typed);
            }
            (Kind::Either(choices), _) if let Some(choice) = choices.choice_for(value) => {
                // Such as the word "all" in place of an amount.
                if !choice.any(Field::is_money) {
                    self.absent(field);
                }
                return self.value(choice, value);
            }
            _ => self.note_destinations(field, value),
        }
        match value {
            Value::String(text) => Value::String((**text).into()),
            other => other.clone(),
        }
    }

    fn absent(&mut self, field: &'f Field) {
        field.walk("", &mut |_, part| {
            if let Kind::Money(options) = &part.kind {
                let unit =
                    self.currencies.resolve(&options.currency).unwrap_or_default().to_owned();
                self.add(FieldSum { field: part, unit, amount: None });
            }
        });
    }

    fn add(&mut self, more: FieldSum<'f>) {
        let is_same =
            |sum: &&mut FieldSum<'f>| std::ptr::eq(sum.field, more.field) && sum.unit == more.unit;
        match self.sums.iter_mut().find(is_same) {
            Some(sum) => {
                let both = sum.amount.take().zip(more.amount);
                sum.amount = both.map(|(sum, more)| Amount {
                    steps: sum.steps.saturating_add(more.steps),
                    ..sum
                });
            }
            None => self.sums.push(more),
        }
    }

    fn note_destinations(&mut self, field: &Field, value: &Value<'_>) {
        let Some(found) = &mut self.destinations else { return };
        let plain = value.to_plain_text();
        match (&field.kind, &field.vouched_as) {
            (Kind::Email { .. }, _) => found.push(destination("email", &plain, domain_of(&plain))),
            (Kind::Url { .. }, _) => found.push(destination("url", &plain, host_of(&plain))),
            (_, Some(kind)) => found.push(destination(kind, &plain, None)),
            _ => {}
        }
        if field.may_hold_links() {
            self.links_at_any_depth(value);
        }
    }

    fn links_at_any_depth(&mut self, value: &Value<'_>) {
        match value {
            Value::String(text) => self.links_in(text),
            Value::List(items) => items.iter().for_each(|item| self.links_at_any_depth(item)),
            Value::Object(members) => {
                for (key, member) in members.iter() {
                    self.links_in(key);
                    self.links_at_any_depth(member);
                }
            }
            _ => {}
        }
    }

    fn links_in(&mut self, text: &str) {
        if let Some(found) = &mut self.destinations {
            found.extend(
                links::links(text).map(|link| destination("link", link, domain_of_link(link))),
            );
        }
    }
}

/// A piece of text that is more than one plain link or address could lead anywhere, and has no domain.
fn domain_of_link(link: &str) -> Option<String> {
    let after_scheme = link.split_once("://").map_or(link, |(_, rest)| rest);
    if after_scheme.contains("//") || link.contains(['"', '\'', '(', '<', '[', '\\', ',', '|']) {
        return None;
    }
    match spelling::email(link) {
        Ok(address) if !link.contains(['/', ':', '?', '#']) => domain_of(&address),
        _ if link.contains("://") => host_of(link),
        _ => host_of(&format!("https://{link}")),
    }
}

fn domain_of(address: &str) -> Option<String> {
    address.rsplit_once('@').map(|(_, domain)| domain.into())
}

fn host_of(url: &str) -> Option<String> {
    Some(spelling::url(url).ok()?.host_str()?.trim_end_matches('.').into())
}

fn destination(kind: &str, value: &str, domain: Option<String>) -> Value<'static> {
    let mut members = Object::default();
    members.insert("domain", text(&domain.unwrap_or_default()));
    members.insert("kind", text(kind));
    members.insert("value", text(value));
    Value::Object(members)
}

fn money(amount: Option<&Amount>, unit: &str) -> Value<'static> {
    let mut members = Object::default();
    if let Some(amount) = amount {
        members.insert("amount", text(&amount.number()));
    }
    if !unit.is_empty() {
        members.insert("currency", text(unit));
    }
    Value::Object(members)
}

fn text(text: &str) -> Value<'static> {
    Value::String(text.to_owned().into())
}
