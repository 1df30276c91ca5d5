//! Field definitions.

use oncegate_guest::Diagnostic;
use oncegate_guest::field::{
    Absence, Choices, Field, Fields, Kind, Limit, List, Matcher, SECRET_FILES,
};

use super::doubts::{self, Setting};
use super::options::{folder, host, pattern, range, reasons, scheme, written_folders};
use super::reader::{Item, Read, Table, suggest};
use super::stated::{self, StatedLimits};
use super::types::{Expanded, JSON_KINDS, LINKS, SHELL, VOUCHED, expand, taken_name};
use super::{Definitions, commands, money, shell};
use crate::rule::BudgetRule;

const ABSENCES: [(&str, Absence); 3] =
    [("pass", Absence::Pass), ("ask", Absence::Ask), ("refuse", Absence::Refuse)];
/// No call can be deeper than this, and it bounds the stack.
const DEPTH_MAX: usize = 64;

/// Reads one tool's fields, and collects what they mean for the tool.
pub(super) struct FieldReader<'d, 't> {
    definitions: &'d Definitions<'t>,
    setting: Setting,
    /// Each budget that is charged, with the place that names it.
    pub(super) charges: Vec<(BudgetRule, Item<'t>)>,
    /// The budgets' limits that a field's `decimals` account for.
    pub(super) explained_limits: Vec<money::BudgetUnit>,
    pub(super) first_wide: Option<Item<'t>>,
    /// Some value needs a person.
    pub(super) can_ask: bool,
    /// Each place that names a kind which a value must be vouched as.
    pub(super) needed: Vec<Item<'t>>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) flaws: Vec<Diagnostic>,
    /// Each `currency_field` that no object has claimed yet, with the units that its amount has
    /// besides those of ISO 4217.
    currency_references: Vec<(Item<'t>, Vec<String>)>,
    /// The named types being expanded, to find a cycle.
    expanding: Vec<&'t str>,
    depth: usize,
    inside_secret: bool,
}

/// A named type by itself, so that one which no tool uses yet is checked too.
pub(super) fn read_type<'t>(item: &Item<'t>, definitions: &Definitions<'t>) -> Read<Field> {
    FieldReader::new(definitions, Setting::default()).field(item)
}

impl<'d, 't> FieldReader<'d, 't> {
    pub(super) fn new(definitions: &'d Definitions<'t>, setting: Setting) -> Self {
        Self {
            definitions,
            setting,
            charges: Vec::new(),
            explained_limits: Vec::new(),
            first_wide: None,
            can_ask: false,
            needed: Vec::new(),
            warnings: Vec::new(),
            flaws: Vec::new(),
            currency_references: Vec::new(),
            expanding: Vec::new(),
            depth: 0,
            inside_secret: false,
        }
    }

    pub(super) fn tool_fields(&mut self, items: &[Item<'t>]) -> Read<Fields> {
        let fields = self.fields(items)?;
        let Some((reference, _)) = self.currency_references.first() else { return Ok(fields) };
        let name = reference.str()?;
        let error = reference.error(format!("no field named `{name}`"));
        Err(suggest(error, name, items.iter().map(|item| item.key)))
    }

    /// Notes that the budget which `item` names is charged calls or items, or else money.
    pub(super) fn charge(&mut self, item: &Item<'t>, calls: bool) -> Read<String> {
        let (name, budgets) = (item.str()?, &self.definitions.budgets);
        match budgets.get(name) {
            None => {
                let error = item.error(format!("no budget named `{name}`"));
                let error = error.help(format!("declare it as `[budgets.{name}]`"));
                return Err(suggest(error, name, budgets.keys().copied()));
            }
            Some(None) => {}
            Some(Some(budget)) if budget.rule.can_count(calls) => {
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
        // Currencies come last, since the amounts say which units they take.
        let (currencies, others): (Vec<_>, Vec<_>) = items.iter().partition(|item| {
            let expanded = expand(item, &self.definitions.types, &mut self.expanding.clone());
            expanded.is_ok_and(|expanded| expanded.type_name == "currency")
        });
        let mut fields = Vec::new();
        for item in others.into_iter().chain(currencies) {
            let references = self.currency_references.iter().skip(outer_references);
            let to_this = references.filter(|(reference, _)| reference.str() == Ok(item.key));
            let units = to_this.flat_map(|(_, units)| units.clone()).collect();
            fields.push((item.key, self.field_with_units(item, units)?));
        }
        let fields = Fields::from_iter(fields);
        shell::check_folders(items, &fields)?;
        for (reference, units) in self.currency_references.split_off(outer_references) {
            let name = reference.str()?;
            match fields.get(name) {
                None => self.currency_references.push((reference, units)),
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
        self.field_with_units(item, Vec::new())
    }

    fn field_with_units(&mut self, item: &Item<'t>, other_units: Vec<String>) -> Read<Field> {
        let outer_types = self.expanding.len();
        let was_inside_secret = self.inside_secret;
        let earlier_wide = self.first_wide.clone();
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(item.key_error(format!("fields are nested more than {DEPTH_MAX} deep")));
        }
        let is_in_named_type = !self.expanding.is_empty();
        let mut expanded = expand(item, &self.definitions.types, &mut self.expanding)?;
        let named_types = self.expanding.iter().filter_map(|name| self.definitions.types.get(name));
        self.flaws.extend(named_types.filter_map(taken_name));
        let stated = StatedLimits::take(&mut expanded, &mut self.flaws)?;
        let Expanded { type_name, options: table } = &expanded;
        let flag = |key| table.optional(key, Item::bool);
        let secret = flag("secret")?.unwrap_or(false);
        self.inside_secret |= secret;

        let mut field = match *type_name {
            "money" => self.money(table, stated.has(Limit::MaxPerCall))?,
            _ => Field::new(self.kind(type_name, table)?),
        };
        // The host masks by fixed names and by index, so it can only mask a map whole.
        field.secret =
            secret || matches!(&field.kind, Kind::Map { values, .. } if values.holds_secret());
        field.optional = flag("optional")?.unwrap_or(false);
        field.nullable = flag("nullable")?.unwrap_or(*type_name == "any");
        field.ordered = flag("ordered")?.unwrap_or(false);
        field.if_absent = table.optional("if_absent", |i| i.choice(&ABSENCES))?.unwrap_or_default();
        field.other_units = other_units;
        if *type_name == "path" {
            field.path_pattern = table.optional("pattern", pattern)?;
            field.ask_unless_under = table.optional("ask_unless_under", written_folders)?;
        }
        if *type_name == "list" {
            let budgets =
                table.optional("budgets", |item| item.list(|name| self.charge(name, true)))?;
            field.item_budgets = budgets.unwrap_or_default();
        }
        if let Some(reasons) = table.optional("reason", reasons)? {
            give_reasons(&mut field, reasons);
        }
        let closed = table.get("none_of").map(Item::entries).unwrap_or_default();
        field.names_file = matches!(*type_name, "token" | "text")
            && closed.iter().any(|entry| entry.str() == Ok(SECRET_FILES));
        stated.give_to(&mut field)?;
        self.vouching(&mut field, table)?;
        if *type_name != SHELL {
            // In this order, so that an entry which an earlier list refuses is found.
            field.none_of = self.list(&field, table, "none_of", List::NoneOf)?.unwrap_or_default();
            field.one_of = self.list(&field, table, "one_of", List::OneOf)?;
            field.ask_unless = self.list(&field, table, "ask_unless", List::AskUnless)?;
        }

        self.flaws.extend(commands::flaws(&field, &expanded, self.setting.executes));
        self.flaws.extend(doubts::undecided_absence(&field, table, self.setting));
        self.warnings.extend(doubts::warnings(&field, table));
        if !is_in_named_type {
            self.warnings.extend(doubts::about_own_keys(&field, item, self.setting));
        }
        self.can_ask |= doubts::can_ask(&field);
        if table.get(VOUCHED).is_some() {
            // The items of a list were read before it was known that they must be vouched.
            self.first_wide = earlier_wide;
        } else if stated::is_wide(&field) {
            self.first_wide.get_or_insert_with(|| item.clone());
        }
        self.expanding.truncate(outer_types);
        self.depth -= 1;
        self.inside_secret = was_inside_secret;
        Ok(field)
    }

    /// On a list, both keys are about its items.
    fn vouching(&mut self, field: &mut Field, table: &Table<'t>) -> Read<()> {
        if let Kind::List { items, .. } = &mut field.kind {
            return self.vouching(items, table);
        }
        let is_text = matches!(field.kind, Kind::Text { .. } | Kind::Token { .. });
        let is_named = is_text
            || matches!(
                field.kind,
                Kind::Email { .. }
                    | Kind::Url { .. }
                    | Kind::Path { .. }
                    | Kind::Integer(_)
                    | Kind::Number(_)
                    | Kind::Date
                    | Kind::Timestamp
            );
        for (key, fits, kind) in
            [(VOUCHED, is_named, &mut field.vouched_as), (LINKS, is_text, &mut field.links_as)]
        {
            let Some(item) = table.get(key) else { continue };
            if !fits {
                let error = item.key_error(format!("`{key}` does not fit the items of this list"));
                return Err(error.help("put it on a field inside them"));
            }
            *kind = Some(item.name()?);
            self.needed.push(item.clone());
        }
        Ok(())
    }

    fn list(
        &mut self,
        field: &Field,
        table: &Table<'t>,
        key: &str,
        list: List,
    ) -> Read<Option<Vec<Matcher>>> {
        let Some(entries) = table.get(key) else { return Ok(None) };
        let mut matchers = Vec::new();
        for entry in entries.entries() {
            if entry.str().is_ok_and(looks_like_secret_files) {
                matchers.extend_from_slice(secret_files(&entry, field, list)?);
                continue;
            }
            let read = Matcher::read(field, list, &matchers, &entry.json()?);
            let (matcher, doubt) = read.map_err(|cause| match field.kind {
                Kind::List { .. } => {
                    entry.error(cause).help(format!("to judge each item, put `{key}` in `items`"))
                }
                _ => entry.error(cause),
            })?;
            matchers.push(matcher);
            if let Some(doubt) = doubt {
                let found = if doubt.lets_through { &mut self.flaws } else { &mut self.warnings };
                found.push(doubt.diagnostic.at(entry.value.span()));
            }
        }
        Ok(Some(matchers))
    }

    fn money(&mut self, table: &Table<'t>, has_stated_cap: bool) -> Read<Field> {
        let names = table.optional("budgets", |item| item.list(|name| self.charge(name, false)))?;
        if let Some(budgets) = table.get("budgets").filter(|_| self.inside_secret) {
            let message = "a secret amount cannot be charged, since charges are stored";
            return Err(budgets.key_error(message));
        }
        let money =
            money::read(table, names.unwrap_or_default(), has_stated_cap, self.definitions)?;
        self.warnings.extend(money.warnings);
        self.flaws.extend(money.flaws);
        self.explained_limits.extend(money.explained_limits);
        if let Some(reference) = table.get("currency_field") {
            self.currency_references.push((reference.clone(), money.other_units));
        }
        Ok(money.field)
    }

    fn choices(&mut self, table: &Table<'t>) -> Read<Choices> {
        let items = Vec::from_iter(JSON_KINDS.iter().filter_map(|kind| table.get(kind)));
        if items.is_empty() {
            let error = table.owner.key_error(format!("`{}` has no type", table.owner.key));
            return Err(error.help("add, for example, `string = \"text\", number = \"integer\"`"));
        }
        let mut choices = Choices::default();
        for item in items {
            // Messages and guesses go by the field's name.
            let choice = self.field(&Item { key: table.owner.key, ..item.clone() })?;
            choices.add(item.key, choice).map_err(|cause| item.error(cause))?;
        }
        Ok(choices)
    }

    fn kind(&mut self, type_name: &str, table: &Table<'t>) -> Read<Kind> {
        let each = |key, read: fn(&Item<'_>) -> Read<String>| table.optional(key, |i| i.list(read));
        Ok(match type_name {
            "currency" => Kind::Currency,
            "token" => Kind::Token { pattern: table.optional("pattern", pattern)? },
            "text" => Kind::Text { max_length: table.optional("max_length", Item::count)? },
            "integer" => Kind::Integer(range(table)?),
            "number" => Kind::Number(range(table)?),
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
            "map" => Kind::Map {
                values: Box::new(self.field(table.required("values", "\"text\"")?)?),
                max_items: table.optional("max_items", Item::count)?,
                key_pattern: table.optional("key_pattern", pattern)?,
            },
            "object" => {
                let fields = table.required("fields", "{ id = \"token\" }")?.table()?;
                Kind::Object(self.fields(&fields.entries)?)
            }
            SHELL => Kind::Shell(shell::read(table, |item| self.field(item))?),
            "either" => Kind::Either(self.choices(table)?),
            _ => Kind::Any,
        })
    }
}

/// Those of a list or a map are also about what is in it, unless that has its own.
fn give_reasons(field: &mut Field, reasons: Vec<(String, String)>) {
    if let Kind::List { items, .. } | Kind::Map { values: items, .. } = &mut field.kind {
        give_reasons(items, reasons.clone());
    }
    field.reasons.extend(reasons);
}

/// A near miss would otherwise be a file's name, and close nothing.
fn looks_like_secret_files(entry: &str) -> bool {
    let letters = String::from_iter(entry.chars().filter(char::is_ascii_alphabetic)).to_lowercase();
    entry.contains('@') && ["secretfiles", "secretfile"].contains(&letters.as_str())
}

fn secret_files(entry: &Item<'_>, field: &Field, list: List) -> Read<&'static [Matcher]> {
    let takes_files = field.names_file || matches!(field.kind, Kind::Path { .. });
    if entry.str() == Ok(SECRET_FILES) && list == List::NoneOf && takes_files {
        return Ok(Matcher::secret_files());
    }
    let error = entry.error("the list of secret files cannot be named like this");
    Err(error.help(format!("write `{SECRET_FILES}` in the `none_of` of a path, a token or text")))
}
