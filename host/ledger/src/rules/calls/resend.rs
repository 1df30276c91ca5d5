//! Leave to send a spent call again, to an API that knows its key and so will not run it twice.

use oncegate_core::{Code, Decision, IntentId, Outcome, Record, State};

use crate::{Result, Txn};

/// Long enough for an SDK's retries, and far shorter than any API keeps a key.
const RESEND_SECONDS: i64 = 600;

impl Txn<'_> {
    /// The first try may never have arrived, so this one may be the one that runs. It therefore needs
    /// all that a spend needs: a charge, and no brake since.
    pub fn resend(&mut self, id: IntentId, executor: &str, mut record: Record) -> Result<Decision> {
        let mut intent = self.known_intent(id)?;
        record.set_intent(&intent);
        let is_charged_lately = match &intent.state {
            State::Spent { at, executor: spender, outcome, .. } => {
                spender == executor
                    && *outcome != Some(Outcome::Failed)
                    && record.ts < at.plus_seconds(RESEND_SECONDS)
            }
            _ => false,
        };
        let has_lost_its_grant = match intent.request.grant_id {
            Some(grant) => self.grant(grant)?.is_none(),
            None => false,
        };
        // Its marks are in that task, and the answer would reach an agent that is in another by now.
        let has_lost_its_task = match intent.task_id() {
            Some(task) => !self.task(task)?.is_some_and(|task| task.is_live()),
            None => false,
        };
        let mut decision = if !is_charged_lately || !intent.request.uncorrected.is_empty() {
            let message =
                "the call is over ten minutes old or its charge has changed, and it may have run";
            Decision::new(Code::Replay, message)
        } else if self.was_braked_while_spent(&intent)? || has_lost_its_grant || has_lost_its_task {
            Decision::new(
                Code::Revoked,
                "a freeze, a revoke or the end of its grant or task has come since the first try, which may have run",
            )
        } else {
            intent.request.was_resent = true;
            self.save(&mut intent)?;
            Decision::new(Code::Ok, "it may be sent again under the same key")
        };
        decision.intent_id = Some(id);
        record.set_decision(&decision);
        self.append(record)?;
        Ok(decision)
    }
}
