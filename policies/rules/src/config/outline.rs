//! A configuration with its preset and its named types filled in, for comparing it with another.

use std::collections::BTreeMap;

use oncegate_guest::guard::Quorum;
use oncegate_guest::{Action, Window, decode};
use serde::Serialize;

use super::document::Document;
use super::reader::{Read, Table};
use super::{Definitions, budget, load, rules};
use crate::NoExtension;
use crate::guard::Then;
use crate::rule::{BudgetRule, Rule};

#[derive(Default, Serialize)]
struct Outline {
    tools: BTreeMap<String, ToolOutline>,
    budgets: BTreeMap<String, BudgetOutline>,
    rules: BTreeMap<String, RuleOutline>,
}

#[derive(Serialize)]
struct ToolOutline {
    action: Action,
    resource: String,
    wide: bool,
    definition_digest: Option<String>,
    #[serde(flatten)]
    rule: Rule,
}

#[derive(Serialize)]
struct BudgetOutline {
    window: Window,
    #[serde(flatten)]
    rule: BudgetRule,
}

#[derive(Serialize)]
struct RuleOutline {
    tools: Option<Vec<String>>,
    after: Option<String>,
    when: Option<String>,
    /// Only a `when` can read the time.
    time_zone: Option<String>,
    then: Option<&'static str>,
    approval: Option<Quorum>,
    budgets: Vec<String>,
    reason: String,
}

/// `None` if it does not load, even as a stored configuration.
pub fn outline(config: &str) -> Option<impl Serialize + use<>> {
    let manifest =
        load::<NoExtension>(config).or_else(|_| load::<NoExtension>(&Document::as_stored(config)));
    let mut outline = Document::new(config).read(budgets_and_rules).ok()?;
    for tool in manifest.ok()?.tools {
        let (rule, _) = decode::<(Rule, NoExtension)>(&tool.rule);
        let oncegate_guest::Tool { name, action, resource, wide, definition_digest, .. } = tool;
        outline.tools.insert(name, ToolOutline { action, resource, wide, definition_digest, rule });
    }
    Some(outline)
}

fn budgets_and_rules(root: &Table<'_>) -> Read<Outline> {
    let time_zone = root.optional("time_zone", budget::time_zone)?.unwrap_or("UTC");
    let mut outline = Outline::default();
    let mut definitions = Definitions::default();
    for item in root.section("budgets")? {
        let budget = budget::read(&item, time_zone)?;
        let own =
            BudgetOutline { window: budget.declared.window.clone(), rule: budget.rule.clone() };
        outline.budgets.insert(item.key.into(), own);
        definitions.budgets.insert(item.key, Some(budget));
    }
    for item in root.section("rules")? {
        let rule = rules::read(&item, &definitions)?;
        let globs = Vec::from_iter(rule.tools.iter().map(|(glob, _)| glob.to_string()));
        let [after, when] = [rule.after, rule.when].map(|text| Some(text?.str().ok()?.to_owned()));
        let (then, approval) = match rule.then {
            Some(Then::Ask(approval)) => (Some("ask"), approval),
            Some(Then::Refuse) => (Some("refuse"), None),
            None => (None, None),
        };
        let own = RuleOutline {
            tools: Some(globs).filter(|globs| !globs.is_empty()),
            after,
            time_zone: when.as_ref().map(|_| time_zone.into()),
            when,
            then,
            approval,
            budgets: rule.budgets.into_iter().map(|budget| budget.name).collect(),
            reason: rule.reason,
        };
        outline.rules.insert(rule.name, own);
    }
    Ok(outline)
}
