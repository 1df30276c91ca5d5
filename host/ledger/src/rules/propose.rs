//! `propose`, `issue` and `authorize`: from a judged call to an intent. `check` is a `propose`
//! that is thrown away.

use oncegate_core::{Approval, Code, Decision, Intent, Record, State, Terms, assess};

use super::attempts::{AttemptCheck, Executor};
use super::budget::over_budget;
use super::spend::{Spender, is_outdated};
use super::{Ruling, read_only, token_life};

use crate::{Result, Txn};

/// A call that the policy has not refused.
pub struct Proposal {
    /// A new, pending intent, which is stored unless the same call already has one.
    pub intent: Intent,
    /// What the policy demands.
    pub terms: Terms,
    /// What is asked.
    pub step: Step,
    /// For an `authorize` with an attempt id.
    pub attempt_check: Option<AttemptCheck>,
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
        let Proposal { intent: new, terms, step, attempt_check, record } = proposal;
        let now = record.ts;
        self.require_active(new.policy_version)?;

        if let Step::Authorize(executor) = step
            && let Some(key) = executor.attempt_key(&new.call_key())
            && let Some(spent) = self.spent_by_attempt(&key)?
        {
            return self.conclude(record, self.replay(&spent, Some(key)), spent);
        }
        if let Some(check) = attempt_check {
            self.rule_out_earlier_policies(check, Some(new.policy_version))?;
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
        self.note_caller(&mut intent, &new.caller)?;

        let decision = if intent.state.is_open() {
            self.advance(&mut intent, proposal)?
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
        // What an application asked for with no target answers for the call through any proxy.
        if new.target.is_some() && matches!(step, Step::Check | Step::Authorize(_)) {
            let anywhere = new.caller.call_key(&new.tool, &new.args_hash);
            intents.extend(self.same_call(&anywhere)?);
        }
        Ok(intents.into_iter().filter(|intent| rank(intent).is_some()).min_by_key(rank))
    }

    fn advance(&mut self, intent: &mut Intent, proposal: &Proposal) -> Result<Decision> {
        let Proposal { terms, step, record, .. } = proposal;
        let now = record.ts;
        let balances = self.balances(&terms.charges)?;
        let assessment = assess(terms, &balances, &intent.approvals, &intent.caller.user);
        if intent.is_stored() && is_outdated(intent, terms, &assessment) {
            self.void(intent, Code::PolicyChanged)?;
            return Ok(self.standing(intent));
        }
        if let Some(shortfall) = assessment.refused_by {
            return Ok(over_budget(shortfall, &balances));
        }
        // People are asked what the active policy wants, so that they do not agree in vain.
        intent.quorum = terms.quorum.clone();
        if let Some(ask) = assessment.asks.first() {
            intent.ask = Some(ask.to_string());
        }

        if assessment.waits_for().is_none() {
            if let Step::Authorize(executor) = step {
                let spender = Spender {
                    executor,
                    attempt: executor.attempt_key(&proposal.intent.call_key()),
                    attempt_id_key: proposal.attempt_check.as_ref().map(|check| check.id_key),
                    policy: proposal.intent.policy_version,
                };
                return self.spend(intent, balances, terms, &spender, now);
            }
            self.renew(intent, token_life(now, intent.ttl_seconds))?;
        } else if intent.state != State::Pending {
            intent.state = State::Void(Code::PolicyChanged);
        } else if !intent.is_stored() {
            if !self.has_room_to_wait(&intent.caller)? {
                return Ok(too_many_pending(self.options.pending_per_agent));
            }
            intent.deadline = now.plus_seconds(self.options.approval_seconds);
        }
        self.save(intent)?;
        Ok(balances.attach(self.standing(intent)))
    }
}

fn too_many_pending(most: usize) -> Decision {
    let message = format!(
        "this agent already has {most} requests for this user waiting for a person \
         (`limits.pending_per_agent`); wait for an answer to one of them"
    );
    Decision::new(Code::TooManyPending, message)
}
