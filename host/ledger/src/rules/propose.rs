//! `propose`, `issue` and `authorize`: from a judged call to an intent. `check` is a `propose`
//! that is thrown away.

use oncegate_core::{Approval, Code, Decision, Intent, Overrun, Record, State, Terms};

use super::spend::Executor;
use super::{Ruling, read_only, token_life};
use crate::txn::Space;
use crate::{Result, Txn};

/// A call that the policy has not refused.
pub struct Proposal {
    /// A new, pending intent, which is stored unless the same call already has one.
    pub intent: Intent,
    /// What the policy demands.
    pub terms: Terms,
    /// What is asked.
    pub step: Step,
    /// The audit record, without the answer.
    pub record: Record,
}

/// What a proposal asks for.
pub enum Step {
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
        let Proposal { intent: new, terms, step, record } = proposal;
        let now = record.ts;
        self.require_active(new.policy_version)?;

        if let Step::Authorize(executor) = step
            && let Some(key) = executor.attempt_key(new)
            && let Some(id) = self.get(Space::Attempt, &key.0)?
            && let Some(spent) = self.intent(id, now)?
        {
            return self.conclude(record, self.replay(&spent, executor), spent);
        }
        if self.head.frozen && !new.only_reads {
            return self.conclude(record, read_only(), new.clone());
        }
        let mut intent = match step {
            Step::Issue => {
                let by_user = Approval {
                    name: new.caller.user.clone(),
                    groups: Vec::new(),
                    at: now,
                    passkey: false,
                };
                let counts = terms.quorum.admits(&by_user, &new.caller.user).is_ok();
                Intent { approvals: Vec::from_iter(counts.then_some(by_user)), ..new.clone() }
            }
            _ => self.earlier_intent(proposal)?.unwrap_or_else(|| new.clone()),
        };
        self.note_caller(&mut intent, &new.caller, now)?;

        let decision = if !intent.state.is_open() {
            self.standing(&intent)
        } else if intent.seq != 0 && super::spend::is_outdated(&intent, terms) {
            self.void(&mut intent, Code::PolicyChanged, now)?;
            self.standing(&intent)
        } else {
            self.advance(&mut intent, proposal)?
        };
        self.conclude(record, decision, intent)
    }

    /// An approved one if there is one, then one that waits, then a rejection. Only `authorize`
    /// finds one whose token is out.
    fn earlier_intent(&mut self, proposal: &Proposal) -> Result<Option<Intent>> {
        let Proposal { intent: new, step, record, .. } = proposal;
        let rank = |intent: &Intent| match intent.state {
            State::Approved => Some(0),
            State::Issued { .. } => matches!(step, Step::Authorize(_)).then_some(1),
            State::Pending => Some(2),
            _ => Some(3),
        };
        let intents = self.same_call(&new.caller.call_key(&new.tool, &new.args_hash), record.ts)?;
        Ok(intents.into_iter().filter(|intent| rank(intent).is_some()).min_by_key(rank))
    }

    fn advance(&mut self, intent: &mut Intent, proposal: &Proposal) -> Result<Decision> {
        let Proposal { terms, step, record, .. } = proposal;
        let now = record.ts;
        let balances = self.balances(&terms.charges)?;
        if let Some(refusal) = balances.overrun(Overrun::Deny) {
            return Ok(refusal);
        }
        let ask =
            terms.ask.clone().or_else(|| balances.overrun(Overrun::Ask).map(|over| over.message));
        let needs_person = ask.is_some() && !intent.meets(&terms.quorum);
        // People are asked what the active policy wants, so that they do not agree in vain.
        intent.quorum = terms.quorum.clone();
        intent.ask = ask.or(intent.ask.take());

        match step {
            _ if needs_person && intent.state != State::Pending => {
                self.void(intent, Code::PolicyChanged, now)?;
            }
            _ if needs_person && intent.seq != 0 => self.save(intent, now)?,
            _ if needs_person => {
                if !self.has_room_to_wait(&intent.caller.agent, now)? {
                    let most = self.options.pending_per_agent;
                    let message = format!(
                        "this agent already has {most} requests waiting for a person \
                         (`limits.pending_per_agent`); wait for an answer to one of them"
                    );
                    return Ok(Decision::new(Code::TooManyPending, message));
                }
                intent.deadline = now.plus_seconds(self.options.approval_seconds);
                self.save(intent, now)?;
            }
            Step::Authorize(executor) => return self.spend(intent, balances, terms, executor, now),
            Step::Propose | Step::Issue => {
                (intent.state, intent.deadline) = token_life(now, intent.ttl_seconds);
                self.save(intent, now)?;
            }
        }
        Ok(balances.attach(self.standing(intent)))
    }
}
