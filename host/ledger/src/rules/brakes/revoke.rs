//! Revoking. It is one small commit that every spend checks, however many intents it voids.

use oncegate_core::{
    Caller, Code, Digest, Event, FreezeScope, Intent, IntentId, Person, Record, State,
};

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
    /// Those that this person has approved, unless they still wait for others.
    Approver(&'w str),
    /// No intents, but the grants for this tool.
    Tool(&'w str),
}

impl Whose<'_> {
    /// How a mark names them.
    pub fn key(&self) -> Digest {
        let (user, agent) = match self {
            Self::All => ("", ""),
            Self::User(user) => (*user, ""),
            Self::Agent(agent) => ("", *agent),
            Self::Both(caller) => (&*caller.user, &*caller.agent),
            Self::Approver(name) => return Person::key(name),
            Self::Tool(name) => return Digest::of_parts(&[b"tool", b"", name.as_bytes()]),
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
        let approvers = intent
            .approvals
            .iter()
            .filter(|_| intent.state != State::Pending)
            .map(|approval| Whose::Approver(&approval.name));
        intent.state.is_open()
            && intent.stored_with.is_some_and(|seq| seq < self.seq)
            && intent.deadline > self.at
            && (self.is_of_freeze(intent)
                || names.into_iter().chain(approvers).any(|name| self.whose.contains(&name.key())))
    }

    /// Whether a thaw has left it for the intents that its freeze had voided, and `intent` is in that scope.
    pub(crate) fn is_of_freeze(&self, intent: &Intent) -> bool {
        let keys = FreezeScope::keys_of(&intent.caller.agent, &intent.caller.user, &intent.tool);
        !intent.only_reads && keys.iter().any(|key| self.whose.contains(key))
    }
}

impl Txn<'_> {
    /// Voids one open intent, and ends the grant that was given with it.
    pub fn revoke(&mut self, id: IntentId, mut record: Record) -> Result<()> {
        let mut intent = self.known_intent(id)?;
        record.set_intent(&intent);
        if !intent.state.is_open() {
            let message =
                format!("intent {id} is {}, so there is nothing to revoke", intent.state.as_str());
            return self.decline(record, Error::Conflict(message));
        }
        self.void(&mut intent, Code::Revoked)?;
        self.append(record.clone())?;
        if self.grant(id)?.is_some() {
            record.event = Event::GrantRevoke;
            self.revoke_grant(id, None, record)?;
        }
        Ok(())
    }

    /// Voids every open intent and grant of those with these [`Whose::key`]s. The caller then closes them with
    /// [`Txn::close_marked`], and ends with [`Txn::remove_marks`].
    pub fn mark(&mut self, whose: &[Digest], mut record: Record) -> Result<Mark> {
        // As for a freeze, so that no intent which is stored later has this number.
        let mark = Mark { seq: self.next_seq()?, at: self.now, whose: whose.into() };
        self.head.marks.push(mark.clone());
        self.end_grants(whose, &mut record)?;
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
        intent.request.was_frozen = marks.iter().any(|mark| mark.is_of_freeze(&intent));
        self.void(&mut intent, Code::Revoked)?;
        self.append(record).map(|()| true)
    }

    /// INVARIANT: only once every intent that they cover has been closed.
    pub fn remove_marks(&mut self, marks: &[Mark]) {
        self.head.marks.retain(|mark| !marks.contains(mark));
    }

    /// Unless a freeze was first.
    pub(crate) fn is_voided_by(&self, mark: &Mark, intent: &Intent) -> bool {
        mark.covers(intent) && !(self.predates_freeze(intent) && self.head.frozen_seq < mark.seq)
    }
}
