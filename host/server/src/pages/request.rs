//! The page of one request.

use std::num::NonZeroU16;

use oncegate::IntentState;
use oncegate::audit::Search;
use oncegate::view::{Grant, Intent, IntentFilter};
use oncegate::{Approver, Code, Error, GrantTerms, JsonText, Result, Role};
use oncegate_api::{intent_id, visible_to};
use serde_json::{Value, json};

use super::Visit;
use super::arguments::{Row, labelled_rows, mark_asking_commands, rows};
use super::diff::Diff;
use super::render::is_hidden;

/// An edit travels in one small request.
const EDITED_BYTES_MAX: usize = 12 << 10;
const GRANTED_CALLS_MAX: u32 = 10;
/// The entry of a call's context in which its executor says what the call does to an existing file.
pub(super) const OVERWRITES: &str = "overwrites";

pub(super) fn request(visit: &Visit) -> Result<(&'static str, Value)> {
    let (gate, identity) = (&visit.gate, &visit.person.identity);
    let mut intent = match gate.intent_among(&visible_to(identity), intent_id(&visit.id)?) {
        Err(Error::UnknownIntent(_)) => {
            return Err(Error::NotFound(
                "there is no such request, or it is not yours to answer".into(),
            ));
        }
        found => found?,
    };
    gate.add_forecasts(std::slice::from_mut(&mut intent))?;
    let (id, is_pending) = (intent.intent_id, intent.state == IntentState::Pending);
    let arguments = intent.arguments.is_some().then(|| asked_rows(visit, &intent));
    let own_say = own_say(visit);
    let may_answer = identity.has(&[Role::Approver]) && gate.intent_among(&own_say, id).is_ok();
    let short_quorum = if is_pending { gate.admin().short_quorum_of(&intent)? } else { None };
    let (mut fields, mut offer) = (Vec::new(), None);
    if let (Some(text), Some(rows), true) = (&intent.arguments, &arguments, is_pending) {
        fields = editable(visit, &intent, text, rows);
        offer = grant_offer(visit, &intent, rows);
    }
    let overwrites = intent.context.remove(OVERWRITES);
    let grant = gate.admin().grant(id)?;
    let has_given = |grant: &Grant| grant.approvers.iter().any(|own| own.is_by(&identity.name));
    let may_end_grant = identity.has(&[Role::Operator]) || grant.as_ref().is_some_and(has_given);
    let budgets = intent.forecast.iter().map(|forecast| json!({"window": forecast.window.to_string(), "is_over": forecast.after.is_sign_negative(), "forecast": forecast}));
    let page = json!({
        "arguments": arguments,
        "budgets": Vec::from_iter(budgets),
        "overruns": json!(intent.overruns()).to_string(),
        "obstacle": gate.obstacle(id)?,
        "short_quorum": short_quorum.map(|short| short.to_string()),
        "overwrites": overwrites.map(|text| json!({"diff": Diff::of_patch(&text), "text": text})),
        "granted_calls": grant.as_ref().filter(|_| !visit.is_live).map(|own| granted_calls(visit, own)),
        "grant": grant,
        "may_retract": is_pending && identity.has(&[Role::Approver]) && has_approved(visit, &intent),
        "may_end_grant": may_end_grant,
        "offer": offer,
        "fields": fields,
        "may_answer": may_answer,
        "next": next_request(visit, own_say, &intent)?,
        "request": heading(visit, intent),
    });
    Ok(("request.html", page))
}

/// A request's own arguments, if they are still kept.
pub(super) fn asked_rows(visit: &Visit, intent: &Intent) -> Vec<Row> {
    let Some(text) = &intent.arguments else { return Vec::new() };
    let mut rows = rows(&visit.gate, intent.policy_version, &intent.tool, text);
    mark_asking_commands(&mut rows, &reasons(visit, intent));
    rows
}

/// The latest calls that have run under `grant`. The request stays readable if the log is not.
fn granted_calls(visit: &Visit, grant: &Grant) -> Vec<Value> {
    let used = grant.calls.saturating_sub(grant.calls_left).min(GRANTED_CALLS_MAX);
    let mut search = Search::default();
    search.limit = NonZeroU16::new(used as u16);
    search.user = Some(grant.user.clone());
    search.grant = Some(grant.grant_id);
    search.code = Some(Code::Ok);
    search.before = Some(u64::MAX);
    let found = search.limit.and_then(|_| visit.gate.audit().search_audit(&search).ok());
    let records = found.into_iter().flat_map(|found| found.items);
    records
        .map(|record| json!({"at": record.ts, "arguments": labelled_rows(&visit.gate, &record)}))
        .collect()
}

pub(super) fn has_approved(visit: &Visit, intent: &Intent) -> bool {
    intent.approvers.iter().any(|approval| approval.is_by(&visit.person.identity.name))
}

/// The requests that the visitor may answer.
fn own_say(visit: &Visit) -> IntentFilter {
    let mut filter = IntentFilter::default();
    filter.approver = Some(Approver::from(&visit.person.identity));
    filter
}

/// The one after `current` that waits for the visitor, or else the first.
fn next_request(
    visit: &Visit,
    mut filter: IntentFilter,
    current: &Intent,
) -> Result<Option<oncegate::IntentId>> {
    filter.state = Some(IntentState::Pending);
    for after in [Some(current.intent_id), None] {
        let (page, _) = visit.gate.intent_page(&filter, after, 8)?;
        let waits =
            |other: &&Intent| other.intent_id != current.intent_id && !has_approved(visit, other);
        if let Some(next) = page.iter().find(waits) {
            return Ok(Some(next.intent_id));
        }
    }
    Ok(None)
}

fn grant_offer(visit: &Visit, intent: &Intent, rows: &[Row]) -> Option<Value> {
    let offer = intent.grant_offer.as_ref()?;
    // A field that this call leaves out stays free too, and only the module knows of it.
    let declared = visit
        .gate
        .labels(intent.policy_version, &intent.tool, "{}")
        .into_iter()
        .map(|label| label.field);
    let given = intent
        .arguments
        .as_ref()
        .and_then(|text| oncegate_json::parse(text.as_str(), usize::MAX).ok());
    let given = Vec::from_iter(
        given
            .iter()
            .filter_map(|value| value.as_object())
            .flat_map(|members| members.iter().map(|(name, _)| name.to_owned())),
    );
    let mut free = Vec::new();
    for name in declared.chain(given) {
        if !offer.keeps(&name) && !free.contains(&name) {
            free.push(name);
        }
    }
    let lives = [600, 3600, 8 * 3600, 86_400, 7 * 86_400]
        .into_iter()
        .filter(|seconds| *seconds < offer.most.seconds)
        .chain([offer.most.seconds]);
    let lives = Vec::from_iter(lives.map(
        |seconds| json!({"seconds": seconds, "words": GrantTerms::new(seconds, 1).life_in_words()}),
    ));
    let has_money = rows.iter().any(|row| row.money.is_some());
    Some(
        json!({"same": offer.same, "lasting": offer.lasting, "free": free, "calls": offer.most.calls, "lives": lives, "has_money": has_money}),
    )
}

/// Each argument that a box can hold as it is: text as text, and anything else as JSON.
fn editable(visit: &Visit, intent: &Intent, arguments: &JsonText, rows: &[Row]) -> Vec<Value> {
    let has_secrets = |policy: std::sync::Arc<oncegate::Policy>| {
        policy.manifest.tools.get(&intent.tool).is_none_or(|tool| !tool.secrets.is_empty())
    };
    if arguments.as_str().len() > EDITED_BYTES_MAX
        || visit.gate.active_policy().map_or(true, has_secrets)
    {
        return Vec::new();
    }
    let parsed = oncegate_json::parse_in_order(arguments.as_str(), usize::MAX);
    let mut members = Vec::from_iter(
        parsed.iter().filter_map(|value| value.as_object()).flat_map(|members| members.iter()),
    );
    members.sort_by_key(|(name, _)| {
        rows.iter().position(|row| row.argument == *name).unwrap_or(usize::MAX)
    });
    let fields = members.into_iter().filter_map(|(name, value)| {
        let text = value.to_plain_text();
        let fits = !name.contains(is_hidden) && !text.contains(|c| c != '\n' && is_hidden(c));
        let row = rows.iter().find(|row| row.path == name);
        let money = row.and_then(|row| row.money.as_ref()).filter(|money| money.amount != text);
        fits.then(|| json!({"name": name, "money": money, "lines": Vec::from_iter(text.split('\n')), "is_text": value.as_str().is_some()}))
    });
    fields.collect()
}

/// Without the arguments, whose numbers `Value` would round.
fn heading(visit: &Visit, mut intent: Intent) -> Value {
    intent.arguments = None;
    let left = intent.expires_at.map(|end| {
        match (end.unix_seconds() - visit.gate.now().unix_seconds()) / 60 {
            ..1 => "under a minute".into(),
            minutes @ 1..60 => format!("{minutes} min"),
            minutes => format!("{} h {} min", minutes / 60, minutes % 60),
        }
    });
    json!({
        "reasons": reasons(visit, &intent),
        "left": left,
        "needs": intent.quorum.people(),
        "has_approved": has_approved(visit, &intent),
        "intent": intent,
    })
}

pub(super) fn reasons(visit: &Visit, intent: &Intent) -> Vec<String> {
    let is_own =
        visit.person.identity.person().trim().to_lowercase() == intent.user.trim().to_lowercase();
    intent.reasons(if is_own { "you" } else { "the user" })
}
