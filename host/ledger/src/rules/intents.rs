//! Storing, finding and pruning intents.

use oncegate_core::{Caller, Code, Digest, Intent, IntentId, State, Time};

use crate::format::Space;
use crate::values::Listed;
use crate::{Error, Result, Txn};

/// `authorize` finds this many of one call's issued tokens. Older ones can only be redeemed.
const ISSUED_PER_CALL_MAX: usize = 16;
const PRUNE_EVERY_SECONDS: i64 = 60;

/// Where an intent is kept. It only ever moves from the first to the second.
#[derive(Clone, Copy, PartialEq)]
pub enum Shelf {
    /// With those that could still run when they were last written.
    Open,
    /// With the rest.
    Closed,
}

/// A part of a shelf.
pub struct IntentPage {
    /// Oldest first.
    pub intents: Vec<Intent>,
    /// Where to go on, unless this is the end.
    pub next: Option<IntentId>,
}

impl Txn<'_> {
    /// The intent as it stands: one that has run out or was frozen out is closed here.
    pub fn intent(&mut self, id: IntentId) -> Result<Option<Intent>> {
        match self.get(Space::Open, &id.0)? {
            Some(intent) => self.lapse(intent).map(Some),
            None => self.get(Space::Closed, &id.0),
        }
    }

    /// Up to `limit` intents past `after` that `wanted` accepts, oldest first.
    pub fn intents(
        &mut self,
        after: Option<IntentId>,
        limit: usize,
        only_open: bool,
        wanted: impl Fn(&Intent) -> bool,
    ) -> Result<Vec<Intent>> {
        let after = after.as_ref().map_or(&[][..], |id| &id.0);
        let mut found = Vec::new();
        // Closed ones first, since looking at an open one may close it.
        for space in (!only_open).then_some(Space::Closed).into_iter().chain([Space::Open]) {
            let enough = found.len().saturating_add(limit);
            self.scan(space, after, |txn, _, intent| {
                found.extend(Some(txn.lapse(intent)?).filter(&wanted));
                Ok(found.len() < enough)
            })?;
        }
        found.sort_by_key(|intent| intent.id);
        found.truncate(limit);
        Ok(found)
    }

    /// The intents that follow `after` on one shelf, as they are stored: a few, however large they
    /// are and however many there are.
    pub fn intent_page(&mut self, shelf: Shelf, after: Option<IntentId>) -> Result<IntentPage> {
        const ROWS_MAX: usize = 256;
        const BYTES_MAX: usize = 4 << 20;
        let space = if shelf == Shelf::Open { Space::Open } else { Space::Closed };
        let (mut page, mut bytes) = (IntentPage { intents: Vec::new(), next: None }, 0);
        self.scan(space, after.as_ref().map_or(&[], |id| &id.0), |_, _, intent: Intent| {
            bytes += intent.arguments.as_ref().map_or(0, |text| text.as_str().len());
            if page.intents.len() + 1 == ROWS_MAX || bytes >= BYTES_MAX {
                page.next = Some(intent.id);
            }
            page.intents.push(intent);
            Ok(page.next.is_none())
        })?;
        Ok(page)
    }

    pub(super) fn known_intent(&mut self, id: IntentId) -> Result<Intent> {
        self.intent(id)?.ok_or(Error::UnknownIntent(id))
    }

    /// The open or lately rejected intents of one call that involve a person, oldest first.
    pub(super) fn same_call(&mut self, call_key: &Digest) -> Result<Vec<Intent>> {
        let mut intents = Vec::new();
        for listed in self.listed(Space::Call, call_key)? {
            let Some(intent) = self.intent(listed.id)? else { continue };
            let rejected_at =
                intent.deadline.plus_seconds(-i64::from(self.options.rejection_seconds));
            let rejection_holds = matches!(intent.state, State::Rejected { .. })
                && self.now.is_within(rejected_at, intent.deadline);
            if intent.state.is_open() || rejection_holds {
                intents.push(intent);
            }
        }
        Ok(intents)
    }

    pub(super) fn has_room_to_wait(&mut self, agent: &str) -> Result<bool> {
        let (key, most) = (Digest::of(agent), self.options.pending_per_agent);
        let waiting = self.listed(Space::Waiting, &key)?;
        let mut count = waiting.len();
        // A freeze or a wrong clock leaves the intents that it ended listed until they are loaded.
        if count >= most && (self.head.frozen_seq > 0 || !self.clock_history()?.peaks.is_empty()) {
            for listed in waiting {
                count -= usize::from(self.known_intent(listed.id)?.state != State::Pending);
            }
        }
        Ok(count < most)
    }

    /// A spend is judged with the permissions that the caller last showed.
    pub(super) fn note_caller(&mut self, intent: &mut Intent, caller: &Caller) -> Result<()> {
        if intent.state.is_open() && intent.caller != *caller {
            intent.caller = caller.clone();
            self.save(intent)?;
        }
        Ok(())
    }

    /// Moves an open intent on. INVARIANT: the caller adds a record, whose number this takes.
    pub(super) fn renew(
        &mut self,
        intent: &mut Intent,
        (state, deadline): (State, Time),
    ) -> Result<()> {
        (intent.state, intent.deadline) = (state, deadline);
        if intent.is_stored() {
            intent.stored_with = Some(self.next_seq()?);
        }
        Ok(())
    }

    pub(super) fn void(&mut self, intent: &mut Intent, code: Code) -> Result<()> {
        intent.state = State::Void(code);
        self.save(intent)
    }

    /// The one place that writes an intent, so that the indexes cannot drift from it.
    pub(super) fn save(&mut self, intent: &mut Intent) -> Result<()> {
        let is_open = intent.state.is_open();
        if !intent.is_stored() {
            intent.stored_with = Some(self.next_seq()?);
        } else if !is_open {
            self.delete(Space::Open, &intent.id.0);
        }
        self.put(if is_open { Space::Open } else { Space::Closed }, &intent.id.0, intent)?;

        if intent.ask.is_some() || !intent.approvals.is_empty() {
            let call_key = intent.call_key();
            self.list(Space::Call, &call_key, intent, answers_for_its_call(intent))?;
            let agent_key = Digest::of(&intent.caller.agent);
            self.list(Space::Waiting, &agent_key, intent, intent.state == State::Pending)?;
        }
        Ok(())
    }

    /// Forgets intents that ended long ago. A token whose intent is unknown counts as expired, so
    /// no clock can bring one back. Each commit prunes faster than it adds.
    pub(crate) fn prune(&mut self) -> Result<()> {
        let now = self.now;
        if self.records_added() == 0 {
            return Ok(());
        }
        if (now.unix_seconds() - self.head.pruned_at.unix_seconds()).abs() < PRUNE_EVERY_SECONDS {
            return Ok(());
        }
        let horizon = now.plus_seconds(-i64::from(self.options.retention_seconds));
        let mut allowance = 64 + 2 * self.records_added();
        for space in [Space::Open, Space::Closed] {
            self.scan(space, &[], |txn, _, intent: Intent| {
                if intent.deadline < horizon {
                    txn.forget(space, &intent)?;
                    allowance = allowance.saturating_sub(1);
                }
                Ok(intent.id.time() < horizon && allowance > 0)
            })?;
        }
        if allowance > 0 {
            self.head.pruned_at = now;
        }
        Ok(())
    }

    fn forget(&mut self, space: Space, intent: &Intent) -> Result<()> {
        self.delete(space, &intent.id.0);
        if let State::Spent { attempt: Some(key), .. } = &intent.state {
            self.forget_attempt(key, intent.id)?;
        }
        self.unlist(intent)
    }

    pub(super) fn unlist(&mut self, intent: &Intent) -> Result<()> {
        let call_key = intent.call_key();
        self.list(Space::Call, &call_key, intent, false)?;
        self.list(Space::Waiting, &Digest::of(&intent.caller.agent), intent, false)
    }

    fn lapse(&mut self, mut intent: Intent) -> Result<Intent> {
        if intent.state.is_open() {
            let predates_freeze = intent.stored_with.is_some_and(|seq| seq < self.head.frozen_seq);
            if predates_freeze && !intent.only_reads {
                self.void(&mut intent, Code::Revoked)?;
            } else if self.has_run_out(&intent)? {
                self.void(&mut intent, Code::Expired)?;
            }
        }
        Ok(intent)
    }

    fn listed(&self, index: Space, key: &Digest) -> Result<Vec<Listed>> {
        let mut lines: Vec<Listed> = self.get(index, &key.0)?.unwrap_or_default();
        lines.retain(|line| self.now < line.deadline);
        Ok(lines)
    }

    fn list(&mut self, index: Space, key: &Digest, intent: &Intent, belongs: bool) -> Result<()> {
        let stored: Vec<Listed> = self.get(index, &key.0)?.unwrap_or_default();
        let mut lines = stored.clone();
        lines.retain(|line| line.id != intent.id && self.now < line.deadline);
        if belongs {
            let issued = matches!(intent.state, State::Issued { .. });
            lines.push(Listed { id: intent.id, deadline: intent.deadline, issued });
            lines.sort_by_key(|line| line.id);
        }
        if lines.iter().filter(|line| line.issued).count() > ISSUED_PER_CALL_MAX
            && let Some(oldest) = lines.iter().position(|line| line.issued)
        {
            lines.remove(oldest);
        }
        if lines == stored {
            return Ok(());
        }
        if lines.is_empty() {
            self.delete(index, &key.0);
            return Ok(());
        }
        self.put(index, &key.0, &lines)
    }
}

fn answers_for_its_call(intent: &Intent) -> bool {
    intent.state.is_open() || matches!(intent.state, State::Rejected { .. })
}
