//! Revoking. It is one small commit that every spend checks, however many intents it voids.

use oncegate_core::{
    ApiKey, Approval, Caller, Code, Digest, Event, FreezeScope, Intent, IntentId, Person, Record,
    Role, State, folded_name,
};

use crate::format::Space;
use crate::{BulkRevocation, Error, Result, Txn};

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
    /// Those with an approval that came with this credential, even if they still wait for others.
    Credential(&'w str),
    /// The same for this person's approvals of which it is not known how they came.
    ApproverByName(&'w str),
    /// Those of this tool.
    Tool(&'w str),
}

impl Whose<'_> {
    /// How a brake names them, however the name is written.
    pub fn key(&self) -> Digest {
        match self {
            Self::User(name) => Whose::User(&folded_name(name)).key_as_written(),
            Self::Agent(name) => Whose::Agent(&folded_name(name)).key_as_written(),
            Self::Tool(name) => Whose::Tool(&folded_name(name)).key_as_written(),
            _ => self.key_as_written(),
        }
    }

    /// `false` only if a brake with this key covers no call of this user and agent.
    pub(crate) fn may_include(&self, user: &str, agent: &str) -> bool {
        let names = |own: &str, written: &str| {
            let own = folded_name(own);
            own == written || own == folded_name(written)
        };
        match self {
            Self::User(own) => names(own, user),
            Self::Agent(own) => names(own, agent),
            Self::Both(own) => own.user == user && own.agent == agent,
            _ => true,
        }
    }

    /// Every key by which a brake can name a call with these approvals.
    pub(crate) fn keys_of(caller: &Caller, tool: &str, approvals: &[Approval]) -> Vec<Digest> {
        let mut keys = vec![Whose::All.key(), Whose::Both(caller).key()];
        for named in [Whose::User(&caller.user), Whose::Agent(&caller.agent), Whose::Tool(tool)] {
            // A brake from before format 3 has the name as it was written.
            keys.extend([named.key(), named.key_as_written()]);
        }
        keys.extend(approvals.iter().map(|approval| Whose::Approver(&approval.name).key()));
        keys.extend(approvals.iter().filter_map(Whose::sender_of));
        keys.dedup();
        keys
    }

    /// The keys for all that `key` has asked for, approved or issued.
    pub fn keys_of_api_key(key: &ApiKey) -> Vec<Digest> {
        let identity = &key.identity;
        let mut keys = Vec::from_iter(identity.agent().map(|caller| Whose::Both(&caller).key()));
        if identity.has(&[Role::Approver, Role::ApprovalApp, Role::Issuer, Role::Operator]) {
            keys.push(Whose::Credential(&format!("key {}", key.id)).key());
        }
        if identity.has(&[Role::Approver]) {
            keys.push(Whose::ApproverByName(identity.person()).key());
        }
        keys
    }

    fn sender_of(approval: &Approval) -> Option<Digest> {
        match &approval.credential {
            _ if approval.passkey => None,
            Some(credential) => Some(Whose::Credential(credential).key()),
            None => Some(Whose::ApproverByName(&approval.name).key()),
        }
    }

    fn key_as_written(&self) -> Digest {
        match self {
            Self::All => Digest::of_parts(&[b"", b""]),
            Self::User(user) => Digest::of_parts(&[user.as_bytes(), b""]),
            Self::Agent(agent) => Digest::of_parts(&[b"", agent.as_bytes()]),
            Self::Both(caller) => {
                Digest::of_parts(&[caller.user.as_bytes(), caller.agent.as_bytes()])
            }
            Self::Approver(name) => Person::key(name),
            Self::Credential(label) => Digest::of_parts(&[b"credential", b"", label.as_bytes()]),
            Self::ApproverByName(name) => {
                Digest::of_parts(&[b"by name", b"", &Person::key(name).0])
            }
            Self::Tool(name) => Digest::of_parts(&[b"tool", b"", name.as_bytes()]),
        }
    }
}

impl BulkRevocation {
    /// Whether `intent`, as it is stored, was open under this revocation.
    pub fn covers(&self, intent: &Intent) -> bool {
        let was_open = intent.state.is_open()
            && intent.stored_with.is_some_and(|seq| seq < self.seq)
            && intent.deadline > self.at;
        if !was_open {
            return false;
        }
        let approvals = if intent.state == State::Pending { &[][..] } else { &intent.approvals };
        let mut keys = Whose::keys_of(&intent.caller, &intent.tool, approvals);
        keys.extend(intent.approvals.iter().filter_map(Whose::sender_of));
        self.is_of_freeze(intent) || keys.iter().any(|key| self.whose.contains(key))
    }

    /// Whether a thaw has left it for the intents that its freeze had voided, and `intent` is in that scope.
    pub(crate) fn is_of_freeze(&self, intent: &Intent) -> bool {
        let keys = FreezeScope::keys_of(&intent.caller.agent, &intent.caller.user, &intent.tool);
        !intent.only_reads && keys.iter().any(|key| self.whose.contains(key))
    }
}

impl Txn<'_> {
    /// Takes back all that is left of one intent: itself if it is open, and the grant that was given with it.
    pub fn revoke(&mut self, id: IntentId, mut record: Record) -> Result<()> {
        let intent = self.intent(id)?;
        if intent.as_ref().is_some_and(|intent| intent.state.is_open()) || self.grant(id)?.is_none()
        {
            return self.withdraw(id, record);
        }
        if let Some(mut closed) = intent {
            // Should its call turn out never to have been sent, the approval does not come back.
            closed.deadline = closed.deadline.min(self.now);
            self.save(&mut closed)?;
            record.set_intent(&closed);
        }
        record.event = Event::GrantRevoke;
        self.revoke_grant(id, None, record).map(drop)
    }

    /// Voids one open intent, and ends the grant that was given with it.
    pub fn withdraw(&mut self, id: IntentId, mut record: Record) -> Result<()> {
        let mut intent = self.known_intent(id)?;
        record.set_intent(&intent);
        if !intent.state.is_open() {
            let message =
                format!("intent {id} is {}, so there is nothing to revoke", intent.state.name());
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
    /// [`Txn::close_revoked`], and ends with [`Txn::finish_bulk_revocations`].
    pub fn revoke_in_bulk(
        &mut self,
        whose: &[Digest],
        mut record: Record,
    ) -> Result<BulkRevocation> {
        // As for a freeze, so that no intent which is stored later has this number.
        let bulk = BulkRevocation { seq: self.next_seq()?, at: self.now, whose: whose.into() };
        self.head.revocations.push(bulk.clone());
        self.end_grants(whose, &mut record)?;
        self.append(record)?;
        Ok(bulk)
    }

    /// Closes an intent that one of `revocations` has voided, with a record of its own, and says whether
    /// it did.
    pub fn close_revoked(
        &mut self,
        id: IntentId,
        revocations: &[BulkRevocation],
        mut record: Record,
    ) -> Result<bool> {
        let Some(mut intent) = self.get::<Intent>(Space::Open, &id.0)? else { return Ok(false) };
        if !revocations.iter().any(|bulk| self.is_voided_by(bulk, &intent)) {
            return Ok(false);
        }
        record.set_intent(&intent);
        intent.request.was_frozen = revocations.iter().any(|bulk| bulk.is_of_freeze(&intent));
        self.void(&mut intent, Code::Revoked)?;
        self.append(record).map(|()| true)
    }

    /// INVARIANT: only once every intent that they cover has been closed.
    pub fn finish_bulk_revocations(&mut self, revocations: &[BulkRevocation]) {
        self.head.revocations.retain(|bulk| !revocations.contains(bulk));
    }

    /// Unless a freeze was first.
    pub(crate) fn is_voided_by(&self, bulk: &BulkRevocation, intent: &Intent) -> bool {
        bulk.covers(intent) && !(self.predates_freeze(intent) && self.head.frozen_seq < bulk.seq)
    }
}
