//! Work on many intents or records goes in small commits, so that no decision waits long for it.

use std::time::Instant;

use oncegate_core::Intent;
use oncegate_ledger::{self as ledger, IntentSet, Txn, Whose};

use super::Gate;
use crate::base::Result;

/// How many intents or records one commit may change.
pub(crate) const STEP: usize = 16;

impl Gate {
    /// Commits `rule`, and then stays away for as long as that took. Otherwise the next step would
    /// often get the turn before another process's decision.
    pub(crate) fn step<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Txn<'_>) -> ledger::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let start = Instant::now();
        let result = self.ledger().commit(rule)?;
        std::thread::sleep(start.elapsed());
        Ok(result)
    }

    /// Gives `take` the stored intents in `set` that `wanted` accepts, a step's worth at a time.
    /// It skips those that are not of `whose` without decoding them.
    pub(crate) fn each_step_of(
        &self,
        set: IntentSet,
        whose: &Whose<'_>,
        wanted: impl Fn(&Intent) -> bool,
        mut take: impl FnMut(Vec<Intent>) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let mut page = self.shared.ledger.read(|txn| txn.intent_page_of(set, whose, after))?;
            page.intents.retain(&wanted);
            page.intents.chunks(STEP).try_for_each(|step| take(step.to_vec()))?;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }
}
