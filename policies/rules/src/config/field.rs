//! Field definitions, and `[types.NAME]`.

use oncegate_guest::field::{
    Currency, Field, Fields, Kind, Matcher, Money, Notation, Range, check_pattern, host_pattern,
};
use oncegate_guest::{Diagnostic, Value, money};

use super::Definitions;
use super::reader::{Item, Read, Table, suggest};
use crate::rule::BudgetRule;

const COMMON_KEYS: [&str; 7] =
    ["type", "optional", "nullable", "secret", "one_of", "none_of", "ask_unless"];
const RANGE_KEYS: &[&str] = &["min", "max", "ask_above"];
/// Each built-in type with its own options.
const TYPES: [(&str, &[&str]); 18] = [
    ("money", &["currency", "currency_field", "as", "max_per_call", "ask_above", "budgets"]),
    ("currency", &[]),
    ("token", &["pattern"]),
    ("text", &["max_length"]),
    ("integer", RANGE_KEYS),
    ("number", RANGE_KEYS),
    ("boolean", &[]),
    ("date", &[]),
    ("timestamp", &[]),
    ("email", &["domains"]),
    ("url", &["hosts", "schemes"]),
    ("path", &["under", "base"]),
    ("list", &["items", "max_items"]),
    ("object", &["fields"]),
    ("command", &[]),
    ("sql", &[]),
    ("tool", &[]),
    ("any", &[]),
];
/// No call can be deeper than this, and it bounds the stack.
const DEPTH_MAX: usize = 64;

/// Reads one tool's fields, and collects what they mean for the tool.
pub(super) struct FieldReader<'d, 't> {
    definitions: &'d Definitions<'t>,
    /// Each budget that is charged, with the place that names it.
    pub(super) charges: Vec<(BudgetRule, Item<'t>)>,
    pub(super) first_wide: Option<Item<'t>>,
    /// Some value needs a person.
    pub(super) can_ask: bool,
    pub(super) warnings: Vec<Diagnostic>,
    /// Each `currency_field` that no object has claimed yet.
    currency_references: Vec<Item<'t>>,
    /// The named types being expanded, to find a cycle.
    expanding: Vec<&'t str>,
    depth: usize,
    inside_secret: bool,
}

/// A type that no tool uses yet is checked too.
pub(super) fn check_type<'t>(item: &Item<'t>, definitions: &Definitions<'t>) -> Read<()> {
    if TYPES.iter().any(|(name, _)| *name == item.key) {
        return Err(item
            .key_error(format!("`{}` is a built-in type", item.key))
            .help("choose another name"));
    }
    FieldReader::new(definitions).field(item).map(drop)
}

impl<'d, 't> FieldReader<'d, 't> {
    pub(super) fn new(definitions: &'d Definitions<'t>) -> Self {
        Self {
            definitions,
            charges: Vec::new(),
            first_wide: None,
            can_ask: false,
            warnings: Vec::new(),
            currency_references: Vec::new(),
            expanding: Vec::new(),
            depth: 0,
            inside_secret: false,
        }
    }

    pub(super) fn tool_fields(&mut self, items: &[Item<'t>]) -> Read<Fields> {
        let fields = self.fields(items)?;
        let Some(reference) = self.currency_references.first() else { return Ok(fields) };
        let name = reference.str()?;
        let error = reference.error(format!("no field named `{name}`"));
        Err(suggest(error, name, items.iter().map(|item| item.key)))
    }

    /// Notes that the budget which `item` names is charged calls, or else money.
    pub(super) fn charge(&mut self, item: &Item<'t>, calls: bool) -> Read<String> {
        let (name, budgets) = (item.str()?, &self.definitions.budgets);
        match budgets.get(name) {
            None => {
                let error = item.error(format!("no budget named `{name}`"));
                let error = error.help(format!("declare it as `[budgets.{name}]`"));
                return Err(suggest(error, name, budgets.keys().copied()));
            }
            Some(None) => {}
            Some(Some(budget)) if budget.rule.counts_calls() == calls => {
                self.charges.push((budget.rule.clone(), item.clone()));
            }
            Some(Some(_)) if calls => {
                let error = item.error(format!("the budget `{name}` limits money, not calls"));
                return Err(error.help("list it in the `budgets` of a money field"));
            }
            Some(Some(_)) => {
                let error = item.error(format!("the budget `{name}` counts calls, not money"));
                return Err(error.help("give its limit a currency, such as \"100.00 EUR\""));
            }
        }
        Ok(name.into())
    }

    fn fields(&mut self, items: &[Item<'t>]) -> Read<Fields> {
        let outer_references = self.currency_references.len();
        let fields = items.iter().map(|item| Ok((item.key, self.field(item)?)));
        let fields = fields.collect::<Read<Fields>>()?;
        for reference in self.currency_references.split_off(outer_references) {
            let name = reference.str()?;
            match fields.get(name) {
                None => self.currency_references.push(reference),
                Some(Field { kind: Kind::Currency, secret: false, .. }) => {}
                Some(_) => {
                    let message = format!("`{name}` must be of type `currency`, and not secret");
                    return Err(reference.error(message));
                }
            }
        }
        Ok(fields)
    }

    fn field(&mut self, item: &Item<'t>) -> Read<Field> {
        let outer = (self.expanding.len(), self.depth, self.inside_secret);
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(item.key_error(format!("fields are nested more than {DEPTH_MAX} deep")));
        }
        let (type_name, table) = self.expand(item)?;
        let flag = |key| table.optional(key, Item::bool);
        let secret = flag("secret")?.unwrap_or(false);
        self.inside_secret |= secret;

        let mut field = Field::new(self.kind(type_name, &table)?);
        field.secret = secret;
        field.optional = flag("optional")?.unwrap_or(false);
        field.nullable = flag("nullable")?.unwrap_or(type_name == "any");
        type Make = fn(&Field, Value<'_>) -> Result<Matcher, String>;
        let matchers = |key, make: Make| {
            let entry = |item: &Item<'_>| {
                make(&field, item.json()?).map_err(|cause| match field.kind {
                    Kind::List { .. } => item
                        .error(cause)
                        .help(format!("to judge each item, put `{key}` in `items`")),
                    _ => item.error(cause),
                })
            };
            table.optional(key, |item| item.list(entry))
        };
        (field.one_of, field.ask_unless, field.none_of) = (
            matchers("one_of", Matcher::allowing)?,
            matchers("ask_unless", Matcher::allowing)?,
            matchers("none_of", Matcher::refusing)?.unwrap_or_default(),
        );
        if let (Kind::Text { .. } | Kind::Url { .. } | Kind::Any, Some(list)) =
            (&field.kind, table.get("none_of"))
        {
            let entries = list.list(|entry| Ok(entry.clone()))?;
            for entry in
                entries.iter().filter(|entry| entry.str().is_ok_and(|text| text.contains('*')))
            {
                let warning = entry.error(format!("in a `{type_name}` field `*` is no wildcard, so this stops only that very value"));
                self.warnings.push(warning.help("only a `token`, `email` or `path` takes globs"));
            }
        }
        self.can_ask |= field.ask_unless.is_some() || table.get("ask_above").is_some();
        if matches!(field.kind, Kind::Any | Kind::Url { hosts: None, .. }) {
            self.first_wide.get_or_insert_with(|| item.clone());
        }
        self.expanding.truncate(outer.0);
        (self.depth, self.inside_secret) = (outer.1, outer.2);
        Ok(field)
    }

    /// Follows named types down to a built-in one, and gathers the options on the way.
    fn expand(&mut self, item: &Item<'t>) -> Read<(&'static str, Table<'t>)> {
        let mut options = Table { owner: item.clone(), entries: Vec::new() };
        let mut definition = item.clone();
        loop {
            if !definition.value.get_ref().is_str() {
                let expected = |_| definition.expected("a type's name or a table");
                let table = definition.table().map_err(expected)?;
                definition = table.required("type", "\"token\"")?.clone();
                options.entries.extend(table.entries);
            }
            let name = definition.str()?;
            if let Some((name, own_keys)) = TYPES.iter().find(|(built_in, _)| *built_in == name) {
                options
                    .only(&[own_keys, &COMMON_KEYS[..]].concat(), &format!("a `{name}` field"))?;
                return Ok((name, options));
            }
            if self.expanding.contains(&name) {
                return Err(definition.error(format!("the type `{name}` contains itself")));
            }
            self.expanding.push(name);
            let types = &self.definitions.types;
            definition = types.get(name).cloned().ok_or_else(|| {
                let error = definition.error(format!("no type named `{name}`"));
                match name {
                    "string" | "str" => error.help("use `text` for prose, or `token` for an id"),
                    "array" => error.help("the closest name is `list`"),
                    _ => {
                        suggest(error, name, TYPES.iter().map(|t| t.0).chain(types.keys().copied()))
                    }
                }
            })?;
        }
    }

    fn kind(&mut self, type_name: &str, table: &Table<'t>) -> Read<Kind> {
        let each = |key, read: fn(&Item<'_>) -> Read<String>| table.optional(key, |i| i.list(read));
        let range = || {
            let bound = |key| table.optional(key, Item::decimal);
            let range =
                Range { min: bound("min")?, max: bound("max")?, ask_above: bound("ask_above")? };
            match table.get("min") {
                Some(min) if range.max.is_some() && range.min > range.max => {
                    Err(min.error("`min` is above `max`"))
                }
                _ => Ok(range),
            }
        };
        Ok(match type_name {
            "money" => Kind::Money(Box::new(self.money(table)?)),
            "currency" => Kind::Currency,
            "token" => Kind::Token { pattern: table.optional("pattern", pattern)? },
            "text" => Kind::Text { max_length: table.optional("max_length", Item::count)? },
            "integer" => Kind::Integer(range()?),
            "number" => Kind::Number(range()?),
            "boolean" => Kind::Boolean,
            "date" => Kind::Date,
            "timestamp" => Kind::Timestamp,
            "email" => Kind::Email { domains: each("domains", host)? },
            "url" => Kind::Url {
                hosts: each("hosts", host)?,
                schemes: each("schemes", scheme)?.unwrap_or(vec!["http".into(), "https".into()]),
            },
            "path" => {
                Kind::Path { under: each("under", folder)?, base: table.optional("base", folder)? }
            }
            "list" => Kind::List {
                items: Box::new(self.field(table.required("items", "\"token\"")?)?),
                max_items: table.optional("max_items", Item::count)?,
            },
            "object" => {
                let fields = table.required("fields", "{ id = \"token\" }")?.table()?;
                Kind::Object(self.fields(&fields.entries)?)
            }
            _ => Kind::Any,
        })
    }

    fn money(&mut self, table: &Table<'t>) -> Read<Money> {
        let name = table.owner.key;
        let currency = match (table.get("currency"), table.get("currency_field")) {
            (Some(code), None) => Currency::Fixed(fixed_currency(code)?),
            (None, Some(reference)) => {
                self.currency_references.push(reference.clone());
                Currency::Field(reference.str()?.into())
            }
            _ => {
                let message = format!("`{name}` needs either `currency` or `currency_field`");
                return Err(table
                    .owner
                    .key_error(message)
                    .help("for example, `currency = \"EUR\"`"));
            }
        };
        let notations = [
            ("string", Notation::String),
            ("number", Notation::Number),
            ("minor", Notation::Minor),
        ];
        let money = Money {
            currency,
            notation: table
                .optional("as", |item| item.choice(&notations))?
                .unwrap_or(Notation::String),
            max_per_call: table.optional("max_per_call", Item::amounts)?,
            ask_above: table.optional("ask_above", Item::amounts)?,
            budgets: (table
                .optional("budgets", |item| item.list(|name| self.charge(name, false)))?)
            .unwrap_or_default(),
        };

        if let Some(budgets) = table.get("budgets").filter(|_| self.inside_secret) {
            return Err(
                budgets.key_error("a secret amount cannot be charged, since charges are stored")
            );
        }
        if money.max_per_call.is_none() && money.budgets.is_empty() {
            let warning = table.owner.key_error(format!("the amount `{name}` has no cap"));
            self.warnings.push(warning.help("add `max_per_call` or `budgets`"));
        }
        if let Currency::Fixed(code) = &money.currency {
            let budgets = self.charges.iter().filter(|(b, _)| money.budgets.contains(&b.name));
            let mut limits = money.max_per_call.iter().chain(budgets.map(|(b, _)| &b.limits));
            if limits.any(|limits| limits.iter().all(|limit| limit.unit != *code)) {
                let message =
                    format!("a limit of `{name}` does not name {code}, so every call is refused");
                self.warnings.push(table.owner.key_error(message));
            }
        }
        Ok(money)
    }
}

fn fixed_currency(item: &Item<'_>) -> Read<String> {
    let code = money::currency_code(item.str()?).map(Into::into);
    code.ok_or_else(|| {
        item.error("this is not an ISO 4217 currency code").help("for example, \"EUR\"")
    })
}

fn pattern(item: &Item<'_>) -> Read<String> {
    let pattern = item.str()?;
    check_pattern(pattern)
        .map_err(|cause| item.error(format!("this is not a pattern: {cause}")))?;
    Ok(pattern.into())
}

fn host(item: &Item<'_>) -> Read<String> {
    host_pattern(item.str()?).map_err(|message| item.error(message))
}

fn scheme(item: &Item<'_>) -> Read<String> {
    let scheme = item.str()?.trim().to_ascii_lowercase();
    let valid = scheme.starts_with(char::is_alphabetic)
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if valid { Ok(scheme) } else { Err(item.error("this is not a scheme such as `https`")) }
}

fn folder(item: &Item<'_>) -> Read<String> {
    let mut path = item.json()?;
    if item.str()?.contains('*') {
        return Err(item
            .error(format!("`{}` takes folders, not globs", item.key))
            .help("use `one_of` for globs"));
    }
    let any_path = Field::new(Kind::Path { under: None, base: None });
    any_path.canonicalize(item.key, &mut path).map_err(|refusal| item.error(refusal.message))?;
    Ok(path.to_plain_text().into())
}
