//! The ledger's rules. Each runs inside one transaction, with its audit record.

mod admin;
mod approvals;
#[cfg(test)]
mod bounds;
mod brakes;
mod budget;
mod calls;
mod clock;
mod intents;
mod log;
mod tasks;

use oncegate_core::{
    Code, Decision, Digest, Intent, Reason, Record, State, Time, Verdict, Why, reasons_in_words,
};

pub use admin::{Activation, Continuity, Direction};
pub use approvals::{Answer, Edit, Outlook, grant_keys};
pub use brakes::{Thawed, Whose};
pub use calls::{
    AttemptCheck, CallIdCheck, Executor, Proposal, Refusal, Repeat, Repeats, Report, Shown, Spend,
    Step,
};
pub(crate) use intents::prunable_for;
pub use intents::{IntentPage, IntentSet};
pub use log::{CHAPTER, Term};
pub use tasks::{FACTS_MAX, Facts, Vouched};

use crate::{Error, Result, Txn};

/// A decision as far as the ledger can make it. The gate adds the token and the arguments.
#[derive(Debug)]
pub struct Ruling {
    /// The answer.
    pub decision: Decision,
    /// The intent that it is about, as it now stands.
    pub intent: Intent,
}

impl Txn<'_> {
    /// Fails with [`Error::Stale`] unless `version` is the active policy.
    fn require_active(&self, version: Digest) -> Result<()> {
        match self.head.active {
            Some(active) if active != version => Err(Error::Stale(active)),
            Some(_) => Ok(()),
            None => Err(Error::Unavailable("no policy is active".into())),
        }
    }

    /// Logs `decision` about `intent`, and makes it the ruling.
    fn conclude(
        &mut self,
        mut record: Record,
        mut decision: Decision,
        intent: Intent,
    ) -> Result<Ruling> {
        decision.risk = record.risk;
        record.set_intent(&intent);
        record.set_decision(&decision);
        if intent.is_erased() && intent.is_stored() {
            // It was erased while this call was on its way.
            record.personal = Default::default();
        }
        if decision.code == Code::Ok {
            record.charges.clone_from(&intent.debits);
        }
        let is_asked_again = intent.state == State::Pending && intent.id.time() != record.ts;
        if decision.verdict == Verdict::Deny || is_asked_again {
            self.append_refusal(record)?;
        } else {
            if decision.verdict == Verdict::Pending {
                record.personal.asks.clone_from(&decision.asks);
            }
            self.append(record)?;
        }
        Ok(Ruling { decision, intent })
    }

    /// Fails the rule with `error`, and leaves a record of the refused operation.
    fn decline<T>(&mut self, mut record: Record, error: Error) -> Result<T> {
        record.decision = Some(Verdict::Deny);
        record.personal.note = Some(error.to_string());
        self.declined = Some(record);
        Err(error)
    }

    /// Loading closes what has run out, so that no other clock finds alive what the error called closed.
    pub(crate) fn record_declined(&mut self, record: Record) -> Result<()> {
        record.intent_id.map(|id| self.intent(id)).transpose()?;
        record.task_id.map(|id| self.task(id)).transpose()?;
        self.append(record)
    }

    /// What an intent's state says by itself.
    fn standing(&self, intent: &Intent) -> Decision {
        let mut decision = match &intent.state {
            State::Pending => waiting(intent),
            State::Approved | State::Issued { .. } if intent.meets(&intent.quorum) => {
                let names: Vec<_> = intent.approvals.iter().map(|a| a.name.as_str()).collect();
                Decision::new(Code::ApprovedByHuman, format!("approved by {}", names.join(", ")))
            }
            State::Approved | State::Issued { .. } if intent.request.grant_id.is_some() => {
                let mut decision = Decision::new(
                    Code::ApprovedByGrant,
                    "a person has approved calls like this one",
                );
                decision.grant_id = intent.request.grant_id;
                decision
            }
            State::Approved | State::Issued { .. } => {
                Decision::new(Code::ApprovedByPolicy, "the policy needs no person for this call")
            }
            State::Spent { outcome, .. } => {
                let mut decision =
                    Decision::new(Code::Replay, "this intent has already been spent");
                decision.outcome = *outcome;
                decision
            }
            State::Rejected { .. } if let Some(replacement) = &intent.request.replacement => {
                approvals::replaced(replacement)
            }
            State::Rejected { reason } => {
                let reason = if reason.is_empty() { "no reason was given" } else { reason };
                let message =
                    format!("a person rejected this call, so do not try it again: {reason}");
                Decision::new(Code::Rejected, message)
            }
            State::Void(Code::Revoked)
                if intent.request.was_frozen && self.is_frozen_for(intent).unwrap_or(true) =>
            {
                read_only()
            }
            State::Void(Code::Revoked) if intent.request.was_frozen => Decision::new(
                Code::Revoked,
                "a freeze has voided this intent; propose the call again",
            ),
            State::Void(code) => Decision::new(code.clone(), void_message(code)),
        };
        decision.expires_at = intent.state.is_open().then_some(intent.deadline);
        decision
    }
}

fn read_only() -> Decision {
    Decision::new(
        Code::ReadOnly,
        "an operator has frozen the gate, or this agent, user or tool; only tools that read may run",
    )
}

fn waiting(intent: &Intent) -> Decision {
    let who = match intent.quorum.missing(&intent.approvals, &intent.caller.user) {
        1 => "one approval".into(),
        count => format!("{count} approvals"),
    };
    let lacking = intent.quorum.still_needed(&intent.approvals, &intent.caller.user);
    let from = match &lacking[..] {
        [only] if !only.groups.is_empty() => format!(" from {}", only.groups.join(" or ")),
        [] | [_] => String::new(),
        _ => {
            format!(" ({})", Vec::from_iter(lacking.iter().map(ToString::to_string)).join(" and "))
        }
    };
    let first = intent.ask.as_deref().unwrap_or_default();
    let reasons = reasons_in_words(first, &intent.asks, "the user").join("; ");
    let message = format!("waiting for {who}{from}, because {reasons}{}", advice(intent));
    let mut decision = Decision::new(Code::HumanApprovalRequired, message);
    decision.asks.clone_from(&intent.asks);
    decision.layer = intent.asks.iter().find_map(|ask| ask.layer.clone());
    if decision.asks.is_empty() {
        // The first release kept only the words.
        decision.asks.push(Reason::new(Why::Module));
    }
    decision
}

/// What a model should do about reasons that come from a task.
fn advice(intent: &Intent) -> String {
    if !intent.asks.iter().any(Reason::is_from_task) {
        return String::new();
    }
    let has_mark = intent.asks.iter().any(|reason| reason.why == Why::Mark);
    let remark = match &intent.task {
        None => {
            " The call is in no task, so nothing is vouched and every mark counts as set.".into()
        }
        Some(task) if task.is_standing && has_mark => {
            format!(" Marks stay until a person runs `oncegate task end {}`.", task.id)
        }
        Some(_) => String::new(),
    };
    format!(".{remark} Ask the user about this call, and do not try other values or spellings")
}

fn void_message(code: &Code) -> &'static str {
    match code {
        Code::Expired => "this intent has run out; propose the call again",
        Code::Revoked => {
            "an operator has voided this intent, it was withdrawn, or its task has ended"
        }
        Code::Rejected => "a person has since rejected the same call, so do not try it again",
        Code::PolicyChanged => {
            "the active policy spells, charges or approves this call differently, its task gives a \
             new reason to ask, or its grant has ended; propose it again"
        }
        _ => "this intent was voided when its token could not be signed",
    }
}

/// Where a token's life starts and ends, in the whole seconds of its claims.
fn token_life(now: Time, ttl_seconds: u32) -> (State, Time) {
    let at = Time::from_unix_seconds(now.unix_seconds());
    (State::Issued { at }, at.plus_seconds(ttl_seconds))
}
