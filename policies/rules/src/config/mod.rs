//! Reads the TOML. Anything unknown is an error with its place: a typo must never drop a cap.

mod budget;
mod commands;
mod doubts;
mod explain;
mod field;
mod grant;
mod money;
mod options;
mod reader;
mod shell;
mod stated;
mod tasks;
mod tool;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use oncegate_guest::{Diagnostic, Manifest};
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Extension;
pub(crate) use explain::explain;
use reader::{Item, Read, Table};

/// What tools refer to by name, and what reading them has shown.
struct Definitions<'t> {
    types: BTreeMap<&'t str, Item<'t>>,
    /// `None` for a budget that has an error of its own.
    budgets: BTreeMap<&'t str, Option<budget::Definition>>,
    charged: BTreeSet<String>,
    explained_limits: BTreeSet<money::BudgetUnit>,
    /// An extension may do what the TOML does not show.
    has_custom: bool,
    names: tasks::Names<'t>,
    warnings: Vec<Diagnostic>,
}

pub(crate) fn load<E: Extension>(config: &str) -> Result<Manifest, Vec<Diagnostic>> {
    let document = DeTable::parse(config).map_err(|error| vec![syntax_error(&error, config)])?;
    let document = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
    let root = Item { key: "the policy", key_span: 0..0, value: &document };

    let mut errors = Vec::new();
    match root.table().and_then(|root| read::<E>(&root, &mut errors)) {
        Ok(manifest) if errors.is_empty() => return Ok(manifest),
        Ok(_) => {}
        Err(error) => errors.push(error),
    }
    Err(in_file_order(errors))
}

/// Goes on past an error in one budget, type or tool, so that the author sees them all.
fn read<E: Extension>(root: &Table<'_>, errors: &mut Vec<Diagnostic>) -> Read<Manifest> {
    root.only(&["time_zone", "types", "tools", "budgets", "custom"], "a policy")?;
    let time_zone = root.optional("time_zone", budget::time_zone)?.unwrap_or("UTC");
    let extension = extension::<E>(root.get("custom"))?;
    let (types, budgets) = (root.section("types")?, root.section("budgets")?);

    let mut definitions = Definitions {
        types: types.iter().map(|item| (item.key, item.clone())).collect(),
        budgets: (budgets.iter())
            .map(|item| (item.key, budget::read(item, time_zone).map_err(|e| errors.push(e)).ok()))
            .collect(),
        charged: extension.budgets().into_iter().map(Into::into).collect(),
        explained_limits: BTreeSet::new(),
        has_custom: root.get("custom").is_some(),
        names: Default::default(),
        warnings: Vec::new(),
    };
    errors.extend(types.iter().filter_map(|item| field::check_type(item, &definitions).err()));
    let tools: Vec<_> = (root.section("tools")?.iter())
        .filter_map(|item| {
            tool::read(item, &mut definitions, &extension).map_err(|e| errors.push(e)).ok()
        })
        .collect();

    // After another error, the field that explains a limit may not have been read.
    if errors.is_empty() {
        errors.extend(unexplained_limits(&definitions));
    }

    let mut warnings = definitions.warnings;
    warnings.extend(definitions.names.doubts());
    for item in budgets.iter().filter(|item| !definitions.charged.contains(item.key)) {
        let help = format!("add `budgets = [\"{}\"]` to a money field or a tool", item.key);
        warnings
            .push(item.key_error(format!("no tool charges the budget `{}`", item.key)).help(help));
    }
    if tools.is_empty() {
        warnings.push(Diagnostic::new("the policy declares no tool, so it refuses every call"));
    }
    let budgets = definitions.budgets.into_values().flatten().map(|budget| budget.declared);
    Ok(Manifest { tools, budgets: budgets.collect(), warnings: in_file_order(warnings) })
}

fn unexplained_limits(definitions: &Definitions<'_>) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for budget in definitions.budgets.values().flatten() {
        for (unit, error) in &budget.unexplained {
            if !definitions.explained_limits.contains(&(budget.rule.name.clone(), unit.clone())) {
                errors.push(error.clone());
            }
        }
    }
    errors
}

fn extension<E: Extension>(custom: Option<&Item<'_>>) -> Read<E> {
    let empty = || Spanned::new(0..0, DeValue::Table(DeTable::new()));
    let table = custom.map_or_else(empty, |item| item.value.clone());
    E::deserialize(table.into_deserializer()).map_err(|error| {
        Diagnostic::new(format!("in `[custom]`: {}", error.message()))
            .at(error.span().unwrap_or_default())
            .help("`[custom]` holds the settings of a module of your own, which `--module` names")
    })
}

fn syntax_error(error: &toml::de::Error, config: &str) -> Diagnostic {
    let span = error.span().unwrap_or_default();
    let line_start =
        config.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |i| i + 1);
    let line = config.get(line_start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
    let diagnostic = Diagnostic::new(error.message()).at(span);
    if line.contains(['“', '”', '‘', '’']) {
        diagnostic.help("this line has curly quotes; TOML needs straight ones")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        diagnostic.help("this line has a no-break or wide space; TOML needs plain ones")
    } else {
        diagnostic
    }
}

/// A fault in a named type is found again at each use; it is reported once.
fn in_file_order(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.sort_by(|a, b| (a.bytes, &a.message).cmp(&(b.bytes, &b.message)));
    diagnostics.dedup();
    diagnostics
}
