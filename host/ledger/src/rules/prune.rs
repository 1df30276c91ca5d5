//! Forgetting intents that ended long ago, a few in each commit. A token whose intent is unknown
//! counts as expired, so no clock can bring one back.

use oncegate_core::{Intent, State};

use super::Shelf;
use crate::store::READ_BYTES;
use crate::{Result, Txn};

const EVERY_SECONDS: i64 = 60;
const SWEPT_EACH_TIME: usize = 16;
/// Intents lie in the order in which they began, and one may end long after its neighbours. Past
/// this many of those, the rest wait for them.
const SKIPPED_MAX: usize = 16;

impl Txn<'_> {
    /// Each commit prunes more than it adds, until nothing is left to prune.
    pub(crate) fn prune(&mut self) -> Result<()> {
        let since_seconds = self.now.unix_seconds() - self.head.pruned_at.unix_seconds();
        if self.records_added() == 0 || since_seconds.abs() < EVERY_SECONDS {
            return Ok(());
        }
        let horizon = self.now.plus_seconds(-i64::from(self.options.retention_seconds));
        let (most, mut pruned, mut bytes) = (4 + 2 * self.records_added(), 0, 0);
        for shelf in [Shelf::Open, Shelf::Closed] {
            let mut skipped = 0;
            self.scan(shelf.space(), &[], |txn, _, intent: Intent| {
                bytes += intent.bytes();
                if intent.deadline < horizon {
                    txn.forget(shelf, &intent)?;
                    pruned += 1;
                } else {
                    skipped += 1;
                }
                let has_room = pruned < most && skipped < SKIPPED_MAX && bytes < READ_BYTES;
                Ok(intent.id.time() < horizon && has_room)
            })?;
        }
        if pruned == 0 || pruned < most && bytes < READ_BYTES {
            self.head.pruned_at = self.now;
            self.sweep_tasks(SWEPT_EACH_TIME)?;
        }
        Ok(())
    }

    fn forget(&mut self, shelf: Shelf, intent: &Intent) -> Result<()> {
        self.delete(shelf.space(), &intent.id.0);
        if let State::Spent { attempt: Some(key), .. } = &intent.state {
            self.forget_attempt(key, intent.id)?;
        }
        if let Some(id) = intent.call_id {
            self.forget_attempt(&id.key, intent.id)?;
        }
        if intent.ask.is_some() || !intent.approvals.is_empty() {
            self.unlist(intent)?;
        }
        Ok(())
    }
}
