//! A person's answer to a request, and collecting its token.

use oncegate_core::{
    Approval, Caller, Code, Decision, Event, Extras, GrantRequest, GrantTerms, Intent, IntentId,
    Reason, Record, State, TaskId, Why,
};

use crate::rules::{Ruling, token_life};
use crate::{Error, Result, Txn};

/// One person's answer to a request.
pub enum Answer {
    /// Yes.
    Approve {
        /// And to later calls like it.
        grant: Option<GrantRequest>,
        /// Even if it overruns these budgets.
        overruns: Vec<String>,
    },
    /// No, for this reason.
    Reject(String),
}

impl Answer {
    /// Yes to the call alone.
    pub const PLAIN_YES: Self = Self::Approve { grant: None, overruns: Vec::new() };

    /// What the audit log calls it.
    pub fn event(&self) -> Event {
        if matches!(self, Self::Reject(_)) { Event::Reject } else { Event::Approve }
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
        let mut intent = self.known_intent(id)?;
        record.set_intent(&intent);
        let person = &match self.within_membership(person) {
            Err(error @ Error::Forbidden(_)) => return self.decline(record, error),
            person => person?,
        };
        if let Err(error) = may_answer(&intent, person, answer) {
            return self.decline(record, error);
        }
        let (grant, overruns) = match answer {
            Answer::Reject(reason) => return self.reject(intent, person, reason, record),
            Answer::Approve { grant, overruns } => (grant, overruns.clone()),
        };
        let grant = match grant.map(|request| self.grant_terms(&intent, request)).transpose() {
            Err(error @ Error::Conflict(_)) => return self.decline(record, error),
            terms => terms?,
        };
        let person = &Approval { credential: self.credential(), ..person.clone() };
        let extras = add_approval(
            &mut intent,
            person,
            Extras { name: person.name.clone(), grant, overruns },
        );
        (record.grant, record.overruns) = (extras.grant, extras.overruns);
        let is_enough = intent.meets(&intent.quorum);
        self.after_approval(intent, is_enough, &record)
    }

    /// The pending intent `id`, if `person` may approve it.
    pub fn request_for(&mut self, id: IntentId, person: &Approval) -> Result<Intent> {
        let intent = self.known_intent(id)?;
        may_answer(&intent, &self.within_membership(person)?, &Answer::PLAIN_YES).map(|()| intent)
    }

    /// Says where an intent stands, and changes nothing.
    pub fn look_at(&mut self, id: IntentId) -> Result<Ruling> {
        let intent = self.known_intent(id)?;
        Ok(Ruling { decision: self.standing(&intent), intent })
    }

    /// Stores an intent that has gained an approval, and logs that.
    pub(crate) fn after_approval(
        &mut self,
        mut intent: Intent,
        is_enough: bool,
        record: &Record,
    ) -> Result<Ruling> {
        let mut given = None;
        if is_enough {
            cover_overruns(&mut intent);
            given = self.give_grant(&intent, record.ts)?;
            let deadline = record.ts.plus_seconds(
                intent.request.waits_seconds.unwrap_or(self.options.collection_seconds),
            );
            self.renew(&mut intent, (State::Approved, deadline))?;
            self.note_promises(&intent)?;
            self.note_answered(&intent)?;
        }
        self.save(&mut intent)?;
        let mut decision = self.standing(&intent);
        if let Some(terms) = given {
            decision.grant_id = Some(intent.id);
            decision.message += &format!(
                ", with a grant of {} more like it within {}",
                terms.calls,
                terms.life_in_words()
            );
            if intent.request.scope.as_ref().is_some_and(|scope| scope.offer.lasting) {
                decision.message += ", in any task";
            }
        } else if is_enough && intent.request.extras.iter().any(|extras| extras.grant.is_some()) {
            decision.message += ", with no grant, since not each of them gave one";
        }
        self.conclude(record.clone(), decision, intent)
    }

    pub(crate) fn reject(
        &mut self,
        mut intent: Intent,
        person: &Approval,
        reason: &str,
        mut record: Record,
    ) -> Result<Ruling> {
        record.personal.note = Some(reason.to_owned()).filter(|reason| !reason.is_empty());
        intent.state = State::Rejected { reason: reason.into() };
        intent.request.rejected_by = Some(person.name.clone());
        intent.deadline = person.at.plus_seconds(self.options.rejection_seconds);
        self.end_carried_approvals(&intent)?;
        self.note_answered(&intent)?;
        self.save(&mut intent)?;
        self.conclude(record, self.standing(&intent), intent)
    }

    /// Takes a person's approval out of a request that still waits, and says whether there was one.
    pub fn retract(&mut self, id: IntentId, name: &str, mut record: Record) -> Result<bool> {
        let has_theirs = |intent: &Intent| {
            intent.state == State::Pending
                && intent.approvals.iter().any(|approval| approval.is_by(name))
        };
        let Some(mut intent) = self.intent(id)?.filter(has_theirs) else { return Ok(false) };
        remove_approvals(&mut intent, |approval| approval.is_by(name));
        self.save(&mut intent)?;
        record.set_intent(&intent);
        self.append(record).map(|()| true)
    }

    fn grant_terms(&self, intent: &Intent, request: GrantRequest) -> Result<GrantTerms> {
        let Some(scope) = &intent.request.scope else {
            return Err(Error::Conflict(format!(
                "the policy offers no grant for `{}`",
                intent.tool
            )));
        };
        if let Some(obstacle) = self.grant_obstacle(intent)? {
            return Err(Error::Conflict(obstacle.into()));
        }
        scope.offer.accept(request).map_err(Error::Conflict)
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
        self.conclude(record.clone().by(&intent.caller.agent), self.standing(&intent), intent)
    }

    /// Records that an intent's token could not be signed. One that nobody was asked about is
    /// voided; an approval can be collected again.
    pub fn not_signed(&mut self, id: IntentId, record: &Record, refusal: &Decision) -> Result<()> {
        let mut intent = self.known_intent(id)?;
        if record.event == Event::Issue || record.event == Event::Propose && intent.ask.is_none() {
            self.void(&mut intent, Code::Unavailable)?;
        }
        self.conclude(record.clone().by(&intent.caller.agent), refusal.clone(), intent).map(drop)
    }
}

/// Fails unless the intent waits, and `person` has a say in it.
fn may_answer(intent: &Intent, person: &Approval, answer: &Answer) -> Result<()> {
    let admitted = match answer {
        Answer::Approve { .. } => intent.quorum.admits(person, &intent.caller.user),
        // A user may always withdraw their own request.
        Answer::Reject(_) if person.is_by(&intent.caller.user) => Ok(()),
        Answer::Reject(_) => intent.quorum.includes(person, &intent.caller.user),
    };
    admitted.map_err(Error::Forbidden)?;
    if intent.state != State::Pending {
        let (id, state) = (intent.id, intent.state.name());
        return Err(Error::Conflict(format!("intent {id} is {state}, so it takes no answer")));
    }
    Ok(())
}

pub(crate) fn remove_approvals(intent: &mut Intent, is_gone: impl Fn(&Approval) -> bool) {
    intent.approvals.retain(|approval| !is_gone(approval));
    let approvals = &intent.approvals;
    intent
        .request
        .extras
        .retain(|extras| approvals.iter().any(|approval| approval.is_by(&extras.name)));
}

/// Returns what the person now stands by besides the call. A second yes replaces the first only if it
/// is worth more, and changes its extras unless it is worth less.
fn add_approval(intent: &mut Intent, person: &Approval, extras: Extras) -> Extras {
    let (quorum, user) = (intent.quorum.clone(), intent.caller.user.clone());
    let stands = |earlier: &Approval| {
        earlier.passkey >= person.passkey && quorum.admits(earlier, &user).is_ok()
    };
    remove_approvals(intent, |earlier| earlier.is_by(&person.name) && !stands(earlier));
    let is_theirs = |extras: &Extras| person.is_by(&extras.name);
    match intent.approvals.iter().find(|earlier| earlier.is_by(&person.name)) {
        Some(earlier) if earlier.passkey && !person.passkey => {
            let kept = intent.request.extras.iter().find(|extras| is_theirs(extras)).cloned();
            return kept.unwrap_or(Extras { grant: None, overruns: Vec::new(), ..extras });
        }
        Some(_) => {
            intent.request.extras.retain(|extras| !is_theirs(extras));
            // What they now stand by came with this credential, and must end with it.
            for earlier in intent.approvals.iter_mut().filter(|own| own.is_by(&person.name)) {
                earlier.credential.clone_from(&person.credential);
            }
        }
        None => intent.approvals.push(person.clone()),
    }
    if extras.grant.is_some() || !extras.overruns.is_empty() {
        intent.request.extras.push(extras.clone());
    }
    extras
}

/// An overrun that each approver was shown becomes a reason that the approval covers.
fn cover_overruns(intent: &mut Intent) {
    for debit in &intent.debits {
        let has_seen = |approval: &Approval| {
            intent.request.extras.iter().any(|extras| {
                approval.is_by(&extras.name) && extras.overruns.contains(&debit.budget)
            })
        };
        let mut reason = Reason::new(Why::Overrun);
        reason.budget = Some(debit.budget.clone());
        if intent.approvals.iter().all(has_seen) && !intent.asks.contains(&reason) {
            intent.asks.push(reason);
        }
    }
}
