//! Revoke and freeze. Each is one small commit that every spend checks, however many intents it voids.

use oncegate_core::{Caller, Code, Digest, Event, Intent, IntentId, Record, Time};

use crate::format::Space;
use crate::{Error, Mark, Result, Txn};

/// Whose intents to void.
pub enum Whose<'w> {
    /// Everyone's.
    All,
    /// This user's.
    User(&'w str),
    /// This agent's.
    Agent(&'w str),
    /// This agent's for this user.
    Both(&'w Caller),
}

impl Whose<'_> {
    /// How a mark names them.
    pub fn key(&self) -> Digest {
        let (user, agent) = match self {
            Self::All => ("", ""),
            Self::User(user) => (*user, ""),
            Self::Agent(agent) => ("", *agent),
            Self::Both(caller) => (&*caller.user, &*caller.agent),
        };
        Digest::of_parts(&[user.as_bytes(), agent.as_bytes()])
    }
}

impl Mark {
    /// Whether `intent`, as it is stored, was open under this mark.
    pub fn covers(&self, intent: &Intent) -> bool {
        let caller = &intent.caller;
        let names = [
            Whose::All,
            Whose::User(&caller.user),
            Whose::Agent(&caller.agent),
            Whose::Both(caller),
        ];
        intent.state.is_open()
            && intent.stored_with.is_some_and(|seq| seq < self.seq)
            && intent.deadline > self.at
            && names.iter().any(|name| self.whose.contains(&name.key()))
    }
}

impl Txn<'_> {
    /// Voids one open intent.
    pub fn revoke(&mut self, id: IntentId, mut record: Record) -> Result<()> {
        let mut intent = self.known_intent(id)?;
        record.set_intent(&intent);
        if !intent.state.is_open() {
            let message =
                format!("intent {id} is {}, so there is nothing to revoke", intent.state.as_str());
            return self.decline(record, Error::Conflict(message));
        }
        self.void(&mut intent, Code::Revoked)?;
        self.append(record)
    }

    /// Voids every open intent of those with these [`Whose::key`]s. The caller then closes them with
    /// [`Txn::close_marked`], and ends with [`Txn::remove_marks`].
    pub fn mark(&mut self, whose: &[Digest], record: Record) -> Result<Mark> {
        // As for a freeze, so that no intent which is stored later has this number.
        let mark = Mark { seq: self.next_seq()?, at: self.now, whose: whose.into() };
        self.head.marks.push(mark.clone());
        self.append(record)?;
        Ok(mark)
    }

    /// Closes an intent that one of `marks` has voided, with a record of its own, and says whether
    /// it did.
    pub fn close_marked(
        &mut self,
        id: IntentId,
        marks: &[Mark],
        mut record: Record,
    ) -> Result<bool> {
        let Some(mut intent) = self.get::<Intent>(Space::Open, &id.0)? else { return Ok(false) };
        if !marks.iter().any(|mark| self.is_voided_by(mark, &intent)) {
            return Ok(false);
        }
        record.set_intent(&intent);
        self.void(&mut intent, Code::Revoked)?;
        self.append(record).map(|()| true)
    }

    /// INVARIANT: only once every intent that they cover has been closed.
    pub fn remove_marks(&mut self, marks: &[Mark]) {
        self.head.marks.retain(|mark| !marks.contains(mark));
    }

    /// Sets the read-only switch. A freeze voids the open intents from before its record.
    pub fn set_frozen(&mut self, frozen: bool, operator: &str, now: Time) -> Result<()> {
        self.head.frozen = frozen;
        if frozen {
            self.head.frozen_seq = self.next_seq()?;
        }
        self.append(Record::new(if frozen { Event::Freeze } else { Event::Thaw }, now).by(operator))
    }

    pub(super) fn is_frozen_out(&self, intent: &Intent) -> bool {
        !intent.only_reads && intent.stored_with.is_some_and(|seq| seq < self.head.frozen_seq)
    }

    /// Unless a freeze was first.
    pub(super) fn is_voided_by(&self, mark: &Mark, intent: &Intent) -> bool {
        mark.covers(intent) && !(self.is_frozen_out(intent) && self.head.frozen_seq < mark.seq)
    }
}
