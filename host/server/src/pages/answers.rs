//! A person's own answers and grants.

use std::num::NonZeroU16;

use oncegate::audit::Search;
use oncegate::{Event, Record};
use serde_json::json;

use super::{Page, Visit};

pub(super) fn answers(visit: &Visit) -> Page {
    let (gate, name) = (&visit.gate, &visit.person.identity.name);
    let mut search = Search::default();
    search.agent = Some(name.clone());
    search.before = Some(visit.parsed("before", "a record's number")?.unwrap_or(u64::MAX));
    search.limit = NonZeroU16::new(50);
    let found = gate.audit().search_audit(&search)?;
    let is_answer = |record: &&Record| {
        matches!(record.event, Event::Approve | Event::Reject) && record.reason_code.is_some()
            || record.event == Event::Retract
    };
    let answers = found.items.iter().filter(is_answer).map(|record| {
        let intent = record.intent_id.and_then(|id| gate.intent(id).ok());
        json!({
            "summary": intent.as_ref().map(|intent| &intent.summary),
            "state": intent.as_ref().map(|intent| &intent.state),
            "agent": intent.as_ref().map(|intent| &intent.agent),
            "record": record,
        })
    });
    let mut grants = Vec::new();
    let mut after = None;
    loop {
        let (page, next) = gate.admin().grants(after)?;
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
