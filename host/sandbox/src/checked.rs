//! Turns a guest's answers into the host's types, and faults any that break the contract.

use std::collections::BTreeMap;

use oncegate_core::{
    Action, Budget, Code, Decimal, Decision, Diagnostic, Manifest, Overrun, Quorum, Risk, Time,
    Tool, Window,
};

use crate::contract::guest;
use crate::{Cost, Evaluation, Fault, LoadError, Stop};

const NAME_BYTES_MAX: usize = 256;
const TEXT_BYTES_MAX: usize = 4096;
const COUNTERS_MAX: usize = 64;
const GROUPS_MAX: usize = 256;
const SCALE_MAX: u8 = 12;
const STEPS_LIMIT: u64 = 1 << 53;

pub(crate) fn manifest(manifest: guest::Manifest, config: &str) -> Result<Manifest, Fault> {
    let mut declared = Manifest::default();
    let Manifest { tools, budgets, .. } = &mut declared;
    for tool in manifest.tools {
        require(
            tool.secrets.iter().all(|p| p.starts_with('/')),
            "a secret that is not a JSON Pointer",
        )?;
        let checked = Tool {
            action: match tool.action {
                guest::Action::Read => Action::Read,
                guest::Action::Write => Action::Write,
                guest::Action::Send => Action::Send,
                guest::Action::Delete => Action::Delete,
                guest::Action::Execute => Action::Execute,
            },
            resource: name(tool.resource)?,
            risk: risk(tool.risk),
            wide: tool.wide,
            secrets: tool.secrets,
            definition_digest: tool.definition_digest.map(name).transpose()?,
            rule: tool.rule,
        };
        require(tools.insert(name(tool.name)?, checked).is_none(), "two tools of one name")?;
    }
    for budget in manifest.budgets {
        add_budget(budgets, budget)?;
    }
    declared.warnings = diagnostics(manifest.warnings, config);
    Ok(declared)
}

pub(crate) fn add_budget(
    budgets: &mut BTreeMap<String, Budget>,
    budget: guest::Budget,
) -> Result<(), Fault> {
    let limit = |limit: guest::Amount| Ok((name(limit.unit)?, decimal(limit.steps, limit.scale)?));
    let checked = Budget {
        window: window(budget.window)?,
        overrun: match budget.overrun {
            guest::Overrun::Deny => Overrun::Deny,
            guest::Overrun::Ask => Overrun::Ask,
        },
        limits: budget.limits.into_iter().map(limit).collect::<Result<_, Fault>>()?,
    };
    require(budgets.insert(name(budget.name)?, checked).is_none(), "two budgets of one name")
}

pub(crate) fn refused_config(errors: Vec<guest::Diagnostic>, config: &str) -> LoadError {
    if errors.is_empty() {
        return Fault::Module("the module refused the configuration and gave no reason".into())
            .into();
    }
    LoadError::Config(diagnostics(errors, config))
}

fn diagnostics(diagnostics: Vec<guest::Diagnostic>, config: &str) -> Vec<Diagnostic> {
    let checked = diagnostics.into_iter().map(|diagnostic| Diagnostic {
        message: format!("{:.1000}", diagnostic.message),
        help: diagnostic.help.map(|help| format!("{help:.1000}")),
        bytes: (diagnostic.bytes.map(|(start, end)| start as usize..end as usize))
            .filter(|bytes| config.get(bytes.clone()).is_some()),
    });
    checked.collect()
}

pub(crate) fn refusal(refusal: guest::Refusal) -> Stop {
    let code = Code::from(refusal.code.as_str());
    if !code.is_for_guests() {
        return Fault::Module(
            "the module refused with a code that is malformed or the gate's own".into(),
        )
        .into();
    }
    // Cut, not faulted: an agent can lengthen a field's path at will.
    let mut decision = Decision::new(code, cut(refusal.message));
    decision.field = refusal.field.map(cut);
    Stop::Refused(Box::new(decision))
}

pub(crate) fn terms(terms: guest::Terms) -> Result<Evaluation, Fault> {
    let costs = costs(terms.charges)?;
    Ok(Evaluation {
        risk: risk(terms.risk),
        summary: cut(terms.summary),
        ask: terms.ask.map(cut),
        quorum: quorum(terms.quorum)?,
        costs,
        conditions: Default::default(),
    })
}

/// Added up, one for each counter.
pub(crate) fn costs(charges: Vec<guest::Charge>) -> Result<Vec<Cost>, Fault> {
    let mut costs: Vec<Cost> = Vec::new();
    for guest::Charge { budget, owner, amount, limit } in charges {
        let cost = Cost {
            budget,
            owner,
            limit: decimal(limit, amount.scale)?,
            amount: decimal(amount.steps, amount.scale)?,
            unit: name(amount.unit)?,
        };
        let same_counter = |other: &&mut Cost| {
            (&other.budget, &other.owner, &other.unit) == (&cost.budget, &cost.owner, &cost.unit)
        };
        match costs.iter_mut().find(same_counter) {
            Some(sum) => {
                sum.amount = sum.amount.saturating_add(cost.amount);
                sum.limit = sum.limit.min(cost.limit);
            }
            None => costs.push(cost),
        }
        require(costs.len() <= COUNTERS_MAX, "charges to more than 64 counters")?;
    }
    Ok(costs)
}

pub(crate) fn quorum(
    guest::Quorum { count, groups, user_counts }: guest::Quorum,
) -> Result<Quorum, Fault> {
    require(count > 0, "a quorum of nobody")?;
    require(groups.len() <= GROUPS_MAX, "more than 256 groups")?;
    let groups = groups.into_iter().map(name).collect::<Result<_, _>>()?;
    Ok(Quorum::new(count, groups, user_counts))
}

fn risk(risk: guest::Risk) -> Risk {
    match risk {
        guest::Risk::Low => Risk::Low,
        guest::Risk::Medium => Risk::Medium,
        guest::Risk::High => Risk::High,
        guest::Risk::Critical => Risk::Critical,
    }
}

fn window(window: guest::Window) -> Result<Window, Fault> {
    let window = match window {
        guest::Window::Day(zone) => Window::Day(zone),
        guest::Window::Week(zone) => Window::Week(zone),
        guest::Window::Month(zone) => Window::Month(zone),
        guest::Window::Rolling(seconds) => Window::Rolling(seconds),
        guest::Window::Lifetime => Window::Lifetime,
    };
    require(window != Window::Rolling(0), "a rolling window of no length")?;
    require(window.start(Time::default()).is_ok(), "a time zone that the gate does not know")?;
    Ok(window)
}

pub(crate) fn decimal(steps: u64, scale: u8) -> Result<Decimal, Fault> {
    require(
        steps < STEPS_LIMIT && scale <= SCALE_MAX,
        "an amount beyond 2^53 steps or 12 decimals",
    )?;
    Ok(Decimal::from_i128_with_scale(steps.into(), scale.into()))
}

pub(crate) fn name(name: String) -> Result<String, Fault> {
    require((1..=NAME_BYTES_MAX).contains(&name.len()), "a name that is empty or over 256 bytes")?;
    Ok(name)
}

pub(crate) fn cut(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
    text
}

pub(crate) fn require(holds: bool, breach: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Module(format!("the module returned {breach}"))) }
}
