//! The inbox: requests by task, and within a task one table for each tool.

use std::collections::BTreeMap;

use oncegate::view::{Forecast, Intent};
use oncegate::{Decimal, Overrun, Result, Role, Time};
use oncegate_api::visible_to;
use serde_json::{Value, json};

use super::Visit;
use super::arguments::{Row, rows};
use super::request::{own_say, reasons};

const PAGE_MAX: usize = 50;
/// A larger call is read on its own page, since nobody may approve what they were not shown.
const TABLE_BYTES_MAX: usize = 8 << 10;
const TABLE_ROWS_MAX: usize = 40;

struct Request {
    intent: Intent,
    /// `None` if it is too large for a table.
    rows: Option<Vec<Row>>,
    reasons: Vec<String>,
}

pub(super) fn inbox(visit: &Visit) -> Result<(&'static str, Value)> {
    let (gate, form) = (&visit.gate, visit.form());
    let mut filter = visible_to(&visit.person.identity);
    (filter.state, filter.text) = (Some("pending".into()), form.get("q").cloned());
    let (mut intents, next) =
        gate.intent_page(&filter, form.get("after").and_then(|id| id.parse().ok()), PAGE_MAX)?;
    gate.add_forecasts(&mut intents)?;
    let count = intents.len();
    let requests = intents.into_iter().map(|intent| {
        let small = intent.arguments.as_ref().filter(|text| text.as_str().len() <= TABLE_BYTES_MAX);
        let rows = small.map(|text| rows(gate, (intent.policy_version, &intent.tool), text));
        Request {
            rows: rows.filter(|rows| rows.len() <= TABLE_ROWS_MAX),
            reasons: reasons(visit, &intent),
            intent,
        }
    });
    let tasks = grouped(requests, |Request { intent, .. }| {
        (intent.task_id, intent.user.clone(), intent.agent.clone())
    });
    let page = json!({
        "tasks": Vec::from_iter(tasks.into_iter().map(|requests| task(visit, requests))),
        "count": count,
        "search": filter.text,
        "is_first": !form.contains_key("after"),
        "later": next.map(|id| visit.query_with("after", id)),
    });
    Ok(("inbox.html", page))
}

/// In the order in which each key first comes.
fn grouped<T, Key: PartialEq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Key,
) -> Vec<Vec<T>> {
    let mut groups: Vec<(Key, Vec<T>)> = Vec::new();
    for item in items {
        let own = key(&item);
        match groups.iter_mut().find(|(other, _)| *other == own) {
            Some((_, group)) => group.push(item),
            None => groups.push((own, vec![item])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

fn task(visit: &Visit, requests: Vec<Request>) -> Value {
    let Some(Request { intent: first, .. }) = requests.first() else { return Value::Null };
    let (title, user, agent) = (first.task_title.clone(), first.user.clone(), first.agent.clone());
    let tables = grouped(requests, |Request { intent, rows, .. }| {
        (intent.tool.clone(), intent.target.clone(), rows.is_some())
    });
    json!({"title": title, "user": user, "agent": agent, "tables": Vec::from_iter(tables.iter().map(|requests| table(visit, requests)))})
}

fn table(visit: &Visit, requests: &[Request]) -> Value {
    let Some(first) = requests.first() else { return Value::Null };
    let all_rows = || requests.iter().map(|request| request.rows.as_deref().unwrap_or_default());
    let is_shared = |row: &&Row| all_rows().all(|rows| rows.contains(row));
    let shared = Vec::from_iter(first.rows.iter().flatten().filter(is_shared));
    let mut columns: Vec<&str> = Vec::new();
    for row in all_rows().flatten().filter(|row| !shared.contains(row)) {
        if !columns.contains(&row.path.as_str()) {
            columns.push(&row.path);
        }
    }
    let share_reasons = requests.iter().all(|request| request.reasons == first.reasons);
    let lines = Vec::from_iter(
        requests.iter().map(|request| line(visit, request, &columns, share_reasons)),
    );
    let (budgets, overruns) = budgets(requests);
    json!({
        "id": first.intent.intent_id,
        "tool": first.intent.tool,
        "target": first.intent.target,
        "risk": requests.iter().map(|request| request.intent.risk).max(),
        "reasons": share_reasons.then_some(&first.reasons),
        "vouches": requests.iter().any(|request| request.intent.approval_vouches),
        "is_shown": first.rows.is_some(),
        "has_answer": lines.iter().any(|line| line.get("may_tick") == Some(&Value::Bool(true))),
        "shared": shared,
        "columns": columns,
        "lines": lines,
        "totals": totals(all_rows().flatten()),
        "budgets": budgets,
        "overruns": json!(overruns).to_string(),
    })
}

fn line(
    visit: &Visit,
    Request { intent, rows, reasons }: &Request,
    columns: &[&str],
    share_reasons: bool,
) -> Value {
    let identity = &visit.person.identity;
    let has_approved = intent.approvers.iter().any(|approval| approval.is_by(&identity.name));
    let has_say = own_say(visit).approver.is_some_and(|approver| {
        let person = oncegate::Approval {
            name: approver.name,
            groups: approver.groups,
            at: Time::default(),
            passkey: true,
        };
        identity.has(&[Role::Approver]) && intent.quorum.admits(&person, &intent.user).is_ok()
    });
    let cells = columns.iter().map(|path| rows.iter().flatten().find(|row| row.path == *path));
    json!({
        "id": intent.intent_id,
        "hash": intent.args_hash,
        "summary": if intent.summary.is_empty() { &intent.tool } else { &intent.summary },
        "cells": Vec::from_iter(cells),
        "reasons": (!share_reasons).then_some(reasons),
        "earlier": intent.earlier.last().map(|earlier| &earlier.state),
        "has_approved": has_approved,
        "approvals": (intent.quorum.count > 1).then_some([intent.approvers.len(), intent.quorum.count.into()]),
        "may_tick": rows.is_some() && has_say && !has_approved,
        "money": json!(totals(rows.iter().flatten())).to_string(),
    })
}

/// By unit.
fn totals<'r>(rows: impl Iterator<Item = &'r Row>) -> BTreeMap<&'r str, String> {
    let mut sums = BTreeMap::<_, Decimal>::new();
    for (amount, unit) in rows.filter_map(|row| row.money.as_ref()) {
        let sum = sums.entry(unit.as_str()).or_default();
        *sum = sum.saturating_add(amount.parse().unwrap_or_default());
    }
    sums.into_iter().map(|(unit, sum)| (unit, sum.to_string())).collect()
}

/// Each counter that all of `requests` together would overrun, and the names of those that ask.
fn budgets(requests: &[Request]) -> (Vec<Value>, Vec<&str>) {
    let forecasts = requests.iter().flat_map(|request| &request.intent.forecast);
    let (mut over, mut asking) = (Vec::new(), Vec::new());
    for charges in grouped(forecasts, |forecast| (&forecast.budget, forecast.owner, &forecast.unit))
    {
        let Some(&Forecast { budget, unit, before, overrun, .. }) = charges.first() else {
            continue;
        };
        let needed = charges
            .iter()
            .fold(Decimal::ZERO, |sum, charge| sum.saturating_add(charge.before - charge.after));
        if needed > *before {
            over.push(json!({"budget": budget, "unit": unit, "left": before.max(&Decimal::ZERO), "needed": needed, "overrun": overrun}));
            if *overrun == Overrun::Ask && !asking.contains(&budget.as_str()) {
                asking.push(budget);
            }
        }
    }
    (over, asking)
}
