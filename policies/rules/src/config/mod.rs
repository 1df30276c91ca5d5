//! Reads the TOML. Anything unknown is an error with its place: a typo must never drop a cap.
//!
//! So is a **flaw**: a rule that can let through what it seems to stop. A configuration that the gate
//! has stored still loads with one, and the tools that it touches ask.

mod budget;
mod commands;
mod destinations;
mod document;
mod doubts;
mod explain;
mod field;
mod grant;
mod money;
mod options;
#[cfg(not(target_arch = "wasm32"))]
mod outline;
mod path_type;
mod reader;
mod route;
mod rules;
mod shell;
mod stated;
mod tasks;
mod tool;
mod types;
mod watches;

use std::collections::{BTreeMap, BTreeSet};

use oncegate_guest::field::Field;
use oncegate_guest::{Action, Diagnostic, Manifest};
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Extension;
use document::Document;
pub(crate) use explain::explain;
#[cfg(not(target_arch = "wasm32"))]
pub use outline::outline;
pub use path_type::PathType;
use reader::{Item, Read, Table};
pub(crate) use watches::load as load_rules;

/// What tools refer to by name, and what reading them has shown.
#[derive(Default)]
struct Definitions<'t> {
    types: BTreeMap<&'t str, Item<'t>>,
    /// `None` for a budget that has an error of its own.
    budgets: BTreeMap<&'t str, Option<budget::Definition>>,
    charged: BTreeSet<String>,
    explained_limits: BTreeSet<money::BudgetUnit>,
    /// An extension may do what the TOML does not show.
    has_custom: bool,
    names: tasks::Names<'t>,
    rules: Vec<rules::Written<'t>>,
    warnings: Vec<Diagnostic>,
    flaws: Vec<Flaw>,
}

struct Flaw {
    error: Diagnostic,
    /// The tools that it touches.
    tools: Vec<String>,
}

impl<'t> Definitions<'t> {
    fn add_rule(&mut self, rule: rules::Written<'t>) {
        self.charged.extend(rule.budgets.iter().map(|budget| budget.name.clone()));
        self.names.read_by_rules.extend(rule.after.clone());
        self.rules.push(rule);
    }

    fn with_types(types: &[Item<'t>]) -> Self {
        Self {
            types: types.iter().map(|item| (item.key, item.clone())).collect(),
            ..Self::default()
        }
    }
}

pub(crate) fn load<E: Extension>(config: &str) -> Result<Manifest, Vec<Diagnostic>> {
    let mut document = Document::new(config);
    let is_stored = document.is_stored;
    let mut errors = Vec::new();
    match document.read(|root| read::<E>(root, is_stored, &mut errors)) {
        Ok(manifest) if errors.is_empty() => {
            return Ok(Manifest {
                warnings: in_file_order(manifest.warnings, &document),
                ..manifest
            });
        }
        Ok(_) => {}
        Err(error) => errors.push(error),
    }
    Err(in_file_order(errors, &document))
}

pub(crate) fn has_rules(config: &str) -> bool {
    let has_any =
        |root: &Table<'_>| Ok(root.get("rules").is_some() || tasks::reads_foreign_mark(root)?);
    Document::new(config).read(has_any).unwrap_or(true)
}

/// Goes on past an error in one budget, type or tool, so that the author sees them all.
fn read<E: Extension>(
    root: &Table<'_>,
    is_stored: bool,
    errors: &mut Vec<Diagnostic>,
) -> Read<Manifest> {
    root.only(
        &["preset", "time_zone", "types", "tools", "rules", "budgets", "custom"],
        "a policy",
    )?;
    let time_zone = root.optional("time_zone", budget::time_zone)?.unwrap_or("UTC");
    let extension = extension::<E>(root.get("custom"))?;
    let types = root.section("types")?;
    let budgets = root.section("budgets")?;

    let mut definitions = Definitions {
        budgets: (budgets.iter())
            .map(|item| (item.key, budget::read(item, time_zone).map_err(|e| errors.push(e)).ok()))
            .collect(),
        charged: extension.budgets().into_iter().map(Into::into).collect(),
        has_custom: root.get("custom").is_some(),
        ..Definitions::with_types(&types)
    };
    errors.extend(types.iter().filter_map(|item| field::read_type(item, &definitions).err()));
    let taken_names = types.iter().filter_map(types::taken_name);
    definitions.flaws.extend(taken_names.map(|error| Flaw { error, tools: Vec::new() }));
    for item in root.section("rules")? {
        match rules::read(&item, &definitions) {
            Ok(rule) => definitions.add_rule(rule),
            Err(error) => errors.push(error),
        }
    }
    let mut declared: Vec<_> = (root.section("tools")?.iter())
        .filter_map(|item| tool::read(item, &mut definitions).map_err(|e| errors.push(e)).ok())
        .collect();

    // After another error, what explains a limit, charges a budget or sets a mark may not have been read.
    if errors.is_empty() {
        errors.extend(unexplained_limits(&definitions));
        definitions.flaws.extend(definitions.names.flaws());
        if is_stored {
            definitions.flaws.extend(definitions.names.unset_marks());
        }
        definitions.flaws.extend(uncharged_budgets(&budgets, &definitions, &declared));
    }
    for tool in &mut declared {
        tool.rule.needs_mending =
            definitions.flaws.iter().any(|flaw| flaw.tools.contains(&tool.tool.name));
    }
    let mut warnings = definitions.warnings;
    warnings.extend(definitions.names.warnings());
    if declared.is_empty() && definitions.rules.is_empty() {
        warnings.push(Diagnostic::new("the policy declares no tool, so it refuses every call"));
    }
    let flaws = definitions.flaws.into_iter().map(|flaw| flaw.error);
    match is_stored {
        true => warnings = flaws.collect(),
        false => errors.extend(flaws),
    }
    let tools = declared.into_iter().map(|tool| tool.encode(&extension)).collect::<Read<_>>()?;
    let budgets = definitions.budgets.into_values().flatten().map(|budget| budget.declared);
    Ok(Manifest { tools, budgets: budgets.collect(), warnings })
}

/// Each touches the tools that it could have been meant for.
fn uncharged_budgets(
    budgets: &[Item<'_>],
    definitions: &Definitions<'_>,
    declared: &[tool::Declared],
) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for item in budgets.iter().filter(|item| !definitions.charged.contains(item.key)) {
        let Some(Some(budget)) = definitions.budgets.get(item.key) else { continue };
        let touched = declared.iter().filter(|tool| {
            budget.rule.can_count(true) && tool.tool.action != Action::Read
                || budget.rule.can_count(false) && tool.rule.fields.any(Field::is_money)
        });
        let help = format!(
            "add `budgets = [\"{}\"]` to a money field or a tool, or delete the budget",
            item.key
        );
        flaws.push(Flaw {
            error: item.key_error(format!("no tool charges the budget `{}`", item.key)).help(help),
            tools: touched.map(|tool| tool.tool.name.clone()).collect(),
        });
    }
    flaws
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

/// A fault in a named type is found again at each use; it is reported once.
fn in_file_order(mut diagnostics: Vec<Diagnostic>, document: &Document<'_>) -> Vec<Diagnostic> {
    for diagnostic in &mut diagnostics {
        if let Some((start, end)) = diagnostic.bytes {
            *diagnostic = diagnostic.clone().at(document.in_own_text(start as usize..end as usize));
        }
    }
    diagnostics.sort_by(|a, b| (a.bytes, &a.message).cmp(&(b.bytes, &b.message)));
    diagnostics.dedup();
    diagnostics
}
