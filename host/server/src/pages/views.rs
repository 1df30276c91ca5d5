//! The pages that look back: a person's own answers, the audit log and the gate's state.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use oncegate::audit::Search;
use oncegate::{Error, Event, Record, Result, Role, Time};
use serde_json::{Value, json};

use super::Visit;
use super::arguments::{Row, plain_rows};

const BALANCES_PAGE: usize = 100;

type Page = Result<(&'static str, Value)>;

pub(super) fn answers(visit: &Visit) -> Page {
    let (gate, name) = (&visit.gate, &visit.person.identity.name);
    let mut search = Search::default();
    search.agent = Some(name.clone());
    search.before =
        Some(visit.form().get("before").and_then(|seq| seq.parse().ok()).unwrap_or(u64::MAX));
    search.limit = NonZeroU16::new(50);
    let found = gate.search_audit(&search)?;
    let is_answer = |record: &&Record| {
        matches!(record.event, Event::Approve | Event::Reject) && record.reason_code.is_some()
    };
    let answers = found.items.iter().filter(is_answer).map(|record| {
        let intent = record.intent_id.and_then(|id| gate.intent(id).ok());
        let (summary, state) = intent.map(|intent| (intent.summary, intent.state)).unzip();
        json!({"summary": summary, "state": state, "record": record})
    });
    let mut grants = Vec::new();
    let mut after = None;
    loop {
        let (page, next) = gate.grants(after)?;
        grants.extend(
            page.into_iter()
                .filter(|grant| grant.approvers.iter().any(|approval| approval.is_by(name))),
        );
        after = next.filter(|_| grants.len() < 100);
        if after.is_none() {
            break;
        }
    }
    let older = found.next.map(|seq| visit.query_with("before", seq));
    Ok((
        "answers.html",
        json!({"answers": Vec::from_iter(answers), "grants": grants, "older": older}),
    ))
}

pub(super) fn audit(visit: &Visit) -> Page {
    let form = visit.form();
    let given = |name: &str| form.get(name).cloned();
    let day =
        |name: &str| given(name).map(|day| format!("{day}T00:00:00Z").parse::<Time>()).transpose();
    let invalid = |what: &str| Error::Invalid(format!("the search's {what} is malformed"));
    let mut search = Search::default();
    (search.user, search.agent, search.tool) = (given("user"), given("agent"), given("tool"));
    search.code = given("code").map(|code| code.to_uppercase().as_str().into());
    search.intent =
        given("intent").map(|id| id.parse()).transpose().map_err(|_| invalid("intent id"))?;
    search.since = day("from").map_err(|_| invalid("first day"))?;
    search.until = day("to").map_err(|_| invalid("last day"))?.map(|day| day.plus_seconds(86_400));
    search.before = Some(given("before").and_then(|seq| seq.parse().ok()).unwrap_or(u64::MAX));
    search.limit = NonZeroU16::new(50);
    let found = visit.gate.search_audit(&search)?;
    let older = found.next.map(|seq| visit.query_with("before", seq));
    let records: Vec<_> = found.items.into_iter().map(record).collect();
    Ok(("audit.html", json!({"form": form, "records": records, "older": older})))
}

pub(super) fn gate(visit: &Visit) -> Page {
    let (gate, after) = (&visit.gate, visit.query.strip_prefix("after="));
    let balances = gate.balances(after, BALANCES_PAGE)?;
    let more = balances.get(BALANCES_PAGE - 1).map(|last| &last.cursor);
    let shown = balances
        .iter()
        .map(|balance| json!({"window": balance.window.to_string(), "balance": balance}));
    Ok((
        "gate.html",
        json!({
            "may_switch": visit.person.identity.has(&[Role::Operator]),
            "balances": shown.collect::<Vec<_>>(),
            "more": more,
            "entry": gate.policies()?.into_iter().find(|policy| policy.active),
            "policy": gate.active_policy()?.details(),
        }),
    ))
}

fn record(mut record: Record) -> Value {
    let has_secrets = record.replayable == Some(false);
    let shown = plain_rows(record.personal.arguments.take().as_ref(), has_secrets);
    let approved = record
        .personal
        .approved_arguments
        .take()
        .map(|approved| plain_rows(Some(&approved), has_secrets));
    let mut sides = BTreeMap::<&str, [Option<&Row>; 2]>::new();
    for (is_shown, row) in
        approved.iter().flatten().map(|row| (false, row)).chain(shown.iter().map(|row| (true, row)))
    {
        let [before, after] = sides.entry(&row.path).or_default();
        *(if is_shown { after } else { before }) = Some(row);
    }
    let compared = sides.iter().filter(|_| approved.is_some()).map(|(path, [approved, shown])| {
        let differs = approved != shown || record.personal.fields.iter().any(|field| field == path);
        json!({"path": path, "approved": approved, "shown": shown, "differs": differs})
    });
    json!({"compared": compared.collect::<Vec<_>>(), "arguments": shown, "record": record})
}
