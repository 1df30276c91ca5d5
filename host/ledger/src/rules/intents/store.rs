//! Storing and finding intents.

use oncegate_core::{CallId, Caller, Code, Digest, Intent, IntentId, State, Time};

use crate::format::{Space, decode, peek_at_intent};
use crate::rules::Whose;
use crate::store::READ_BYTES;
use crate::values::Listed;
use crate::{Error, Result, Txn};

/// `authorize` finds this many of one call's issued tokens. Older ones can only be redeemed.
const ISSUED_PER_CALL_MAX: usize = 16;

/// Where an intent is kept. It only ever moves from the first to the second.
#[derive(Clone, Copy, PartialEq)]
pub enum IntentSet {
    /// With those that could still run when they were last written.
    Open,
    /// With the rest.
    Closed,
}

impl IntentSet {
    pub(crate) fn space(self) -> Space {
        if self == Self::Open { Space::Open } else { Space::Closed }
    }
}

/// A part of a set.
pub struct IntentPage {
    /// Oldest first.
    pub intents: Vec<Intent>,
    /// Where to go on, unless this is the end.
    pub next: Option<IntentId>,
    /// How much was read for it.
    pub bytes: usize,
}

impl Txn<'_> {
    /// The intent as it stands: one that has run out or was frozen out is closed here.
    pub fn intent(&mut self, id: IntentId) -> Result<Option<Intent>> {
        match self.get(Space::Open, &id.0)? {
            Some(intent) => self.lapse(intent).map(Some),
            None => self.get(Space::Closed, &id.0),
        }
    }

    /// The intents that follow `after` in one set, as they are stored: a few, however large they
    /// are and however many there are.
    pub fn intent_page(&mut self, set: IntentSet, after: Option<IntentId>) -> Result<IntentPage> {
        self.intent_page_of(set, &Whose::All, after)
    }

    /// The same, with most of those left out, and not even decoded, that are not of `whose`.
    pub fn intent_page_of(
        &mut self,
        set: IntentSet,
        whose: &Whose<'_>,
        after: Option<IntentId>,
    ) -> Result<IntentPage> {
        const ROWS_MAX: usize = 256;

        let mut page = IntentPage { intents: Vec::new(), next: None, bytes: 0 };
        let mut rows = 0;
        self.scan_bytes(set.space(), after.as_ref().map_or(&[], |id| &id.0), |_, _, stored| {
            let (id, user, agent) = peek_at_intent(stored)?;
            if whose.may_include(user, agent) {
                page.intents.push(decode(stored)?);
            }
            rows += 1;
            page.bytes += stored.len();
            if rows == ROWS_MAX || page.bytes >= READ_BYTES {
                page.next = Some(id);
            }
            Ok(page.next.is_none())
        })?;
        Ok(page)
    }

    pub(crate) fn known_intent(&mut self, id: IntentId) -> Result<Intent> {
        self.intent(id)?.ok_or(Error::UnknownIntent(id))
    }

    /// The open or lately rejected intents of one call that involve a person, oldest first.
    pub(crate) fn same_call(&mut self, call_key: &Digest) -> Result<Vec<Intent>> {
        let mut intents = Vec::new();
        for listed in self.listed(Space::Call, call_key)? {
            let Some(intent) = self.intent(listed.id)? else { continue };
            let rejection_holds =
                self.rejected_at(&intent).is_some_and(|at| self.now.is_within(at, intent.deadline));
            if intent.state.is_open() || rejection_holds {
                intents.push(intent);
            }
        }
        Ok(intents)
    }

    pub(crate) fn rejected_at(&self, intent: &Intent) -> Option<Time> {
        let seconds = i64::from(self.options.rejection_seconds);
        matches!(intent.state, State::Rejected { .. })
            .then(|| intent.deadline.plus_seconds(-seconds))
    }

    /// A spend is judged with the permissions that the caller last showed.
    pub(crate) fn note_caller(&mut self, intent: &mut Intent, caller: &Caller) -> Result<()> {
        if intent.state.is_open() && intent.caller != *caller {
            intent.caller = caller.clone();
            self.save(intent)?;
        }
        Ok(())
    }

    /// Moves an open intent on. INVARIANT: the caller adds a record, whose number this takes.
    pub(crate) fn renew(
        &mut self,
        intent: &mut Intent,
        (state, deadline): (State, Time),
    ) -> Result<()> {
        intent.state = state;
        intent.deadline = deadline;
        if intent.is_stored() {
            intent.request.outlived_freeze = self.has_outlived_freeze(intent)?;
            intent.stored_with = Some(self.seq_past_brakes()?);
        }
        Ok(())
    }

    pub(crate) fn void(&mut self, intent: &mut Intent, code: Code) -> Result<()> {
        intent.state = State::Void(code);
        self.save(intent)
    }

    /// The one place that writes an intent, so that the indexes cannot drift from it.
    pub(crate) fn save(&mut self, intent: &mut Intent) -> Result<()> {
        let is_open = intent.state.is_open();
        if !intent.is_stored() {
            intent.stored_with = Some(self.seq_past_brakes()?);
            self.note_hour(intent);
            if let Some(CallId { id_key, key }) = intent.call_id {
                self.note_attempt(key, Some(id_key), intent.id, intent.policy_version)?;
            }
        } else if !is_open {
            self.delete(Space::Open, &intent.id.0);
        }
        self.put(if is_open { Space::Open } else { Space::Closed }, &intent.id.0, intent)?;

        if intent.ask.is_some() || !intent.approvals.is_empty() {
            let call_key = intent.call_key();
            self.list(Space::Call, &call_key, intent, answers_for_its_call(intent))?;
            self.set_waiting(intent, intent.state == State::Pending)?;
        }
        Ok(())
    }

    pub(crate) fn unlist(&mut self, intent: &Intent) -> Result<()> {
        let call_key = intent.call_key();
        self.list(Space::Call, &call_key, intent, false)?;
        self.forget_answered(intent)?;
        self.set_waiting(intent, false)
    }

    /// A stored intent as it now stands.
    pub fn lapse(&mut self, mut intent: Intent) -> Result<Intent> {
        if !intent.state.is_open() {
            return Ok(intent);
        }
        if self.head.revocations.iter().any(|bulk| self.is_voided_by(bulk, &intent)) {
            // Whoever made the revocation closes it, and tells their operator its id.
            intent.request.was_frozen =
                self.head.revocations.iter().any(|bulk| bulk.is_of_freeze(&intent));
            intent.state = State::Void(Code::Revoked);
        } else if self.is_frozen_out(&intent)? {
            intent.request.was_frozen = true;
            self.void(&mut intent, Code::Revoked)?;
        } else if self.has_run_out(&intent)? {
            self.void(&mut intent, Code::Expired)?;
        } else if let Some(id) = intent.task_id() {
            let task = self.task(id)?;
            match (
                task.as_ref().map_or(Some(Code::Expired), |task| task.end.clone()),
                &mut intent.task,
            ) {
                (Some(code), _) => self.void(&mut intent, code)?,
                (None, Some(link)) => link.title = task.and_then(|task| task.title),
                (None, None) => {}
            }
        }
        Ok(intent)
    }

    pub(crate) fn listed(&self, index: Space, key: &Digest) -> Result<Vec<Listed>> {
        let mut lines: Vec<Listed> = self.get(index, &key.0)?.unwrap_or_default();
        lines.retain(|line| self.now < line.deadline);
        Ok(lines)
    }

    /// Adds `line` to an index that keeps the latest `most`, and returns those that it pushes out.
    pub(crate) fn add_line(
        &mut self,
        index: Space,
        key: &Digest,
        line: Listed,
        most: usize,
    ) -> Result<Vec<Listed>> {
        let mut lines = self.listed(index, key)?;
        lines.retain(|other| other.id != line.id);
        lines.push(line);
        let pushed_out = lines.drain(..lines.len().saturating_sub(most)).collect();
        self.put(index, &key.0, &lines).map(|()| pushed_out)
    }

    pub(crate) fn remove_line(&mut self, index: Space, key: &Digest, id: IntentId) -> Result<()> {
        let Some(mut lines) = self.get::<Vec<Listed>>(index, &key.0)? else { return Ok(()) };
        lines.retain(|line| line.id != id && self.now < line.deadline);
        if lines.is_empty() {
            self.delete(index, &key.0);
            return Ok(());
        }
        self.put(index, &key.0, &lines)
    }

    pub(crate) fn list(
        &mut self,
        index: Space,
        key: &Digest,
        intent: &Intent,
        belongs: bool,
    ) -> Result<()> {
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
