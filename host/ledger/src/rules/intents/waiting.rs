//! The index of requests that wait for a person, by agent and user.

use oncegate_core::{Caller, Digest, Intent, IntentId, State};

use crate::format::Space;
use crate::rules::Whose;
use crate::values::Listed;
use crate::{Result, Txn};

impl Txn<'_> {
    /// The ids of the requests that may still wait, oldest first. Each intent has the last word.
    pub fn waiting_ids(&mut self) -> Result<Vec<IntentId>> {
        let mut ids = Vec::new();
        self.scan(Space::Waiting, &[], |txn, _, lines: Vec<Listed>| {
            ids.extend(lines.iter().filter(|line| txn.now < line.deadline).map(|line| line.id));
            Ok(true)
        })?;
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    pub(crate) fn has_room_to_wait(&mut self, caller: &Caller) -> Result<bool> {
        let key = Whose::Both(caller).key();
        let most = self.options.pending_per_agent;
        let mut lines = self.listed(Space::Waiting, &key)?;
        if lines.len() < most {
            return Ok(true);
        }
        // A brake or a wrong clock leaves what it ended listed until that is loaded. That is mostly
        // the oldest or the newest, and each refusal looks at one more of the others.
        let turn = self.next_seq_at_least()? as usize % lines.len().max(1);
        let suspects =
            [lines.first(), lines.last(), lines.get(turn)].map(|line| line.map(|line| line.id));
        for id in suspects.into_iter().flatten() {
            if self.intent(id)?.is_none_or(|intent| intent.state != State::Pending) {
                lines.retain(|line| line.id != id);
                self.put(Space::Waiting, &key.0, &lines)?;
            }
        }
        Ok(lines.len() < most)
    }

    pub(crate) fn set_waiting(&mut self, intent: &Intent, waits: bool) -> Result<()> {
        self.list(Space::Waiting, &Whose::Both(&intent.caller).key(), intent, waits)?;
        // The first release lists a request under its agent alone.
        self.list(Space::Waiting, &Digest::of(&intent.caller.agent), intent, false)
    }
}
