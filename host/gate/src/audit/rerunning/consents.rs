//! What replay and backtest work out about grants and overruns from the records so far.

use std::collections::HashMap;

use oncegate_core::{
    Approval, Assessment, Code, Event, Grant, GrantScope, GrantTerms, IntentId, Overrun, Record,
    Terms, Time, Verdict,
};
use oncegate_ledger::grant_keys;

#[derive(Default)]
pub(super) struct Consents {
    /// For an open intent with a budget that asks, those that people were shown that it overruns.
    overruns: HashMap<IntentId, Vec<String>>,
    offers: HashMap<IntentId, Offer>,
    grants: HashMap<IntentId, Given>,
}

/// A request with which a grant can be given.
struct Offer {
    scope: GrantScope,
    agent: String,
    /// What each approver has given.
    given: Vec<(String, Option<GrantTerms>)>,
}

struct Given {
    tool: Option<String>,
    calls_left: u32,
    deadline: Time,
    /// Unless the request held a secret, or one of its records is erased.
    whole: Option<Grant>,
}

impl Consents {
    /// For a call that has been judged and not refused.
    pub(super) fn note_request(
        &mut self,
        record: &Record,
        terms: &Terms,
        assessment: &Assessment<'_>,
    ) {
        let Some(id) = record.intent_id.filter(|_| record.reason_code != Some(Code::Ok)) else {
            return;
        };
        if terms.charges.iter().any(|charge| charge.overrun == Overrun::Ask) {
            self.overruns
                .entry(id)
                .or_insert_with(|| [assessment.overruns(), record.overruns.clone()].concat());
        }
        if let (Some(scope), Some(Verdict::Pending)) = (&terms.scope, record.decision) {
            let agent = record.personal.actor.clone().unwrap_or_default();
            self.offers.entry(id).or_insert_with(|| Offer {
                scope: scope.clone(),
                agent,
                given: Vec::new(),
            });
        }
    }

    /// `None` if the intent is new, or nothing is known of it.
    pub(super) fn shown_overruns(&self, record: &Record) -> Option<&[String]> {
        self.overruns.get(&record.intent_id?).map(Vec::as_slice)
    }

    /// The grant that the record claims, if it is live and all of it is known.
    pub(super) fn claimed(&self, record: &Record) -> &[Grant] {
        self.live(record).map_or(&[], |given| given.whole.as_slice())
    }

    /// Whether the record claims a live grant for its tool, of which little else is known.
    pub(super) fn claims_unknown(&self, record: &Record) -> bool {
        self.live(record).is_some_and(|given| given.whole.is_none())
    }

    /// Whether the record claims a live grant for its tool.
    pub(super) fn claims_live(&self, record: &Record) -> bool {
        self.live(record).is_some()
    }

    /// Takes in any record, once it has been judged. `approvals` are its intent's, if they are known.
    pub(super) fn follow(
        &mut self,
        record: &Record,
        approvals: Option<&[Approval]>,
    ) -> Result<(), String> {
        let ended = &record.personal.ends_grants;
        if !ended.is_empty() {
            let is_ended = |grant: &Grant| grant_keys(grant).iter().any(|key| ended.contains(key));
            self.grants.retain(|_, given| !given.whole.as_ref().is_some_and(is_ended));
        }
        match (record.event, &record.reason_code, record.decision) {
            (Event::Approve, Some(_), _) => return self.approval(record, approvals),
            (Event::Freeze, ..) if record.scope.is_none() => self.grants.clear(),
            (Event::GrantRevoke, ..) => self.grants.retain(|id, _| Some(*id) != record.grant_id),
            (_, Some(Code::Ok), _) => {
                let given = record.grant_id.and_then(|id| self.grants.get_mut(&id));
                given
                    .into_iter()
                    .for_each(|given| given.calls_left = given.calls_left.saturating_sub(1));
                if let Some(id) = record.intent_id {
                    self.offers.remove(&id);
                }
            }
            (Event::Settle, _, None) => {
                let shown = record.intent_id.and_then(|id| self.overruns.remove(&id));
                self.overruns.extend(record.replaced_by.zip(shown));
            }
            (Event::Reject, Some(_), _) | (Event::Revoke, _, None) => self.close(record),
            _ => {}
        }
        Ok(())
    }

    fn live(&self, record: &Record) -> Option<&Given> {
        let given = self.grants.get(&record.grant_id?)?;
        (given.calls_left > 0 && record.ts < given.deadline && given.tool == record.tool)
            .then_some(given)
    }

    fn close(&mut self, record: &Record) {
        if let Some(id) = record.intent_id {
            self.overruns.remove(&id);
            self.offers.remove(&id);
        }
    }

    fn approval(&mut self, record: &Record, approvals: Option<&[Approval]>) -> Result<(), String> {
        let Some(id) = record.intent_id else { return Ok(()) };
        if let Some(shown) = self.overruns.get_mut(&id) {
            shown.extend(record.overruns.iter().cloned());
        }
        if let (Some(offer), Some(name)) = (self.offers.get_mut(&id), &record.personal.actor) {
            offer.given.push((name.clone(), record.grant));
        }
        if record.grant_id.is_none() {
            return Ok(());
        }
        let mut terms = record
            .grant
            .filter(|_| record.grant_id == Some(id))
            .ok_or("it makes a grant that its approver did not give")?;
        let mut whole = None;
        if let (Some(offer), Some(approvals)) = (self.offers.remove(&id), approvals) {
            for approval in approvals {
                let own = offer
                    .given
                    .iter()
                    .rfind(|(name, _)| approval.is_by(name))
                    .and_then(|(_, terms)| *terms);
                terms = terms.narrowest(own.ok_or("it makes a grant that not each approver gave")?);
            }
            if terms.narrowest(offer.scope.offer.most) != terms {
                return Err("it grants more than the policy offered".into());
            }
            whole = Some(Grant {
                id,
                task: offer.scope.offer.task_of_grant(record.task_id),
                scope: offer.scope,
                user: record.personal.acting_on_behalf_of.clone().unwrap_or_default(),
                agent: offer.agent,
                tool: record.tool.clone().unwrap_or_default(),
                target: record.personal.target.clone(),
                summary: String::new(),
                values: Vec::new(),
                approvals: approvals.into(),
                terms,
                began_at: record.ts,
                began_with: record.seq,
                used: 0,
            });
        }
        self.grants.retain(|_, given| given.calls_left > 0);
        let deadline = record.ts.plus_seconds(terms.seconds);
        self.grants.insert(
            id,
            Given { tool: record.tool.clone(), calls_left: terms.calls, deadline, whole },
        );
        Ok(())
    }
}
