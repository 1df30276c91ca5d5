//! What came of a call that was spent.

use oncegate_core::{Digest, Intent, IntentId, Outcome, Record, State, Task, Time};

use crate::rules::{Facts, Vouched, Whose};
use crate::{Error, Result, Txn};

/// What an executor says of a call.
pub enum Report {
    /// It took effect, or surely took none.
    Outcome(Outcome),
    /// It never reached its tool, so it may be made once more on the same approvals.
    Unsent,
    /// It took effect, and its result vouches in its task.
    Result {
        /// The policy that read the result, which must still be the active one.
        judged_by: Digest,
        /// What that policy found.
        facts: Facts,
    },
}

impl Txn<'_> {
    /// Records the first outcome, and returns the charge if the call failed. `executor` is `None`
    /// for an operator, who may settle any intent.
    pub fn settle(
        &mut self,
        id: IntentId,
        report: &Report,
        executor: Option<&str>,
        mut record: Record,
    ) -> Result<(Intent, Option<Vouched>)> {
        let outcome = match report {
            Report::Outcome(outcome) => *outcome,
            Report::Unsent => Outcome::Failed,
            Report::Result { judged_by, .. } => {
                self.require_active(*judged_by)?;
                Outcome::Done
            }
        };
        let mut intent = self.known_intent(id)?;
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
            State::Spent { outcome: Some(first), .. } if *first == outcome => {
                return Ok((intent, None));
            }
            State::Spent { outcome: Some(_), .. } => {
                let message = format!("intent {id} is already settled as {state}, which is final");
                return self.decline(record, Error::Conflict(message));
            }
            State::Spent { outcome: unsettled, at, .. } => {
                *unsettled = Some(outcome);
                if outcome == Outcome::Failed {
                    for debit in &intent.debits {
                        self.counter_mut(debit)?.sums.refund(debit.amount, *at);
                    }
                    record.charges.clone_from(&intent.debits);
                }
            }
            _ => {
                let message = format!("intent {id} is {state}; only a spent one can be settled");
                return self.decline(record, Error::Conflict(message));
            }
        }
        if matches!(report, Report::Unsent) {
            record.replaced_by = self.carry_approval(&intent, record.ts)?;
        }
        let mut vouched = None;
        if let Report::Result { facts, .. } = report
            && let Some(id) = intent.task_id()
            && let Some(mut task) = self.task(id)?.filter(Task::is_live)
        {
            vouched = Some(self.add_facts(&mut task, facts, &mut record)?);
        }
        self.save(&mut intent)?;
        self.append(record)?;
        Ok((intent, vouched))
    }

    /// Makes a new intent with the approvals of `unsent`, which have no more time than they had.
    /// INVARIANT: `unsent` itself stays spent, and the caller adds a record next.
    fn carry_approval(&mut self, unsent: &Intent, now: Time) -> Result<Option<IntentId>> {
        let caller = &unsent.caller;
        let callers = [
            Whose::All,
            Whose::User(&caller.user),
            Whose::Agent(&caller.agent),
            Whose::Both(caller),
        ];
        let approvers = unsent.approvals.iter().map(|approval| Whose::Approver(&approval.name));
        let mut keys =
            Vec::from_iter(callers.into_iter().chain(approvers).map(|whose| whose.key()));
        keys.push(Whose::Tool(&unsent.tool).key());
        // A brake passed it by while it was spent. Earlier formats did not keep every revocation.
        let is_braked = unsent.stored_with < Some(self.head.upgraded_seq)
            || self.is_frozen_out(unsent)?
            || self.has_ended(&keys, unsent.stored_with.unwrap_or_default())?;
        if is_braked
            || unsent.ask.is_none()
            || !unsent.meets(&unsent.quorum)
            || now >= unsent.deadline
        {
            return Ok(None);
        }
        let id = IntentId::new(now, rand::random());
        let mut carried =
            Intent { id, stored_with: None, state: State::Approved, ..unsent.clone() };
        (carried.request.replaces, carried.request.scope) = (Some(unsent.id), None);
        self.save(&mut carried).map(|()| Some(id))
    }
}
