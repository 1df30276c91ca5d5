//! `propose`, `issue` and `authorize`: from a judged call to an intent. `check` is a `propose`
//! that is thrown away.

use oncegate_core::{
    Agreed, Approval, Assessment, Code, Decision, Digest, Intent, Record, State, Task, Terms,
    assess,
};

use super::attempts::Executor;
use super::call_ids::Repeats;
use super::spend::{Spender, allow, is_outdated};
use crate::rules::{Ruling, read_only, token_life};
use crate::{Result, Txn};

/// A call that the policy has not refused.
pub struct Proposal {
    /// A new, pending intent, which is stored unless the same call already has one.
    pub intent: Intent,
    /// What the policy demands.
    pub terms: Terms,
    /// What is asked.
    pub step: Step,
    /// Where to look for an earlier intent.
    pub repeats: Repeats,
    /// The keys under which its attempt may have won. If it wins now, it is under the first.
    pub attempt_keys: Vec<Digest>,
    /// The audit record, without the answer.
    pub record: Record,
}

/// What a proposal asks for.
pub enum Step {
    /// To be told how it stands. It is never committed.
    Check,
    /// A token, now or after approval.
    Propose,
    /// A new intent, with its user's approval.
    Issue,
    /// To spend it at once.
    Authorize(Executor),
}

impl Txn<'_> {
    /// Finds or records the call's intent, and takes it as far as `proposal.step` asks.
    pub fn propose(&mut self, proposal: &Proposal) -> Result<Ruling> {
        let Proposal { intent: new, step, repeats, record, .. } = proposal;
        self.require_active(new.policy_version)?;

        for key in &proposal.attempt_keys {
            if let Some(spent) = self.indexed_intent(key)? {
                return self.conclude(
                    record.clone(),
                    self.answer_to_attempt(&spent, Some(*key)),
                    spent,
                );
            }
        }
        let mut named = self.intent_of_call_id(repeats, Some(new))?;
        if let Some(closed) = named.take_if(|intent| !intent.state.is_open()) {
            let names_attempt = matches!(step, Step::Authorize(Executor { attempt: Some(_), .. }));
            return self.conclude(record.clone(), self.repeated(&closed, names_attempt), closed);
        }
        let mut record = record.clone();
        let mut task = None;
        if let Some(id) = new.task_id() {
            let Some(mut live) = self.task(id)?.filter(Task::is_live) else {
                return self.conclude(
                    record,
                    Decision::new(Code::InvalidTask, "the task is over"),
                    new.clone(),
                );
            };
            self.use_task(&mut live)?;
            task = Some(live);
        }
        if !new.only_reads && self.is_frozen_for(new)? {
            return self.conclude(record, read_only(), new.clone());
        }
        let mut intent = match step {
            _ if new.call_id.is_some() => named.unwrap_or_else(|| new.clone()),
            Step::Issue => new.clone(),
            _ => self.earlier_intent(proposal)?.unwrap_or_else(|| new.clone()),
        };
        let was_open = intent.state.is_open();
        self.hold_to_freezes(&mut intent, new.only_reads)?;
        if was_open && !intent.state.is_open() && new.call_id.is_none() {
            intent = new.clone();
        }
        self.note_caller(&mut intent, &new.caller)?;
        let decision = if intent.state.is_open() {
            self.advance(&mut intent, task.as_mut(), proposal, &mut record)?
        } else {
            self.standing(&intent)
        };
        self.conclude(record, decision, intent)
    }

    /// An approved one if there is one, then one that waits, then a rejection. Only `authorize`
    /// finds one whose token is out.
    fn earlier_intent(&mut self, proposal: &Proposal) -> Result<Option<Intent>> {
        let Proposal { intent: new, step, .. } = proposal;
        let rank = |intent: &Intent| match intent.state {
            State::Approved => Some(0),
            State::Issued { .. } => matches!(step, Step::Authorize(_)).then_some(1),
            State::Pending => Some(2),
            _ => Some(3),
        };
        let mut intents = self.same_call(&new.call_key())?;
        // What an application asked for with no target and no task answers for the call through any proxy.
        let is_rejected_here = intents.iter().any(|intent| !intent.state.is_open());
        if new.target.is_some()
            && !is_rejected_here
            && matches!(step, Step::Check | Step::Authorize(_))
        {
            let anywhere = new.caller.call_key(&new.tool, &new.args_hash);
            intents.extend(self.same_call(&anywhere)?);
        }
        Ok(intents.into_iter().filter(|intent| rank(intent).is_some()).min_by_key(rank))
    }

    fn advance(
        &mut self,
        intent: &mut Intent,
        task: Option<&mut Task>,
        proposal: &Proposal,
        record: &mut Record,
    ) -> Result<Decision> {
        let Proposal { intent: new, terms, step, .. } = proposal;
        let now = record.ts;
        let user = &new.caller.user;
        let facts = self.task_facts(task.as_deref(), terms)?;
        let balances = self.balances(&terms.charges, now)?;
        let grants = self.grants_for(terms)?;
        let assess_intent = |intent: &Intent| {
            let shown = intent.shown_overruns();
            let overruns = intent.is_stored().then_some(&shown[..]);
            assess(
                terms,
                &facts,
                &balances,
                Agreed { user, approvals: &intent.approvals, overruns, grants: &grants },
            )
        };
        let mut assessment = assess_intent(intent);
        record.risk = Some(assessment.risk);
        record.personal.needs = facts.to_records(&terms.needs);
        if intent.is_stored() && needs_new_request(intent, terms, &assessment) {
            self.void(intent, Code::PolicyChanged)?;
            *intent = new.clone();
            assessment = assess_intent(intent);
        }
        if matches!(step, Step::Issue) && !intent.is_stored() {
            let by_user = Approval {
                name: user.clone(),
                groups: Vec::new(),
                at: now,
                passkey: false,
                credential: self.credential(),
            };
            if assessment.quorum.admits(&by_user, user).is_ok() && self.may_confirm(user)? {
                intent.approvals.push(by_user);
                assessment = assess_intent(intent);
            }
        }
        if intent.is_stored() && is_outdated(intent, terms, &assessment) {
            self.void(intent, Code::PolicyChanged)?;
            return Ok(self.standing(intent));
        }
        if let Some(obstacle) = assessment.refused_by {
            return Ok(balances.attach(obstacle.refusal()));
        }
        if !intent.is_stored() {
            record.overruns = assessment.overruns();
        }
        note_asks(intent, terms, &assessment);
        intent.request.grant_id = assessment.grant_id;
        if assessment.waits_for().is_none() {
            if let Step::Authorize(executor) = step {
                let spender = Spender {
                    executor,
                    attempt: proposal.attempt_keys.first().copied(),
                    attempt_id_key: proposal.repeats.attempt.as_ref().map(|check| check.id_key),
                    policy: proposal.intent.policy_version,
                };
                self.spend(intent, task, terms, &assessment, &spender, record)?;
                return Ok(allow(balances, intent));
            }
            if matches!(step, Step::Issue) && intent.ask.is_some() {
                self.note_answered(intent)?;
            }
            // A repeat under a call id gets the token that is out, with no more time.
            if !matches!(intent.state, State::Issued { .. }) {
                self.renew(intent, token_life(now, intent.ttl_seconds))?;
            }
        } else if intent.state != State::Pending {
            intent.state = State::Void(Code::PolicyChanged);
        } else if !intent.is_stored() {
            if !self.has_room_to_wait(&intent.caller)? {
                return Ok(too_many_pending(self.options.pending_per_agent));
            }
            intent.deadline = now.plus_seconds(self.options.approval_seconds);
        }
        let via = &record.personal.via;
        let is_agents_own = matches!(step, Step::Propose) && *via == record.personal.actor;
        if intent.state == State::Pending && intent.request.filed_by.is_none() && !is_agents_own {
            intent.request.filed_by.clone_from(via);
        }
        if !matches!(step, Step::Check) {
            self.save(intent)?;
        }
        let mut decision = self.standing(intent);
        decision.layer = assessment.asking_layer(terms).map(Into::into);
        Ok(balances.attach(decision))
    }
}

/// A person may be reading the old reasons, so new ones get a request of their own. So does an overrun
/// that an approval does not cover.
fn needs_new_request(intent: &Intent, terms: &Terms, assessment: &Assessment<'_>) -> bool {
    let overruns = assessment.unseen_overrun.is_some() && assessment.refused_by.is_none();
    match intent.state {
        State::Pending => overruns || assessment.goes_beyond(&intent.asks),
        _ => overruns && !is_outdated(intent, terms, assessment),
    }
}

/// People are asked what the active policy wants, so that they do not agree in vain.
pub(crate) fn note_asks(intent: &mut Intent, terms: &Terms, assessment: &Assessment<'_>) {
    intent.quorum = assessment.quorum.clone();
    if let Some(ask) = assessment.asks.first() {
        intent.ask = Some(ask.to_string());
    }
    if intent.state == State::Pending {
        intent.asks = assessment.reasons();
    }
    if !intent.is_stored() {
        intent.request.scope = terms.scope.clone().filter(|_| assessment.waits_for().is_some());
        intent.risk = assessment.risk;
        intent.request.waits_seconds = terms.approval_waits_seconds;
        intent.approval_vouches = terms.needs.iter().any(|need| !need.approval_adds.is_empty());
    }
}

fn too_many_pending(most: usize) -> Decision {
    let message = format!(
        "this agent already has {most} requests for this user waiting for a person \
         (`limits.pending_per_agent`); wait for an answer to one of them"
    );
    Decision::new(Code::TooManyPending, message)
}
