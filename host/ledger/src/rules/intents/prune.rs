//! Forgetting intents that ended long ago, a few in each commit. A token whose intent is unknown
//! counts as expired, so no clock can bring one back.

use oncegate_core::{Intent, IntentId, State, Time};

use crate::rules::IntentSet;
use crate::store::READ_BYTES;
use crate::{Result, Txn};

const EVERY_SECONDS: i64 = 60;
const SWEPT_EACH_TIME: usize = 16;
/// Intents lie in the order in which they began, and one may end long after its neighbours. Past
/// this many of those, the rest wait for them.
const SKIPPED_MAX: usize = 16;

/// How many intents a commit that adds so many records may forget.
pub(crate) fn prunable_for(records: usize) -> usize {
    if records == 0 { 0 } else { 4 + 2 * records }
}

impl Txn<'_> {
    /// Each commit prunes more than it adds, until nothing is left to prune.
    pub(crate) fn prune(&mut self) -> Result<()> {
        if self.records_added() == 0 || self.was_pruned_within(EVERY_SECONDS) {
            return Ok(());
        }
        let horizon = self.horizon(self.now);
        let most = prunable_for(self.records_added());
        let mut pruned = 0;
        let mut bytes = 0;
        for set in [IntentSet::Open, IntentSet::Closed] {
            let mut skipped = 0;
            self.scan(set.space(), &[], |txn, _, intent: Intent| {
                bytes += intent.bytes();
                if intent.deadline < horizon {
                    txn.forget(set, &intent)?;
                    pruned += 1;
                } else {
                    skipped += 1;
                }
                let has_room = pruned < most && skipped < SKIPPED_MAX && bytes < READ_BYTES;
                Ok(intent.id.time() < horizon && has_room)
            })?;
        }
        if pruned == 0 || pruned < most && bytes < READ_BYTES {
            self.note_pruned()?;
        }
        Ok(())
    }

    /// The intents on a page that could be forgotten at `as_of`, and where to look for more.
    pub fn long_ended(
        &mut self,
        set: IntentSet,
        after: Option<IntentId>,
        as_of: Time,
    ) -> Result<(Vec<IntentId>, Option<IntentId>)> {
        let page = self.intent_page(set, after)?;
        let horizon = self.horizon(as_of);
        let ended = page.intents.iter().filter(|intent| intent.deadline < horizon);
        Ok((ended.map(|intent| intent.id).collect(), page.next.filter(|id| id.time() < horizon)))
    }

    /// Forgets those that still can be. While a server keeps doing this, other commits do not prune.
    pub fn prune_these(&mut self, set: IntentSet, ids: &[IntentId]) -> Result<()> {
        for id in ids {
            if let Some(intent) = self.get::<Intent>(set.space(), &id.0)?
                && intent.deadline < self.horizon(self.now)
            {
                self.forget(set, &intent)?;
            }
        }
        if self.was_pruned_within(EVERY_SECONDS / 2) { Ok(()) } else { self.note_pruned() }
    }

    /// What ended before this can be forgotten.
    pub(crate) fn horizon(&self, now: Time) -> Time {
        now.plus_seconds(-i64::from(self.options.retention_seconds))
    }

    fn was_pruned_within(&self, seconds: i64) -> bool {
        (self.now.unix_seconds() - self.head.pruned_at.unix_seconds()).abs() < seconds
    }

    /// Unless tasks still have something to give up, in which case the next commit goes on.
    fn note_pruned(&mut self) -> Result<()> {
        if !self.sweep_tasks(SWEPT_EACH_TIME)? {
            self.head.pruned_at = self.now;
        }
        Ok(())
    }

    fn forget(&mut self, set: IntentSet, intent: &Intent) -> Result<()> {
        self.delete(set.space(), &intent.id.0);
        if let State::Spent { attempt: Some(key), .. } = &intent.state {
            self.forget_attempt(key, intent.id)?;
        }
        self.leave_remnant(intent)?;
        self.forget_hour(intent)?;
        if intent.ask.is_some() || !intent.approvals.is_empty() {
            self.unlist(intent)?;
        }
        Ok(())
    }
}
