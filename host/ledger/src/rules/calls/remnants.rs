//! What stays of a pruned intent that had a call id, so that a conversation which is resumed much later
//! does not run its call again. It names nobody.

use oncegate_core::{Digest, Intent, State, Task};

use crate::format::Space;
use crate::values::Attempt;
use crate::{Result, Txn};

/// For a call whose conversation the gate cannot see the end of.
const KEPT_SECONDS: u32 = 400 * 24 * 3600;
/// One new remnant in this many looks at three times as many old ones, so that sweeping keeps up.
const SWEEPS_EVERY: u8 = 8;

impl Txn<'_> {
    /// For an intent that is being pruned.
    pub(crate) fn leave_remnant(&mut self, intent: &Intent) -> Result<()> {
        let Some(key) = intent.call_id.map(|id| id.key) else { return Ok(()) };
        let named = self.get::<Attempt>(Space::Attempt, &key.0)?;
        let answers = named.is_some_and(|named| named.intent == intent.id)
            && matches!(intent.state, State::Spent { .. } | State::Rejected { .. });
        if !answers || !self.may_be_resumed(intent)? {
            return self.forget_attempt(&key, intent.id);
        }
        self.put(
            Space::Remnant,
            &key.0,
            &Intent { debits: Vec::new(), ..intent.clone().erased() },
        )?;
        if key.0.last().is_some_and(|byte| byte % SWEEPS_EVERY == 0) {
            self.sweep_remnants(&key)?;
        }
        Ok(())
    }

    /// It counts as not stored, since nothing may be written back.
    pub(crate) fn remnant(&self, key: &Digest) -> Result<Option<Intent>> {
        let remnant = self.get::<Intent>(Space::Remnant, &key.0)?;
        Ok(remnant.map(|intent| Intent { stored_with: None, ..intent }))
    }

    fn may_be_resumed(&mut self, intent: &Intent) -> Result<bool> {
        let is_recent = self.now < intent.deadline.plus_seconds(KEPT_SECONDS);
        let Some(link) = &intent.task else { return Ok(is_recent) };
        // A standing task goes by its name, which outlives it.
        Ok(link.is_standing && is_recent || self.task(link.id)?.as_ref().is_some_and(Task::is_live))
    }

    /// Keys are hashes, so each sweep starts at a random place.
    fn sweep_remnants(&mut self, after: &Digest) -> Result<()> {
        let mut left = 3 * SWEEPS_EVERY;
        self.scan(Space::Remnant, &after.0, |txn, key, remnant: Intent| {
            if let Some(id) = remnant.call_id
                && !txn.may_be_resumed(&remnant)?
            {
                txn.delete(Space::Remnant, key);
                txn.forget_attempt(&id.key, remnant.id)?;
            }
            left -= 1;
            Ok(left > 0)
        })
    }
}
