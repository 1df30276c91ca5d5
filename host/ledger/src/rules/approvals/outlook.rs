//! What an approver should know besides the call: what other approvals have promised of its budgets,
//! and what came of the same call before.

use std::collections::BTreeMap;

use oncegate_core::{Debit, Decimal, Digest, Intent, IntentId, State};

use crate::format::Space;
use crate::values::Listed;
use crate::{Counter, Result, Txn};

const PROMISES_MAX: usize = 1024;
const ANSWERS_MAX: usize = 16;
const LATELY_SECONDS: u32 = 24 * 3600;

/// Each counter's unspent approvals, so that the requests of one page read them once.
#[derive(Default)]
pub struct Outlook(BTreeMap<Digest, Vec<(IntentId, Decimal)>>);

impl Txn<'_> {
    /// What the approved and unspent intents other than `own` would take from the counter of `debit`.
    pub fn promised(
        &mut self,
        debit: &Debit,
        own: IntentId,
        outlook: &mut Outlook,
    ) -> Result<Decimal> {
        let key = counter_key(debit);
        let promises = match outlook.0.remove(&key) {
            Some(known) => known,
            None => self.promises(&key)?,
        };
        let others = promises.iter().filter(|(id, _)| *id != own);
        let sum = others.fold(Decimal::ZERO, |sum, (_, amount)| sum.saturating_add(*amount));
        outlook.0.insert(key, promises);
        Ok(sum)
    }

    /// The other intents of the same call, in any task, that a person has answered within a day.
    pub fn answered_lately(&mut self, intent: &Intent) -> Result<Vec<Intent>> {
        let mut earlier = Vec::new();
        for line in self.listed(Space::Answered, &key_in_any_task(intent))? {
            if line.id != intent.id {
                earlier.extend(self.intent(line.id)?);
            }
        }
        Ok(earlier)
    }

    /// For an intent that has just got all its approvals.
    pub(crate) fn note_promises(&mut self, intent: &Intent) -> Result<()> {
        let deadline = intent.deadline.plus_seconds(intent.ttl_seconds);
        for debit in &intent.debits {
            let line = Listed { id: intent.id, deadline, issued: false };
            self.add_line(Space::Promised, &counter_key(debit), line, PROMISES_MAX)?;
        }
        Ok(())
    }

    pub(crate) fn note_answered(&mut self, intent: &Intent) -> Result<()> {
        let line = Listed {
            id: intent.id,
            deadline: self.now.plus_seconds(LATELY_SECONDS),
            issued: false,
        };
        self.add_line(Space::Answered, &key_in_any_task(intent), line, ANSWERS_MAX).map(drop)
    }

    pub(crate) fn forget_answered(&mut self, intent: &Intent) -> Result<()> {
        self.remove_line(Space::Answered, &key_in_any_task(intent), intent.id)
    }

    fn promises(&mut self, key: &Digest) -> Result<Vec<(IntentId, Decimal)>> {
        let mut promises = Vec::new();
        for line in self.listed(Space::Promised, key)? {
            let Some(intent) = self.get(Space::Open, &line.id.0)? else { continue };
            let intent = self.lapse(intent)?;
            if matches!(intent.state, State::Approved | State::Issued { .. }) {
                let debits = intent.debits.iter().filter(|debit| counter_key(debit) == *key);
                promises.extend(debits.map(|debit| (intent.id, debit.amount)));
            }
        }
        Ok(promises)
    }
}

fn counter_key(debit: &Debit) -> Digest {
    Digest::of(Counter::id(debit))
}

fn key_in_any_task(intent: &Intent) -> Digest {
    intent.caller.call_key_on(intent.target.as_deref(), &intent.tool, &intent.args_hash)
}
