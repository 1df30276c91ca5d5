//! A person's answer to a request, and collecting its token.

use oncegate_core::{Approval, Caller, Decision, Event, Intent, IntentId, Record, Verdict};
use oncegate_ledger::{Answer, Wait};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::checks::{check_caller, check_groups, check_name, checked_reason};
use crate::model::view::Answered;
use crate::model::{Approver, Consent};

const ANSWERS_MAX: usize = 1000;
const OVERRUNS_MAX: usize = 64;

impl Gate {
    /// Adds one person's approval. The answer says whether that was enough; it has no token.
    pub fn approve(&self, id: IntentId, approver: &Approver) -> Result<Decision> {
        self.approve_with(id, approver, &Consent::default())
    }

    /// [`Gate::approve`], with a grant, an edit or an overrun. After an edit the answer is about the
    /// edited call, and if that is a refusal, nothing has changed.
    pub fn approve_with(
        &self,
        id: IntentId,
        approver: &Approver,
        consent: &Consent,
    ) -> Result<Decision> {
        let Consent { grant, edit, overruns } = consent.clone();
        check_overruns(&overruns)?;
        let mut decision = match edit {
            None => self.answer(id, approver, Answer::Approve { grant, overruns })?,
            Some(_) if grant.is_some() || !overruns.is_empty() => {
                return Err(Error::Invalid(
                    "an edit is approved by itself, with no grant and no overrun".into(),
                ));
            }
            Some(arguments) => {
                let (person, record) = self.approval_by(approver, Event::Approve)?;
                self.edit(id, &person, &arguments, |edit| {
                    let (person, record) = (person.clone(), record.clone());
                    self.ledger().commit(move |txn| txn.edit(&edit, &person, &record))
                })?
            }
        };
        // The approval stands even if this cannot be worked out.
        if let Some(id) = decision.intent_id.filter(|_| decision.is_allow())
            && let Ok(Some(obstacle)) = self.obstacle(id)
        {
            decision.message += &format!("; but {obstacle}");
        }
        Ok(decision)
    }

    /// Approves up to 1000 requests. One that takes no answer does not stop the others.
    pub fn approve_all(&self, ids: &[IntentId], approver: &Approver) -> Result<Vec<Answered>> {
        each_answered(ids, |id| self.approve(id, approver))
    }

    /// The same for [`Gate::reject`].
    pub fn reject_all(
        &self,
        ids: &[IntentId],
        approver: &Approver,
        reason: &str,
    ) -> Result<Vec<Answered>> {
        rejection(reason)?;
        each_answered(ids, |id| self.reject(id, approver, reason))
    }

    /// Takes back one person's approval of a request that still waits for others.
    pub fn retract(&self, id: IntentId, approver: &Approver) -> Result<()> {
        let (person, record) = self.approval_by(approver, Event::Retract)?;
        if self.ledger().commit(move |txn| txn.retract(id, &person.name, record.clone()))? {
            return Ok(());
        }
        Err(Error::Conflict(
            "this request no longer waits, or has no approval of yours to take back".into(),
        ))
    }

    /// Takes back an open intent, for whoever asked for it.
    pub fn withdraw(&self, id: IntentId) -> Result<()> {
        let mut record = self.own_record(Event::Revoke);
        record.personal.note = Some("withdrawn".into());
        Ok(self.ledger().commit(move |txn| txn.withdraw(id, record.clone()))?)
    }

    /// Says where an intent stands, as [`Gate::collect`] does, but starts no token.
    pub fn standing(&self, id: IntentId) -> Result<Decision> {
        let ruling = self.shared.ledger.read(|txn| txn.look_at(id))?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    /// Ends a pending intent. The agent is told `reason`, which may be empty.
    pub fn reject(&self, id: IntentId, approver: &Approver, reason: &str) -> Result<Decision> {
        self.answer(id, approver, rejection(reason)?)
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

    fn approval_by(&self, approver: &Approver, event: Event) -> Result<(Approval, Record)> {
        check_name("approver's name", &approver.name).map_err(Error::Invalid)?;
        check_groups(&approver.groups).map_err(Error::Invalid)?;
        let record = self.record(event).by(&approver.name);
        Ok((approver.approval(record.ts), record))
    }

    fn answer(&self, id: IntentId, approver: &Approver, answer: Answer) -> Result<Decision> {
        let (person, record) = self.approval_by(approver, answer.event())?;
        let ruling =
            self.ledger().commit(move |txn| txn.answer(id, &person, &answer, record.clone()))?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    fn collect_as(&self, id: IntentId, caller: Option<Caller>) -> Result<Decision> {
        if self.actor.has_ceiling()
            && let Some(intent) = self.shared.ledger.read(|txn| txn.intent(id))?
        {
            self.actor.may_use(&intent).map_err(Error::Forbidden)?;
        }
        let record = self.record(Event::Collect);
        let rule = {
            let (record, task) = (record.clone(), self.actor.task);
            move |txn: &mut oncegate_ledger::Txn<'_>| {
                txn.collect(id, caller.as_ref().map(|caller| (caller, task)), &record)
            }
        };
        // Most collections are polls that change nothing, and those need not queue for the lock.
        let (mut ruling, has_changes) =
            self.shared.ledger.read(|txn| Ok((rule(txn)?, txn.has_changes())))?;
        if has_changes {
            ruling = self.ledger().commit(rule)?;
        }
        let intent = ruling.intent.clone();
        Ok(about(&intent, pollster::block_on(self.sign(ruling, &record, Wait::Here))))
    }
}

/// Gives each id to `answer` once, in a commit of its own.
pub(crate) fn each_answered(
    ids: &[IntentId],
    mut answer: impl FnMut(IntentId) -> Result<Decision>,
) -> Result<Vec<Answered>> {
    if !(1..=ANSWERS_MAX).contains(&ids.len()) {
        return Err(Error::Invalid(format!("one answer is for 1 to {ANSWERS_MAX} requests")));
    }
    let (mut answers, mut seen, mut outage) =
        (Vec::new(), std::collections::HashSet::new(), None::<String>);
    for &intent_id in ids.iter().filter(|id| seen.insert(**id)) {
        // Each further try would wait as long for the ledger.
        let answered = outage
            .clone()
            .map_or_else(|| answer(intent_id), |cause| Err(Error::Unavailable(cause)));
        let (decision, error) = match answered {
            Ok(mut decision) => {
                // They could make the list as large as all its calls together.
                (decision.arguments, decision.arguments_text) = (None, None);
                (Some(decision), None)
            }
            Err(Error::Unavailable(cause)) => (None, Some(outage.insert(cause).clone())),
            Err(error) => (None, Some(error.to_string())),
        };
        answers.push(Answered { intent_id, decision, error });
    }
    Ok(answers)
}

pub(crate) fn check_overruns(budgets: &[String]) -> Result<()> {
    if budgets.len() > OVERRUNS_MAX {
        return Err(Error::Invalid(format!("an approval names at most {OVERRUNS_MAX} budgets")));
    }
    budgets.iter().try_for_each(|budget| check_name("budget", budget)).map_err(Error::Invalid)
}

pub(crate) fn rejection(reason: &str) -> Result<Answer> {
    Ok(Answer::Reject(checked_reason(Some(reason))?.unwrap_or_default()))
}

/// Adds what `intent` says of the call.
pub(crate) fn about(intent: &Intent, mut decision: Decision) -> Decision {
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
