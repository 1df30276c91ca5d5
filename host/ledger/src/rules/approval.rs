//! A person's answer to a request, and collecting its token.

use oncegate_core::{Approval, Caller, Code, Decision, Event, IntentId, Record, State, TaskId};

use super::{Ruling, token_life};
use crate::{Error, Result, Txn};

/// One person's answer to a request.
pub enum Answer {
    /// Yes.
    Approve,
    /// No, for this reason.
    Reject(String),
}

impl Answer {
    /// What the audit log calls it.
    pub fn event(&self) -> Event {
        if matches!(self, Self::Approve) { Event::Approve } else { Event::Reject }
    }
}

impl Txn<'_> {
    /// Adds one person's answer to a pending intent.
    pub fn answer(
        &mut self,
        id: IntentId,
        person: &Approval,
        answer: &Answer,
        mut record: Record,
    ) -> Result<Ruling> {
        let now = person.at;
        let mut intent = self.known_intent(id)?;
        record.set_intent(&intent);

        let admitted = match answer {
            Answer::Approve => intent.quorum.admits(person, &intent.caller.user),
            // A user may always withdraw their own request.
            Answer::Reject(_) if person.is_by(&intent.caller.user) => Ok(()),
            Answer::Reject(_) => intent.quorum.includes(person, &intent.caller.user),
        };
        if let Err(reason) = admitted {
            return self.decline(record, Error::Forbidden(reason));
        }
        if intent.state != State::Pending {
            let message =
                format!("intent {id} is {}, so it takes no answer", intent.state.as_str());
            return self.decline(record, Error::Conflict(message));
        }
        match answer {
            Answer::Approve => {
                // A second yes changes nothing, unless it is worth more than the first.
                let stands = |earlier: &Approval| {
                    earlier.passkey >= person.passkey
                        && intent.quorum.admits(earlier, &intent.caller.user).is_ok()
                };
                intent.approvals.retain(|earlier| !earlier.is_by(&person.name) || stands(earlier));
                if !intent.approvals.iter().any(|earlier| earlier.is_by(&person.name)) {
                    intent.approvals.push(person.clone());
                }
            }
            Answer::Reject(reason) => {
                record.personal.note = Some(reason.clone()).filter(|reason| !reason.is_empty());
                intent.state = State::Rejected { reason: reason.clone() };
                intent.deadline = now.plus_seconds(self.options.rejection_seconds);
            }
        }
        if intent.state == State::Pending && intent.meets(&intent.quorum) {
            let deadline = now.plus_seconds(self.options.collection_seconds);
            self.renew(&mut intent, (State::Approved, deadline))?;
        }
        self.save(&mut intent)?;
        self.conclude(&record, self.standing(&intent), intent)
    }

    /// Says where an intent stands, and starts its token's life if it has just been approved.
    /// With `caller` and their task, any other's intent is unknown.
    pub fn collect(
        &mut self,
        id: IntentId,
        caller: Option<(&Caller, Option<TaskId>)>,
        record: &Record,
    ) -> Result<Ruling> {
        let now = record.ts;
        let mut intent = self.known_intent(id)?;
        if let Some((caller, task)) = caller {
            let own = (&intent.caller.user, &intent.caller.agent, intent.task_id());
            if (&caller.user, &caller.agent, task) != own {
                return Err(Error::UnknownIntent(id));
            }
            self.note_caller(&mut intent, caller)?;
        }
        if intent.state != State::Approved {
            return Ok(Ruling { decision: self.standing(&intent), intent });
        }
        let life = token_life(now, intent.ttl_seconds);
        self.renew(&mut intent, life)?;
        self.save(&mut intent)?;
        self.conclude(&record.clone().by(&intent.caller.agent), self.standing(&intent), intent)
    }

    /// Records that an intent's token could not be signed. One that nobody was asked about is
    /// voided; an approval can be collected again.
    pub fn not_signed(&mut self, id: IntentId, record: &Record, refusal: &Decision) -> Result<()> {
        let mut intent = self.known_intent(id)?;
        if record.event == Event::Issue || record.event == Event::Propose && intent.ask.is_none() {
            self.void(&mut intent, Code::Unavailable)?;
        }
        self.conclude(&record.clone().by(&intent.caller.agent), refusal.clone(), intent).map(drop)
    }
}
