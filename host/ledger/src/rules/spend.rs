//! `redeem` and `settle`, and the one place where an intent is spent.

use oncegate_core::{
    Ask, Assessment, Balances, Code, Debit, Decision, Digest, Intent, IntentId, Outcome, Record,
    State, Terms, Time, assess,
};

use super::budget::over_budget;
use super::{Ruling, read_only};
use crate::format::Space;
use crate::{Error, Result, Txn};

/// Whoever is about to run a call.
pub struct Executor {
    /// Who may settle it afterwards.
    pub name: String,
    /// Its own id for this try.
    pub attempt: Option<String>,
}

/// A redemption whose token and call have passed the gate's checks.
pub struct Spend {
    /// The token's intent.
    pub id: IntentId,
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

impl Executor {
    /// Bound to the executor and the call, so that nobody else is told that they won.
    pub(super) fn attempt_key(&self, intent: &Intent) -> Option<Digest> {
        let attempt = self.attempt.as_ref()?;
        let call_key = intent.caller.call_key(&intent.tool, &intent.args_hash);
        Some(Digest::of_parts(&[self.name.as_bytes(), attempt.as_bytes(), &call_key.0]))
    }
}

impl Txn<'_> {
    /// Spends the intent and every budget, or none of them.
    pub fn redeem(&mut self, spend: &Spend) -> Result<Ruling> {
        let Spend { id, judged_by, only_reads, terms, executor, record } = spend;
        let now = record.ts;
        self.require_active(*judged_by)?;
        let mut intent = self.known_intent(*id, now)?;

        let decision = match (&intent.state, terms) {
            (State::Spent { .. }, _) => self.replay(&intent, executor),
            _ if self.head.frozen && !only_reads => read_only(),
            (State::Issued { .. }, Some(terms)) => self.redeem_issued(&mut intent, terms, spend)?,
            (State::Void(_) | State::Rejected { .. }, _) => self.standing(&intent),
            _ => {
                self.void(&mut intent, Code::PolicyChanged, now)?;
                self.standing(&intent)
            }
        };
        self.conclude(record, decision, intent)
    }

    fn redeem_issued(
        &mut self,
        intent: &mut Intent,
        terms: &Terms,
        spend: &Spend,
    ) -> Result<Decision> {
        let now = spend.record.ts;
        let balances = self.balances(&terms.charges)?;
        let assessment = assess(terms, &balances, &intent.approvals, &intent.caller.user);
        if !is_outdated(intent, terms, &assessment) {
            if let Some(shortfall) = assessment.refused_by {
                return Ok(over_budget(shortfall, &balances));
            }
            match assessment.waits_for() {
                None => return self.spend(intent, balances, terms, &spend.executor, now),
                // Other calls have used the room since the token was given, and may give it back.
                Some(Ask::Overrun(shortfall)) if intent.policy_version == spend.judged_by => {
                    let mut refusal = over_budget(shortfall, &balances);
                    refusal.message.push_str("; propose it again to ask a person");
                    return Ok(refusal);
                }
                Some(_) => {}
            }
        }
        self.void(intent, Code::PolicyChanged, now)?;
        Ok(self.standing(intent))
    }

    /// Records the first outcome, and returns the charge if the call failed. `executor` is `None`
    /// for an operator, who may settle any intent.
    pub fn settle(
        &mut self,
        id: IntentId,
        outcome: Outcome,
        executor: Option<&str>,
        mut record: Record,
    ) -> Result<Intent> {
        let mut intent = self.known_intent(id, record.ts)?;
        record.set_intent(&intent);
        record.outcome = Some(outcome);
        let state = intent.state.as_str();
        match &mut intent.state {
            State::Spent { executor: spender, .. }
                if executor.is_some_and(|name| name != spender) =>
            {
                let message =
                    "only the executor that spent an intent, or an operator, may settle it";
                return self.decline(record, Error::Forbidden(message.into()));
            }
            State::Spent { outcome: Some(first), .. } if *first == outcome => return Ok(intent),
            State::Spent { outcome: Some(_), .. } => {
                let message = format!("intent {id} is already settled as {state}, which is final");
                return self.decline(record, Error::Conflict(message));
            }
            State::Spent { outcome: unsettled, at, .. } => {
                *unsettled = Some(outcome);
                if outcome == Outcome::Failed {
                    for debit in &intent.debits {
                        self.counter(debit, true)?.refund(debit.amount, *at);
                    }
                    record.charges.clone_from(&intent.debits);
                }
            }
            _ => {
                let message = format!("intent {id} is {state}; only a spent one can be settled");
                return self.decline(record, Error::Conflict(message));
            }
        }
        self.save(&mut intent, record.ts)?;
        self.append(record)?;
        Ok(intent)
    }

    /// INVARIANT: the state, the charges and the caller's audit record share one commit.
    pub(super) fn spend(
        &mut self,
        intent: &mut Intent,
        balances: Balances<'_>,
        terms: &Terms,
        executor: &Executor,
        now: Time,
    ) -> Result<Decision> {
        self.charge(&terms.charges, now)?;
        let attempt = executor.attempt_key(intent);
        if let Some(key) = attempt {
            self.put(Space::Attempt, &key.0, &intent.id)?;
        }
        if !intent.is_stored() {
            // No token or approver will ever need these, and the audit record has them.
            (intent.arguments, intent.summary) = (None, String::new());
            intent.caller.permissions.clear();
            intent.caller.attributes.clear();
        }
        intent.state =
            State::Spent { at: now, executor: executor.name.clone(), attempt, outcome: None };
        intent.limits.clear();
        intent.debits = terms.charges.iter().map(|charge| charge.debit.clone()).collect();
        self.save(intent, now)?;
        Ok(balances.allow())
    }

    pub(super) fn replay(&self, intent: &Intent, executor: &Executor) -> Decision {
        let mut decision = self.standing(intent);
        if let State::Spent { attempt: won @ Some(_), .. } = intent.state
            && won == executor.attempt_key(intent)
        {
            decision.same_attempt = true;
            decision.message = "this very attempt has already spent the intent".into();
        }
        decision
    }
}

/// Whether the active policy charges something else, or needs approvals that an intent which no
/// longer waits for any lacks.
pub(super) fn is_outdated(intent: &Intent, terms: &Terms, assessment: &Assessment<'_>) -> bool {
    let charged = terms.charges.iter().map(|charge| &charge.debit);
    Debit::costs(&intent.debits) != Debit::costs(charged)
        || intent.state != State::Pending && assessment.waits_whatever_the_budgets()
}
