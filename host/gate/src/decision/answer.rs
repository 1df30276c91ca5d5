//! A person's answer to a request, and collecting its token.

use oncegate_core::{Caller, Decision, Event, Intent, IntentId, Verdict};
use oncegate_ledger::{Answer, Wait};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::Approver;
use crate::model::checks::{check_caller, check_groups, check_name};

const REASON_BYTES_MAX: usize = 2048;

impl Gate {
    /// Adds one person's approval. The answer says whether that was enough; it has no token.
    pub fn approve(&self, id: IntentId, approver: &Approver) -> Result<Decision> {
        self.answer(id, approver, Answer::Approve)
    }

    /// Ends a pending intent. The agent is told `reason`, which may be empty.
    pub fn reject(&self, id: IntentId, approver: &Approver, reason: &str) -> Result<Decision> {
        self.answer(id, approver, rejection(reason)?)
    }

    /// Says where an intent stands and, once it is approved, gives its token. The token's life
    /// starts at the first collection and is never extended.
    pub fn collect(&self, id: IntentId) -> Result<Decision> {
        self.collect_as(id, None)
    }

    /// [`Gate::collect`] for an agent. Anyone else's intent is unknown, and the spend will be
    /// judged with the permissions that `caller` shows now.
    pub fn collect_for(&self, id: IntentId, caller: &Caller) -> Result<Decision> {
        check_caller(caller).map_err(Error::Invalid)?;
        self.collect_as(id, Some(caller.clone()))
    }

    fn answer(&self, id: IntentId, approver: &Approver, answer: Answer) -> Result<Decision> {
        check_name("approver's name", &approver.name).map_err(Error::Invalid)?;
        check_groups(&approver.groups).map_err(Error::Invalid)?;
        let record = self.record(answer.event()).by(&approver.name);
        let person = approver.approval(record.ts);
        let ruling = self
            .shared
            .ledger
            .commit(move |txn| txn.answer(id, &person, &answer, record.clone()))?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    fn collect_as(&self, id: IntentId, caller: Option<Caller>) -> Result<Decision> {
        if self.actor.has_ceiling()
            && let Some(intent) = self.shared.ledger.read(|txn| txn.intent(id))?
        {
            self.actor.may_use(&intent).map_err(Error::Forbidden)?;
        }
        let record = self.record(Event::Collect);
        let rule = {
            let (record, task) = (record.clone(), self.actor.task);
            move |txn: &mut oncegate_ledger::Txn<'_>| {
                txn.collect(id, caller.as_ref().map(|caller| (caller, task)), &record)
            }
        };
        // Most collections are polls that change nothing, and those need not queue for the lock.
        let (mut ruling, has_changes) =
            self.shared.ledger.read(|txn| Ok((rule(txn)?, txn.has_changes())))?;
        if has_changes {
            ruling = self.shared.ledger.commit(rule)?;
        }
        let intent = ruling.intent.clone();
        Ok(about(&intent, pollster::block_on(self.sign(ruling, &record, Wait::Here))))
    }
}

pub(crate) fn rejection(reason: &str) -> Result<Answer> {
    if reason.len() > REASON_BYTES_MAX {
        return Err(Error::Invalid(format!("the reason is longer than {REASON_BYTES_MAX} bytes")));
    }
    Ok(Answer::Reject(reason.trim().into()))
}

/// Adds what `intent` says of the call.
pub(crate) fn about(intent: &Intent, mut decision: Decision) -> Decision {
    decision.intent_id = Some(intent.id);
    decision.risk = Some(intent.risk);
    decision.args_hash = Some(intent.args_hash);
    decision.policy_version = Some(intent.policy_version);
    if decision.verdict != Verdict::Deny {
        decision.arguments.clone_from(&intent.arguments);
        decision.arguments_text =
            intent.arguments.as_ref().filter(|_| !intent.has_secrets).map(ToString::to_string);
    }
    decision
}
