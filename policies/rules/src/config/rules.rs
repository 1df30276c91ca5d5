//! `[rules.NAME]` as it is written, before it is held against any tool.

use std::ops::Range;

use glob::Pattern;
use oncegate_guest::Diagnostic;
use oncegate_guest::guard::Quorum;

use super::reader::{Item, Read, Table, check_name, suggest};
use super::{Definitions, tool};
use crate::guard::Then;
use crate::rule::{BudgetRule, Per};
use crate::when::{Flaw, Syntax};

const KEYS: [&str; 7] = ["tools", "after", "when", "then", "approval", "reason", "budgets"];

pub(super) struct Written<'t> {
    pub(super) item: Item<'t>,
    pub(super) name: String,
    /// Every tool, if there are none.
    pub(super) tools: Vec<(Pattern, Item<'t>)>,
    pub(super) after: Option<Item<'t>>,
    pub(super) when: Option<Item<'t>>,
    pub(super) reason: String,
    pub(super) then: Option<Then>,
    pub(super) budgets: Vec<BudgetRule>,
}

pub(super) fn read<'t>(item: &Item<'t>, definitions: &Definitions<'t>) -> Read<Written<'t>> {
    let name = check_name(item.key).map_err(|error| error.at(item.key_span.clone()))?;
    let table = item.table()?;
    table.only(&KEYS, "a rule")?;
    let tools = table.optional("tools", |tools| {
        let globs = tools.list(|glob| Ok((pattern(glob)?, glob.clone())))?;
        if globs.is_empty() {
            Err(tools.error("this list names no tool").help("leave `tools` out for every tool"))
        } else {
            Ok(globs)
        }
    })?;
    let budgets =
        table.optional("budgets", |names| names.list(|name| budget(name, definitions)))?;
    let budgets = budgets.unwrap_or_default();
    let then = then(&table, !budgets.is_empty())?;
    table.optional("after", Item::name)?;
    table.optional("when", Item::str)?;
    if let (Some(after), false) = (table.get("after"), budgets.is_empty()) {
        return Err(after
            .key_error("a rule that charges a budget cannot have `after`")
            .help("make it two rules"));
    }
    let reason = match (table.optional("reason", Item::str)?, &then) {
        (Some(reason), _) => reason.into(),
        (None, Some(Then::Refuse)) => format!("the rule `{name}` refuses the call"),
        (None, _) => format!("the rule `{name}` asks for one"),
    };
    Ok(Written {
        item: item.clone(),
        name,
        tools: tools.unwrap_or_default(),
        after: table.get("after").cloned(),
        when: table.get("when").cloned(),
        reason,
        then,
        budgets,
    })
}

impl Written<'_> {
    pub(super) fn is_about(&self, tool: &str) -> bool {
        self.tools.is_empty() || self.tools.iter().any(|(glob, _)| glob.matches(tool))
    }

    /// Whether a tool's own `approval` says who answers its ask.
    pub(super) fn asks_its_approvers(&self) -> bool {
        matches!(self.then, Some(Then::Ask(None)))
    }

    pub(super) fn syntax(&self, config: &str) -> Read<Option<Syntax>> {
        let parse = |when: &Item<'_>| {
            Syntax::parse(when.str()?).map_err(|flaw| self.diagnostic(flaw, config))
        };
        self.when.as_ref().map(parse).transpose()
    }

    pub(super) fn diagnostic(
        &self,
        Flaw { message, help, bytes }: Flaw,
        config: &str,
    ) -> Diagnostic {
        let place = self.when.as_ref().map(|when| place_in(when, bytes, config));
        Diagnostic { help, ..Diagnostic::new(message).at(place.unwrap_or_default()) }
    }
}

/// The whole string, if it has escapes that move its text about.
fn place_in(string: &Item<'_>, bytes: Range<usize>, config: &str) -> Range<usize> {
    let span = string.value.span();
    let written = config.get(span.clone()).unwrap_or_default();
    match string.str().ok().and_then(|text| written.find(text)) {
        Some(start) => span.start + start + bytes.start..span.start + start + bytes.end,
        None => span,
    }
}

fn pattern(glob: &Item<'_>) -> Read<Pattern> {
    Pattern::new(glob.str()?).map_err(|error| glob.error(format!("this is no glob: {}", error.msg)))
}

fn then(table: &Table<'_>, charges: bool) -> Read<Option<Then>> {
    let word = if charges { table.get("then") } else { Some(table.required("then", "\"ask\"")?) };
    if let Some(word) = word.filter(|word| word.str().is_ok_and(|word| word == "allow")) {
        return Err(word
            .error("a rule never allows")
            .help("narrow the `when` of the rule that asks or refuses"));
    }
    let asks = word.map(|word| word.choice(&[("ask", true), ("refuse", false)])).transpose()?;
    match (asks, table.get("approval")) {
        (Some(true), approval) => {
            let quorum = approval.map(tool::quorum).transpose()?;
            let quorum = quorum.map(|own| Quorum {
                count: own.count,
                groups: own.groups,
                user_counts: own.user_counts,
            });
            Ok(Some(Then::Ask(quorum)))
        }
        (_, Some(approval)) => Err(approval.key_error("`approval` needs `then = \"ask\"`")),
        (asks, None) => Ok(asks.map(|_| Then::Refuse)),
    }
}

fn budget(name: &Item<'_>, definitions: &Definitions<'_>) -> Read<BudgetRule> {
    let text = name.str()?;
    let Some(Some(budget)) = definitions.budgets.get(text) else {
        let error = name.error(format!("this layer has no budget named `{text}` that loads"));
        return Err(suggest(error, text, definitions.budgets.keys().copied()));
    };
    if matches!(budget.rule.per, Per::Field(_)) || budget.rule.stated_limit.is_some() {
        return Err(name.error(format!(
            "a rule cannot charge `{text}`, which is per field or takes its limit from an attribute"
        )));
    }
    Ok(budget.rule.clone())
}
