//! Operations on intents that already exist, and the read-only switch.

use oncegate_core::{
    Approval, Assertion, Caller, Decision, Digest, Event, Intent, IntentId, Outcome, Record, Role,
    Verdict,
};
use oncegate_ledger::{Answer, Wait};

use crate::request::{check_caller, check_groups, check_name};
use crate::{Approver, Error, Gate, Purpose, Result, Revocation, Site, view};

const REASON_BYTES_MAX: usize = 2048;

impl Gate {
    /// Adds one person's approval. The answer says whether that was enough; it has no token.
    pub fn approve(&self, id: IntentId, approver: &Approver) -> Result<Decision> {
        self.answer(id, approver, Answer::Approve)
    }

    /// Ends a pending intent. The agent is told `reason`, which may be empty.
    pub fn reject(&self, id: IntentId, approver: &Approver, reason: &str) -> Result<Decision> {
        self.answer(id, approver, rejection(reason)?)
    }

    /// Approves or rejects with a passkey's signature over [`Gate::challenge`] for `purpose`.
    /// `handle` names the person. The signature works once, and goes into the audit log.
    pub fn answer_signed(
        &self,
        handle: Digest,
        purpose: Purpose<'_>,
        assertion: &Assertion,
        site: &Site,
    ) -> Result<Decision> {
        let (id, args_hash, answer) = match purpose {
            Purpose::Approve(id, args_hash) => (id, args_hash, Answer::Approve),
            Purpose::Reject(id, args_hash, reason) => (id, args_hash, rejection(reason)?),
            _ => return Err(Error::Invalid("this signature is not for an answer".into())),
        };
        if self.intent(id)?.args_hash != args_hash {
            return Err(Error::Conflict("this is not the call that the page showed".into()));
        }
        let signed = self.verify(handle, assertion, purpose, site)?;
        let mut record = self.record(answer.event());
        record.personal.assertion = Some(assertion.clone());
        let ruling = self.shared.ledger.commit(move |txn| {
            let identity = signed.spend(txn)?.identity;
            if !identity.has(&[Role::Approver]) {
                return Err(oncegate_ledger::Error::Forbidden("you are not an approver".into()));
            }
            let person =
                Approval { passkey: true, ..Approver::from(&identity).approval(record.ts) };
            txn.answer(id, &person, &answer, record.clone().by(&person.name))
        })?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    /// Says where an intent stands and, once it is approved, gives its token. The token's life
    /// starts at the first collection and is never extended.
    pub fn collect(&self, id: IntentId) -> Result<Decision> {
        self.collect_as(id, None)
    }

    /// [`Gate::collect`] for an agent. Anyone else's intent is unknown, and the spend will be
    /// judged with the permissions that `caller` shows now.
    pub fn collect_for(&self, id: IntentId, caller: &Caller) -> Result<Decision> {
        check_caller(caller).map_err(Error::Invalid)?;
        self.collect_as(id, Some(caller.clone()))
    }

    /// Records what came of a spent intent. The first outcome is final, and only
    /// [`Outcome::Failed`] returns the charge: leave an unknown outcome unsettled.
    pub fn settle(&self, id: IntentId, outcome: Outcome) -> Result<view::Intent> {
        let (record, actor) = (self.own_record(Event::Settle), self.actor.clone());
        let settled = self.shared.ledger.commit(move |txn| {
            txn.settle(id, outcome, actor.settles_only_own.then(|| actor.name()), record.clone())
        });
        Ok(settled?.into())
    }

    /// Voids open intents, and returns their ids.
    pub fn revoke(&self, which: &Revocation) -> Result<Vec<IntentId>> {
        let (mut record, which) = (self.own_record(Event::Revoke), which.clone());
        if let Revocation::User(name) | Revocation::Agent(name) = &which {
            let kind = if matches!(which, Revocation::User(_)) { "user" } else { "agent" };
            check_name(kind, name).map_err(Error::Invalid)?;
            record.personal.note = Some(format!("all open intents of the {kind} {name}"));
            record.personal.acting_on_behalf_of = (kind == "user").then(|| name.clone());
        }
        Ok(self.shared.ledger.commit(move |txn| match &which {
            Revocation::Intent(id) => txn.revoke(*id, record.clone()).map(|()| vec![*id]),
            Revocation::All => txn.revoke_all(|_| true, &record),
            Revocation::User(user) => txn.revoke_all(|open| open.caller.user == *user, &record),
            Revocation::Agent(agent) => txn.revoke_all(|open| open.caller.agent == *agent, &record),
        })?)
    }

    /// Refuses wide tools and every action but `read`, and voids the intents that are open for
    /// them. Once this returns, no such call is allowed by any process.
    pub fn freeze(&self) -> Result<()> {
        self.set_frozen(true)
    }

    /// Lets all tools run again. What the freeze voided stays void.
    pub fn thaw(&self) -> Result<()> {
        self.set_frozen(false)
    }

    fn set_frozen(&self, frozen: bool) -> Result<()> {
        let (actor, now) = (self.actor.clone(), self.now());
        Ok(self.shared.ledger.commit(move |txn| txn.set_frozen(frozen, actor.name(), now))?)
    }

    fn answer(&self, id: IntentId, approver: &Approver, answer: Answer) -> Result<Decision> {
        check_name("approver's name", &approver.name).map_err(Error::Invalid)?;
        check_groups(&approver.groups).map_err(Error::Invalid)?;
        let record = self.record(answer.event()).by(&approver.name);
        let person = approver.approval(record.ts);
        let ruling = self
            .shared
            .ledger
            .commit(move |txn| txn.answer(id, &person, &answer, record.clone()))?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    fn collect_as(&self, id: IntentId, caller: Option<Caller>) -> Result<Decision> {
        let record = self.record(Event::Collect);
        let rule = {
            let record = record.clone();
            move |txn: &mut oncegate_ledger::Txn<'_>| txn.collect(id, caller.as_ref(), &record)
        };
        // Most collections are polls that change nothing, and those need not queue for the lock.
        let unchanged =
            self.shared.ledger.read(|txn| Ok(Some(rule(txn)?).filter(|_| !txn.has_changes())))?;
        let ruling = unchanged.map_or_else(|| self.shared.ledger.commit(rule), Ok)?;
        let intent = ruling.intent.clone();
        Ok(about(&intent, pollster::block_on(self.sign(ruling, &record, Wait::Here))))
    }

    /// A record of what this handle's actor does in its own name.
    pub(crate) fn own_record(&self, event: Event) -> Record {
        Record::new(event, self.now()).by(self.actor.name())
    }
}

fn rejection(reason: &str) -> Result<Answer> {
    if reason.len() > REASON_BYTES_MAX {
        return Err(Error::Invalid(format!("the reason is longer than {REASON_BYTES_MAX} bytes")));
    }
    Ok(Answer::Reject(reason.trim().into()))
}

fn about(intent: &Intent, mut decision: Decision) -> Decision {
    decision.intent_id = Some(intent.id);
    decision.risk = Some(intent.risk);
    decision.args_hash = Some(intent.args_hash);
    decision.policy_version = Some(intent.policy_version);
    if decision.verdict != Verdict::Deny {
        decision.arguments.clone_from(&intent.arguments);
        decision.arguments_text =
            intent.arguments.as_ref().filter(|_| !intent.has_secrets).map(ToString::to_string);
    }
    decision
}
