//! A server forgets ended intents between decisions. Commits that did it on the way would have to take
//! turns with other replicas.

use oncegate_ledger::IntentSet;

use crate::base::Result;
use crate::gate::{Admin, STEP};

impl Admin {
    /// Prunes what this process's commits since the last call could have, and no more. So a wrong clock
    /// forgets nothing where it has recorded nothing.
    #[doc(hidden)]
    pub fn prune(&self) -> Result<()> {
        let ledger = &self.shared.ledger;
        let (mut left, as_of) = ledger.take_pruning_allowance();
        for set in [IntentSet::Open, IntentSet::Closed] {
            let mut after = None;
            while left > 0 {
                let (mut ids, next) = ledger.read(|txn| txn.long_ended(set, after, as_of))?;
                ids.truncate(left);
                left -= ids.len();
                for ids in ids.chunks(4 * STEP).map(<[_]>::to_vec) {
                    self.step(move |txn| txn.prune_these(set, &ids))?;
                }
                after = next;
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}
