//! What came of a call that was spent.

use oncegate_core::{Code, Digest, Intent, IntentId, Outcome, Record, State, Task, Time};

use crate::rules::{Facts, Vouched};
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
        let state = intent.state.name();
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
            State::Spent { .. }
                if outcome == Outcome::Failed
                    && intent.request.was_resent
                    && executor.is_some() =>
            {
                let message = format!("intent {id} has been sent again, and that try may have run");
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
        let was_approved = unsent.ask.is_some() && unsent.meets(&unsent.quorum);
        if !was_approved || now >= unsent.deadline || self.was_braked_while_spent(unsent)? {
            return Ok(None);
        }
        // A no under another call id counts only if it came after the yes.
        let approved_at = unsent.approvals.iter().map(|approval| approval.at).max();
        let twins = self.twins(unsent)?;
        let objects = |twin: &Intent| {
            self.rejected_at(twin)
                .is_some_and(|at| twin.call_id == unsent.call_id || Some(at) >= approved_at)
        };
        if twins.iter().any(objects) {
            return Ok(None);
        }
        let id = IntentId::new(now, rand::random());
        let mut carried =
            Intent { id, stored_with: None, state: State::Approved, ..unsent.clone() };
        carried.request.replaces = Some(unsent.id);
        carried.request.scope = None;
        carried.request.outlived_freeze = self.has_outlived_freeze(unsent)?;
        let approved = std::mem::take(&mut carried.request.uncorrected);
        for (debit, amount) in carried.debits.iter_mut().zip(approved) {
            debit.amount = amount;
        }
        self.note_answered(&carried)?;
        self.save(&mut carried).map(|()| Some(id))
    }

    /// A person's no to a call outweighs an approval that has already been spent once.
    pub(crate) fn end_carried_approvals(&mut self, rejected: &Intent) -> Result<()> {
        for mut twin in self.twins(rejected)? {
            if matches!(twin.state, State::Approved | State::Issued { .. })
                && let Some(first) = twin.request.replaces
                && self
                    .intent(first)?
                    .is_some_and(|first| matches!(first.state, State::Spent { .. }))
            {
                self.void(&mut twin, Code::Rejected)?;
            }
        }
        Ok(())
    }

    /// The other intents of the same call in the same task: all under its own call id, and those under
    /// other ids that a person has answered lately.
    fn twins(&mut self, intent: &Intent) -> Result<Vec<Intent>> {
        let mut twins = self.answered_lately(intent)?;
        twins
            .retain(|other| other.task_id() == intent.task_id() && other.call_id != intent.call_id);
        twins.extend(self.same_call(&intent.call_key())?);
        Ok(twins)
    }
}
