//! What a brake leaves behind for good: for each key, the record that last ended what it names.
//!
//! A grant, or the approval of a spent call, is not looked for when it is ended. It asks here.

use oncegate_core::{Digest, Intent, Record};

use super::Whose;
use crate::format::Space;
use crate::{Result, Txn};

impl Txn<'_> {
    /// Ends each grant that has one of these keys.
    /// INVARIANT: the caller adds `record` next, whose number this takes.
    pub(crate) fn end_grants(&mut self, keys: &[Digest], record: &mut Record) -> Result<()> {
        for key in keys {
            let seq = self.next_seq()?;
            self.note_end(key, seq)?;
        }
        record.personal.ends_grants = keys.into();
        Ok(())
    }

    pub(crate) fn note_end(&mut self, key: &Digest, seq: u64) -> Result<()> {
        self.head.ended_seq = self.head.ended_seq.max(seq);
        self.put(Space::Ended, &key.0, &seq)
    }

    /// Whether any of `keys` has been ended after the record `began_with`.
    pub(crate) fn has_ended(&self, keys: &[Digest], began_with: u64) -> Result<bool> {
        if self.head.ended_seq > began_with {
            for key in keys {
                if self.get::<u64>(Space::Ended, &key.0)? > Some(began_with) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether a freeze, a revocation or a swap would have ended this intent, or a grant like it,
    /// had it not been spent by then.
    pub(crate) fn was_braked_while_spent(&self, spent: &Intent) -> Result<bool> {
        let since = spent.stored_with.unwrap_or_default();
        let keys = Whose::keys_of(&spent.caller, &spent.tool, &spent.approvals);
        // Earlier formats did not keep every revocation.
        Ok(since < self.head.upgraded_seq
            || self.is_frozen_out(spent)?
            || self.has_ended(&keys, since)?)
    }
}
