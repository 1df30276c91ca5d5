//! One tool's requests in one task: what they share, what differs, and what they add up to.

use std::collections::{BTreeMap, BTreeSet};

use oncegate::view::{Forecast, Intent};
use oncegate::{Approval, Decimal, Overrun, Reason, Role, Time};
use serde_json::{Value, json};

use super::Visit;
use super::arguments::{Row, without_indexes};
use super::request::{OVERWRITES, has_approved};

/// In characters, what the columns may take beside the heading on a wide screen.
const COLUMNS_WIDTH_MAX: usize = 72;
/// A longer value wraps.
const CELL_WIDTH_MAX: usize = 32;

pub(super) struct Request {
    pub(super) intent: Intent,
    /// `None` if it is too large for a table.
    pub(super) rows: Option<Vec<Row>>,
    pub(super) reasons: Vec<String>,
}

/// What all the requests of a table have in common.
struct Common<'r> {
    columns: Vec<&'r str>,
    reasons: Vec<&'r String>,
    asks: Vec<Reason>,
}

/// In the order in which each group first comes.
pub(super) fn grouped<T>(
    items: impl IntoIterator<Item = T>,
    belong_together: impl Fn(&T, &T) -> bool,
) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let takes_it =
            |group: &&mut Vec<T>| group.first().is_some_and(|first| belong_together(first, &item));
        match groups.iter_mut().find(takes_it) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// `elsewhere` counts the requests that belong here, and that the page leaves out.
pub(super) fn table(visit: &Visit, requests: &[Request], elsewhere: usize) -> Value {
    let Some(first) = requests.first() else { return Value::Null };
    let is_shared = |row: &&Row| requests.iter().all(|request| request.rows().contains(row));
    let shared = Vec::from_iter(first.rows().iter().filter(is_shared));
    let mut common = Common {
        columns: Vec::new(),
        reasons: first.reasons.iter().collect(),
        asks: first.asks().collect(),
    };
    for request in requests {
        common.reasons.retain(|reason| request.reasons.contains(reason));
        common.asks.retain(|ask| request.asks().any(|own| own == *ask));
        for row in request.rows().iter().filter(|row| !shared.contains(row)) {
            if !common.columns.contains(&row.path.as_str()) {
                common.columns.push(&row.path);
            }
        }
    }
    let width: usize = common.columns.iter().map(|path| column_width(requests, path)).sum();
    let fields = BTreeSet::from_iter(money(requests).map(|amount| amount.field));
    json!({
        "id": first.intent.intent_id,
        "tool": first.intent.tool,
        "target": first.intent.target,
        "risk": requests.iter().map(|request| request.intent.risk).max(),
        "reasons": common.reasons,
        "vouches": requests.iter().any(|request| request.intent.approval_vouches),
        "is_shown": first.rows.is_some(),
        "has_answer": requests.iter().any(|request| request.may_be_ticked(visit)),
        "shared": shared,
        "columns": common.columns,
        "fits": width <= COLUMNS_WIDTH_MAX,
        "lines": Vec::from_iter(requests.iter().map(|request| line(visit, request, &common))),
        "elsewhere": elsewhere,
        "totals": totals(requests),
        "names_totals": fields.len() > 1,
        "budgets": short_budgets(requests),
    })
}

impl Request {
    fn rows(&self) -> &[Row] {
        self.rows.as_deref().unwrap_or_default()
    }

    /// Which item of a list asks makes no other reason.
    fn asks(&self) -> impl Iterator<Item = Reason> {
        self.intent.asks.iter().cloned().map(|mut ask| {
            ask.field = ask.field.as_deref().map(without_indexes);
            ask
        })
    }

    fn may_be_ticked(&self, visit: &Visit) -> bool {
        let identity = &visit.person.identity;
        let approver = oncegate::Approver::from(identity);
        let person = Approval {
            name: approver.name,
            groups: approver.groups,
            at: Time::default(),
            passkey: true,
            credential: None,
        };
        self.rows.is_some()
            && identity.has(&[Role::Approver])
            && self.intent.quorum.admits(&person, &self.intent.user).is_ok()
            && !has_approved(visit, &self.intent)
    }
}

fn line(visit: &Visit, request: &Request, common: &Common<'_>) -> Value {
    let intent = &request.intent;
    let cell = |path: &&str| request.rows().iter().find(|row| row.path == *path);
    // The script adds these up for the rows that are ticked.
    let mut amounts = BTreeMap::<String, Vec<Decimal>>::new();
    for amount in money(std::slice::from_ref(request)) {
        amounts.entry(amount.total_name()).or_default().push(amount.value);
    }
    for forecast in &intent.forecast {
        amounts.entry(counter_name(forecast)).or_default().push(charge(forecast));
    }
    json!({
        "id": intent.intent_id,
        "hash": intent.args_hash,
        "summary": if intent.summary.is_empty() { &intent.tool } else { &intent.summary },
        "cells": Vec::from_iter(common.columns.iter().map(cell)),
        "reasons": Vec::from_iter(request.reasons.iter().filter(|own| !common.reasons.contains(own))),
        "has_own_reason": request.asks().any(|ask| !common.asks.contains(&ask)),
        "overwrites": intent.context.contains_key(OVERWRITES),
        "earlier": intent.earlier.last().map(|earlier| &earlier.state),
        "has_approved": has_approved(visit, intent),
        "approvals": intent.approvers.len(),
        "needs": intent.quorum.people(),
        "may_tick": request.may_be_ticked(visit),
        "amounts": json!(amounts).to_string(),
    })
}

fn column_width(requests: &[Request], path: &str) -> usize {
    let cells = requests.iter().flat_map(Request::rows).filter(|row| row.path == path);
    let widths = cells.map(|row| match &row.money {
        Some(money) => money.amount.len() + 1 + money.unit.len(),
        None => row.text.chars().count(),
    });
    let padding = 3;
    widths.max().unwrap_or_default().min(CELL_WIDTH_MAX).max(path.len()) + padding
}

struct Amount<'r> {
    /// The same for each item of a list.
    field: String,
    unit: &'r str,
    value: Decimal,
}

impl Amount<'_> {
    fn total_name(&self) -> String {
        format!("total {} {}", self.unit, self.field)
    }
}

fn money(requests: &[Request]) -> impl Iterator<Item = Amount<'_>> {
    requests.iter().flat_map(Request::rows).filter_map(|row| {
        let money = row.money.as_ref()?;
        let value = money.amount.parse().ok()?;
        Some(Amount { field: without_indexes(&row.path), unit: &money.unit, value })
    })
}

/// One for each field and unit, since an old price and a new one add up to nothing.
fn totals(requests: &[Request]) -> Vec<Value> {
    let groups = grouped(money(requests), |one, other| one.total_name() == other.total_name());
    let total = |amounts: &Vec<Amount<'_>>| {
        let first = amounts.first()?;
        let sum = sum(amounts.iter().map(|amount| amount.value));
        Some(
            json!({"name": first.total_name(), "field": first.field, "unit": first.unit, "sum": sum}),
        )
    };
    groups.iter().filter_map(total).collect()
}

/// Each counter that all of `requests` together would overrun.
fn short_budgets(requests: &[Request]) -> Vec<Value> {
    let forecasts = requests.iter().flat_map(|request| &request.intent.forecast);
    let counters = grouped(forecasts, |one, other| counter_name(one) == counter_name(other));
    let shortfall = |forecasts: &Vec<&Forecast>| {
        let first = forecasts.first()?;
        let needed = sum(forecasts.iter().copied().map(charge));
        (needed > first.before).then(|| {
            json!({
                "name": counter_name(first),
                "budget": first.budget,
                "unit": first.unit,
                "left": first.before.max(Decimal::ZERO),
                "needed": needed,
                "asks": first.overrun == Overrun::Ask,
            })
        })
    };
    counters.iter().filter_map(shortfall).collect()
}

fn counter_name(forecast: &Forecast) -> String {
    format!("budget {} {} {}", forecast.owner, forecast.unit, forecast.budget)
}

fn charge(forecast: &Forecast) -> Decimal {
    forecast.before.saturating_sub(forecast.after)
}

fn sum(amounts: impl Iterator<Item = Decimal>) -> Decimal {
    amounts.fold(Decimal::ZERO, Decimal::saturating_add)
}
