//! The gate's state. Its switches work whatever else does not load, since each other part of the
//! page is fetched by itself.

use std::collections::{BTreeMap, BTreeSet};

use oncegate::view::Balance;
use oncegate::{Decimal, Error, Gate, Result, Role, Time, audit};
use serde_json::{Value, json};

use super::{Page, Visit};

const BALANCES_PAGE: usize = 100;
const BALANCES_READ_MAX: usize = 20_000;
const REPORTED_RULES: usize = 10;
/// The names on offer are those in so many of the latest records.
const NAMING_RECORDS: u64 = 1000;
const DAY_SECONDS: i64 = 86_400;

struct Period {
    /// As `oncegate report --since` takes it.
    name: &'static str,
    words: &'static str,
    days: Option<i64>,
}

const USUAL_PERIOD: &str = "30d";
const PERIODS: [Period; 4] = [
    Period { name: "1d", words: "the last day", days: Some(1) },
    Period { name: "7d", words: "the last 7 days", days: Some(7) },
    Period { name: "30d", words: "the last 30 days", days: Some(30) },
    Period { name: "all", words: "the whole log", days: None },
];

pub(super) fn gate(visit: &Visit) -> Page {
    let chosen = period(visit).ok().map(|period| period.name);
    let periods = PERIODS.iter().map(|Period { name, words, .. }| {
        json!({"words": words, "query": visit.query_with("period", name), "is_chosen": chosen == Some(*name)})
    });
    let page = json!({
        "may_switch": visit.person.identity.has(&[Role::Operator]),
        "freezes": visit.gate.freezes()?,
        "freeze_count": visit.gate.admin().brief_status()?.freeze_count,
        "periods": Vec::from_iter(periods),
        "form": visit.form(),
    });
    Ok(("gate.html", page))
}

pub(super) fn part(visit: &Visit) -> Page {
    let part = match visit.id.as_str() {
        "budgets" => budgets(visit),
        "asks" => asks(visit),
        "policy" => policy(&visit.gate),
        "names" => names(&visit.gate),
        _ => return Err(Error::NotFound("there is no page at this address".into())),
    };
    let mut page = part.unwrap_or_else(|error| json!({"fault": error.to_string()}));
    if let Some(members) = page.as_object_mut() {
        members.insert("part".into(), visit.id.as_str().into());
    }
    Ok(("gate-parts.html", page))
}

/// The fullest come first.
fn budgets(visit: &Visit) -> Result<Value> {
    let form = visit.form();
    let text = form.get("search").map(|text| text.to_lowercase()).unwrap_or_default();
    let mut balances = visit
        .gate
        .admin()
        .balances(form.get("after").map(String::as_str), BALANCES_READ_MAX + 1)?;
    let is_cut = balances.len() > BALANCES_READ_MAX;
    balances.truncate(BALANCES_READ_MAX);
    let unread = balances.last().filter(|_| is_cut).map(|last| last.cursor.clone());
    let room = |balance: &Balance| balance.limit.saturating_add(balance.raised);
    balances.retain(|balance| {
        [Some(&balance.budget), balance.owner.as_ref()]
            .into_iter()
            .flatten()
            .any(|own| own.to_lowercase().contains(&text))
    });
    if text.is_empty() {
        balances.retain(|balance| !balance.spent.is_zero() || !balance.raised.is_zero());
    }
    balances.sort_by_cached_key(|balance| {
        let share = balance.spent.checked_div(room(balance)).unwrap_or(Decimal::MAX);
        (std::cmp::Reverse(share), balance.budget.clone(), balance.owner.clone())
    });
    let skipped = visit.parsed("skip", "a whole number")?.unwrap_or(0_usize);
    let next = skipped.saturating_add(BALANCES_PAGE);
    let further = unread.map(|cursor| {
        url::form_urlencoded::Serializer::new(String::new())
            .append_pair("search", &text)
            .append_pair("after", &cursor)
            .finish()
    });
    let more = (balances.len() > next).then(|| visit.query_with("skip", next)).or(further);
    let rows = balances.iter().skip(skipped).take(BALANCES_PAGE).map(|balance| {
        json!({"window": balance.window.to_string(), "room": room(balance), "is_over": balance.spent > room(balance), "balance": balance})
    });
    Ok(
        json!({"rows": Vec::from_iter(rows), "more": more, "search": form.get("search"), "is_past_the_end": skipped > 0 || form.contains_key("after")}),
    )
}

fn period(visit: &Visit) -> Result<&'static Period> {
    let name = visit.form().remove("period").unwrap_or(USUAL_PERIOD.into());
    let period = PERIODS.iter().find(|period| period.name == name);
    period
        .ok_or_else(|| Error::Invalid("`period` in the address must be 1d, 7d, 30d or all".into()))
}

fn asks(visit: &Visit) -> Result<Value> {
    let gate = &visit.gate;
    let period = period(visit)?;
    let since = period.days.map(|days| gate.now().plus_seconds(-days * DAY_SECONDS));
    let after = since.map_or(Ok(0), |since| last_record_well_before(gate, since))?;
    let mut report = audit::report(gate, after, since)?;
    report.rules.truncate(REPORTED_RULES);
    Ok(json!({"words": period.words, "since": since.map(|_| period.name), "report": report}))
}

/// Steps back from the end, so that a short period reads little of a long log.
fn last_record_well_before(gate: &Gate, since: Time) -> Result<u64> {
    // The log is in order of time only as far as its writers' clocks agree.
    let edge = since.plus_seconds(-DAY_SECONDS);
    let length = gate.admin().brief_status()?.audit_records;
    let mut distance = 1;
    while distance < length {
        let after = length - distance;
        if gate.audit().records(after, 1)?.first().is_some_and(|record| record.ts < edge) {
            return Ok(after);
        }
        distance *= 2;
    }
    Ok(0)
}

/// For each scope of a freeze, the names that have lately called.
fn names(gate: &Gate) -> Result<Value> {
    let archived = gate.audit().archive_extent()?.map_or(0, |(_, length)| length);
    let length = gate.admin().brief_status()?.audit_records;
    let after = length.saturating_sub(NAMING_RECORDS).max(archived);
    let mut names = BTreeMap::from(["agent", "user", "tool"].map(|scope| (scope, BTreeSet::new())));
    let mut add = |scope, name: Option<String>| names.entry(scope).or_default().extend(name);
    for record in gate.audit().records(after, NAMING_RECORDS as usize)? {
        if record.personal.arguments.is_some() {
            add("agent", record.personal.actor);
            add("user", record.personal.acting_on_behalf_of);
        }
    }
    if let Ok(policy) = gate.active_policy() {
        policy.manifest.tools.keys().for_each(|tool| add("tool", Some(tool.clone())));
    }
    Ok(json!({"names": names}))
}

fn policy(gate: &Gate) -> Result<Value> {
    let entries =
        Vec::from_iter(gate.admin().policies()?.into_iter().filter(|policy| policy.active));
    Ok(json!({"entries": entries, "policy": gate.active_policy()?.details()}))
}
