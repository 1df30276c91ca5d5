//! `redeem`, and the one place where an intent is spent.

use oncegate_core::{
    Agreed, Ask, Assessment, Balances, Code, Debit, Decision, Digest, Intent, IntentId, Obstacle,
    Record, State, Task, Terms, assess,
};

use super::attempts::Executor;
use crate::rules::{Ruling, read_only};
use crate::{Result, Txn};

/// A redemption whose token and call have passed the gate's checks.
pub struct Spend {
    /// The token's intent.
    pub id: IntentId,
    /// The key of the call as it was shown, whose target the intent may have left open.
    pub call_key: Digest,
    /// The policy that judged it just now.
    pub judged_by: Digest,
    /// Whether that policy's tool may run while the gate is frozen.
    pub only_reads: bool,
    /// That policy's terms; `None` if it spells the call differently.
    pub terms: Option<Terms>,
    /// Who will run it.
    pub executor: Executor,
    /// The audit record, without the answer.
    pub record: Record,
}

/// Who spends an intent, and how a repeat of their attempt will find it.
pub(crate) struct Spender<'s> {
    pub(crate) executor: &'s Executor,
    pub(crate) attempt: Option<Digest>,
    pub(crate) attempt_id_key: Option<Digest>,
    /// The policy that spelt the call.
    pub(crate) policy: Digest,
}

impl Txn<'_> {
    /// Spends the intent and every budget, or none of them.
    pub fn redeem(&mut self, spend: &Spend) -> Result<Ruling> {
        let Spend { id, call_key, judged_by, only_reads, terms, executor, record } = spend;
        self.require_active(*judged_by)?;
        let mut intent = self.known_intent(*id)?;
        let mut record = record.clone();
        let is_frozen = !only_reads && self.is_frozen_for(&intent)?;
        if !is_frozen {
            self.hold_to_freezes(&mut intent, *only_reads)?;
        }
        let decision = match (&intent.state, terms) {
            (State::Spent { .. }, _) => {
                self.answer_to_attempt(&intent, executor.attempt_key(call_key))
            }
            (State::Void(Code::Revoked), _) if !intent.request.was_frozen => self.standing(&intent),
            _ if is_frozen => read_only(),
            (State::Issued { .. }, _)
                if let Some(rejected) = self.rejected_on_target(&intent, call_key)? =>
            {
                self.standing(&rejected)
            }
            (State::Issued { .. }, Some(terms)) => {
                self.redeem_issued(&mut intent, terms, spend, &mut record)?
            }
            (State::Void(_) | State::Rejected { .. }, _) => self.standing(&intent),
            _ => {
                self.void(&mut intent, Code::PolicyChanged)?;
                self.standing(&intent)
            }
        };
        self.conclude(record, decision, intent)
    }

    /// An intent that names no target does not undo a rejection of its call on one.
    fn rejected_on_target(&mut self, intent: &Intent, call_key: &Digest) -> Result<Option<Intent>> {
        if *call_key == intent.call_key() {
            return Ok(None);
        }
        Ok(self.same_call(call_key)?.into_iter().find(|other| !other.state.is_open()))
    }

    fn redeem_issued(
        &mut self,
        intent: &mut Intent,
        terms: &Terms,
        spend: &Spend,
        record: &mut Record,
    ) -> Result<Decision> {
        // It is live, or the intent would not be open.
        let mut task = intent.task_id().map(|id| self.task(id)).transpose()?.flatten();
        let facts = self.task_facts(task.as_ref(), terms)?;
        let balances = self.balances(&terms.charges, record.ts)?;
        let shown = intent.shown_overruns();
        let grants = self.grants_for(terms)?;
        let agreed = Agreed {
            user: &intent.caller.user,
            approvals: &intent.approvals,
            overruns: Some(&shown),
            grants: &grants,
        };
        let assessment = assess(terms, &facts, &balances, agreed);
        record.risk = Some(assessment.risk);
        record.personal.needs = facts.to_records(&terms.needs);
        if !is_outdated(intent, terms, &assessment) {
            if let Some(obstacle) = assessment.refused_by {
                return Ok(balances.attach(obstacle.refusal()));
            }
            match assessment.waits_for() {
                None => {
                    let Spend { executor, call_key, judged_by, .. } = spend;
                    // A token names its intent, so a repeat needs no other way to it.
                    let spender = Spender {
                        executor,
                        attempt: executor.attempt_key(call_key),
                        attempt_id_key: None,
                        policy: *judged_by,
                    };
                    if let Some(task) = &mut task {
                        self.use_task(task)?;
                    }
                    self.spend(intent, task.as_mut(), terms, &assessment, &spender, record)?;
                    return Ok(allow(balances, intent));
                }
                // Other calls have used the room since the token was given, and may give it back.
                Some(Ask::Overrun(shortfall)) if intent.policy_version == spend.judged_by => {
                    let mut refusal = balances.attach(Obstacle::Budget(shortfall).refusal());
                    refusal.message.push_str("; propose it again to ask a person");
                    return Ok(refusal);
                }
                Some(_) => {}
            }
        }
        self.void(intent, Code::PolicyChanged)?;
        Ok(self.standing(intent))
    }

    /// INVARIANT: the state, the charges, the marks, a grant's count and `record`, which the caller
    /// adds next, share one commit.
    pub(crate) fn spend(
        &mut self,
        intent: &mut Intent,
        mut task: Option<&mut Task>,
        terms: &Terms,
        assessment: &Assessment<'_>,
        spender: &Spender<'_>,
        record: &mut Record,
    ) -> Result<()> {
        let Spender { executor, attempt, .. } = *spender;
        let now = record.ts;
        self.charge(&terms.charges, now)?;
        intent.request.grant_id = assessment.grant_id;
        if let Some(id) = assessment.grant_id {
            self.use_grant(id)?;
        }
        self.set_marks(task.as_deref_mut(), &intent.caller, terms, record)?;
        if let Some(task) = task
            && intent.approval_vouches
            && assessment.is_approved
        {
            self.vouch_for_needs(task, terms, record)?;
        }
        if let Some(key) = attempt {
            self.note_attempt(key, spender.attempt_id_key, intent.id, spender.policy)?;
        }
        let awaits_result = terms.result_vouches && intent.task.is_some();
        if !intent.is_stored() && !awaits_result {
            // No token, result or approver will ever need these, and the audit record has them.
            intent.arguments = None;
            intent.summary.clear();
            intent.caller.permissions.clear();
            intent.caller.attributes.clear();
            intent.request.context.clear();
        }
        intent.state =
            State::Spent { at: now, executor: executor.name.clone(), attempt, outcome: None };
        intent.limits.clear();
        intent.debits = terms.charges.iter().map(|charge| charge.debit.clone()).collect();
        self.save(intent)
    }
}

/// The answer to a call that has just been spent.
pub(crate) fn allow(balances: Balances<'_>, intent: &Intent) -> Decision {
    let mut decision = balances.allow();
    decision.grant_id = intent.request.grant_id;
    decision.asked_under = Some(intent.policy_version);
    decision
}

/// Whether the active policy charges something else, or an intent that no longer waits lacks
/// approvals, or has a reason to ask that its approvers never saw.
pub(crate) fn is_outdated(intent: &Intent, terms: &Terms, assessment: &Assessment<'_>) -> bool {
    let charged = terms.charges.iter().map(|charge| &charge.debit);
    Debit::costs(&intent.debits) != Debit::costs(charged)
        || intent.state != State::Pending
            && (assessment.waits_whatever_the_budgets() || assessment.goes_beyond(&intent.asks))
}
