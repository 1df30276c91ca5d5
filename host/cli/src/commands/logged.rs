//! `show` for a call that has no intent, because it was refused or has been pruned.

use anyhow::Result;
use oncegate::audit::Search;
use oncegate::{Code, IntentId, Record, Verdict};
use oncegate_api::{self as api, Connection};
use serde::Serialize;

use crate::output::{details, joined, text};

/// The last decision about a call.
#[derive(Serialize)]
pub(super) struct Logged {
    state: &'static str,
    code: Option<Code>,
    #[serde(flatten)]
    record: Record,
}

impl Logged {
    pub(super) fn find(gate: &Connection, id: IntentId) -> Result<Option<Self>> {
        let mut search = Search::default();
        search.intent = Some(id);
        let mut last = None;
        let mut has_intent = false;
        loop {
            let found = gate.send::<api::ListAudit>("", search.clone())?;
            for record in found.items.into_iter().filter(|record| record.decision.is_some()) {
                has_intent |= record.decision != Some(Verdict::Deny);
                last = Some(record);
            }
            search.after = found.next;
            if found.next.is_none() {
                break;
            }
        }
        let state = if has_intent { "pruned" } else { "refused" };
        Ok(last.map(|record| Self { state, code: record.reason_code.clone(), record }))
    }

    pub(super) fn describe(&self, id: IntentId) -> Vec<String> {
        let Self { state, code, record } = self;
        let personal = &record.personal;
        let caller = personal.actor.as_ref().zip(personal.acting_on_behalf_of.as_ref());
        let attributes = personal.attributes.iter().map(|(name, value)| format!("{name}: {value}"));
        let details = details([
            ("when", Some(format!("{:.0}, in record {}", record.ts, record.seq))),
            ("caller", caller.map(|(agent, user)| format!("{agent} for {user}"))),
            ("attributes", joined(attributes, "; ")),
            ("task", text(&record.task_id)),
            ("target", text(&personal.target)),
            ("arguments", text(&personal.arguments)),
            ("code", text(code)),
            ("because", text(&personal.message)),
            ("field", text(&personal.field)),
            ("rule", text(&record.rule)),
            ("entry", text(&record.entry)),
            ("policy", record.policy_version.map(|version| format!("{version:.12}"))),
            ("erased", personal.erased.map(|_| "its personal part".into())),
        ]);
        let tool = record.tool.as_deref().unwrap_or_default();
        [vec![format!("{id}  {state}  {tool}")], details].concat()
    }
}
