//! The gate's state. Its switches work whatever else does not load.

use oncegate::view::Balance;
use oncegate::{Decimal, Gate, Result, Role, audit};
use serde_json::{Value, json};

use super::{Page, Visit};

const BALANCES_PAGE: usize = 100;
const BALANCES_READ_MAX: usize = 20_000;
const REPORTED_RECORDS: u64 = 5000;
const REPORTED_RULES: usize = 10;

pub(super) fn gate(visit: &Visit) -> Page {
    let gate = &visit.gate;
    let mut page = json!({"may_switch": visit.person.identity.has(&[Role::Operator]), "freezes": gate.freezes()?});
    if let (Some(members), false) = (page.as_object_mut(), visit.is_live) {
        for (name, part) in
            [("budgets", budgets(visit)), ("asks", asks(gate)), ("active", policy(gate))]
        {
            members.insert(
                name.into(),
                part.unwrap_or_else(|error| json!({"fault": error.to_string()})),
            );
        }
    }
    Ok(("gate.html", page))
}

/// The fullest come first.
fn budgets(visit: &Visit) -> Result<Value> {
    let form = visit.form();
    let text = form.get("search").map(|text| text.to_lowercase()).unwrap_or_default();
    let mut balances =
        visit.gate.balances(form.get("after").map(String::as_str), BALANCES_READ_MAX + 1)?;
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
    balances.sort_by_cached_key(|balance| {
        let share = balance.spent.checked_div(room(balance)).unwrap_or(Decimal::MAX);
        (std::cmp::Reverse(share), balance.budget.clone(), balance.owner.clone())
    });
    let skipped = form.get("skip").and_then(|count| count.parse().ok()).unwrap_or(0_usize);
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
    Ok(json!({"rows": Vec::from_iter(rows), "more": more, "search": form.get("search")}))
}

fn asks(gate: &Gate) -> Result<Value> {
    let archived = gate.archive_extent()?.map_or(0, |(_, length)| length);
    let length = gate.brief_status()?.audit_records;
    let after = length.saturating_sub(REPORTED_RECORDS).max(archived);
    let mut report = audit::report(gate, after, None)?;
    report.rules.truncate(REPORTED_RULES);
    Ok(json!({"records": length.saturating_sub(after), "report": report}))
}

fn policy(gate: &Gate) -> Result<Value> {
    let entry = gate.policies()?.into_iter().find(|policy| policy.active);
    Ok(json!({"entry": entry, "policy": gate.active_policy()?.details()}))
}
