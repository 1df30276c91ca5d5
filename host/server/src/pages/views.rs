//! What each page shows.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use oncegate::audit::Search;
use oncegate::view::Intent;
use oncegate::{Approver, Error, Record, Result, Role, Time};
use oncegate_api::{intent_id, visible_to};
use serde_json::{Value, json};

use super::Visit;
use super::render::rows;

const INBOX_MAX: usize = 200;
const BALANCES_PAGE: usize = 100;

type Page = Result<(&'static str, Value)>;

pub(super) fn inbox(visit: &Visit) -> Page {
    let mut filter = visible_to(&visit.person.identity);
    filter.state = Some("pending".into());
    let (mut requests, mut after) = (Vec::new(), None);
    let is_cut = loop {
        // A page at a time, since the inbox drops the arguments, which may be large.
        let (page, next) = visit.gate.intent_page(&filter, after, INBOX_MAX - requests.len())?;
        requests.extend(page.into_iter().map(|intent| heading(visit, intent)));
        after = next;
        if after.is_none() || requests.len() == INBOX_MAX {
            break after.is_some();
        }
    };
    Ok(("inbox.html", json!({"requests": requests, "is_cut": is_cut})))
}

pub(super) fn request(visit: &Visit) -> Page {
    let (gate, identity) = (&visit.gate, &visit.person.identity);
    let intent = gate.intent_among(&visible_to(identity), intent_id(&visit.id)?).map_err(
        |error| match error {
            Error::UnknownIntent(_) => {
                Error::NotFound("there is no such request, or it is not yours to answer".into())
            }
            error => error,
        },
    )?;
    let budgets = gate.forecast(intent.intent_id)?.into_iter().map(|forecast| {
        json!({"window": forecast.window.to_string(), "is_over": forecast.after.is_sign_negative(), "forecast": forecast})
    });
    let mut own_say = oncegate::view::IntentFilter::default();
    own_say.approver = Some(Approver::from(identity));
    let may_answer =
        identity.has(&[Role::Approver]) && gate.intent_among(&own_say, intent.intent_id).is_ok();
    Ok((
        "request.html",
        json!({
            "arguments": intent.arguments.as_ref().map(|arguments| rows(Some(arguments))),
            "budgets": budgets.collect::<Vec<_>>(),
            "may_answer": may_answer,
            "request": heading(visit, intent),
        }),
    ))
}

pub(super) fn audit(visit: &Visit) -> Page {
    let form: BTreeMap<String, String> = url::form_urlencoded::parse(visit.query.as_bytes())
        .map(|(name, value)| (name.into(), value.trim().to_owned()))
        .filter(|(_, value)| !value.is_empty())
        .collect();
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
    let older = found.next.map(|seq| {
        let kept = form.iter().filter(|(name, _)| *name != "before");
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept)
            .append_pair("before", &seq.to_string())
            .finish()
    });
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

/// Without the arguments, whose numbers `Value` would round.
fn heading(visit: &Visit, mut intent: Intent) -> Value {
    intent.arguments = None;
    let minutes =
        intent.expires_at.map(|end| (end.unix_seconds() - visit.gate.now().unix_seconds()) / 60);
    let left = minutes.map(|minutes| match minutes {
        ..1 => "under a minute".into(),
        1..60 => format!("{minutes} min"),
        _ => format!("{} h {} min", minutes / 60, minutes % 60),
    });
    let has_approved =
        intent.approvers.iter().any(|approval| approval.is_by(&visit.person.identity.name));
    let is_own =
        visit.person.identity.person().trim().to_lowercase() == intent.user.trim().to_lowercase();
    let reasons = intent.reasons(if is_own { "you" } else { "the user" });
    json!({"reasons": reasons, "left": left, "has_approved": has_approved, "intent": intent})
}

fn record(mut record: Record) -> Value {
    let shown = rows(record.personal.arguments.take().as_ref());
    let approved = record.personal.approved_arguments.take().map(|approved| rows(Some(&approved)));
    let mut sides = BTreeMap::<&str, [Option<&Value>; 2]>::new();
    for (is_shown, row) in
        approved.iter().flatten().map(|row| (false, row)).chain(shown.iter().map(|row| (true, row)))
    {
        let [before, after] =
            sides.entry(row.get("path").and_then(Value::as_str).unwrap_or_default()).or_default();
        *(if is_shown { after } else { before }) = Some(row);
    }
    let compared = sides.iter().filter(|_| approved.is_some()).map(|(path, [approved, shown])| {
        let differs = approved != shown || record.personal.fields.iter().any(|field| field == path);
        json!({"path": path, "approved": approved, "shown": shown, "differs": differs})
    });
    json!({"compared": compared.collect::<Vec<_>>(), "arguments": shown, "record": record})
}
