//! Bringing a ledger of an earlier format to the current one.
//!
//! INVARIANT: it is one small commit, so a kill leaves one format or the other, whatever the store's size.

use crate::format::{FORMAT, Space};
use crate::values::GrantEnds;
use crate::{Ledger, Result, Txn};

impl Ledger {
    /// Upgrades a ledger of an earlier format. Each process of an older Oncegate then fails closed.
    pub fn upgrade(&self) -> Result<()> {
        if self.read(|txn| Ok(txn.stored_format))? < FORMAT {
            self.commit(|_| Ok(()))?;
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// The first step of every commit, so that no rule writes to a ledger of an earlier format.
    pub(crate) fn upgrade(&mut self) -> Result<()> {
        if self.stored_format < FORMAT {
            self.head.upgraded_seq = self.next_seq()?;
            self.trust_hours_after(self.now);
            // The list has at most 256 entries, the oldest first.
            let GrantEnds { ends } = self.get(Space::GrantEnds, &[])?.unwrap_or_default();
            for (key, seq) in ends {
                self.note_end(&key, seq)?;
            }
            self.delete(Space::GrantEnds, &[]);
        }
        Ok(())
    }
}
