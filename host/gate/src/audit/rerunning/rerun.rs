//! What replay and backtest share: a recorded call before a module, and the budgets so far.

use std::collections::HashMap;
use std::sync::Arc;

use oncegate_core::{
    Agreed, Approval, Ask, Assessment, Caller, Code, Debit, Decimal, Decision, Digest, Event,
    IntentId, Outcome, OwnerKey, Record, TaskFacts, Terms, Time, Tool, Verdict, Window, assess,
};
use oncegate_ledger::{CounterId, Tally};
use oncegate_sandbox::Circumstances;
use serde::Serialize;

use super::consents::Consents;
use super::freezes::Freezes;
use super::tasks::Tasks;
use crate::base::{Error, Result};
use crate::decision::{Arguments, EarlyExit, Environment, Evaluator};
use crate::keys::secret::Secret;
use crate::policy::Policy;

/// Decisions that were not run again, by the reason.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Their personal parts are gone.
    pub erased: u64,
    /// The call held a secret, which is never stored.
    pub secrets: u64,
    /// Its arguments were not kept: it never reached canonical form, or was large and refused.
    pub not_canonical: u64,
    /// They were refused for their token, their life or a failure, whatever a module might say.
    pub not_by_policy: u64,
}

/// A module's view of a recorded call.
pub(super) enum Rerun {
    /// Which count it adds to.
    Skipped(fn(&mut Skipped) -> &mut u64),
    Refused(Code),
    Terms {
        terms: Box<Terms>,
        only_reads: bool,
        /// Whether the recorded arguments and hash are the module's own canonical ones.
        is_canonical: bool,
    },
}

/// One record, with what it takes to run it again.
#[derive(Clone)]
pub(super) struct Recorded {
    pub(super) record: Record,
    /// The policy to run it under, if it is to be run.
    pub(super) policy: Option<Arc<Policy>>,
    /// The gate then told owners apart by their spelling, and let a call with no target pass.
    pub(super) is_before_format_3: bool,
}

impl Recorded {
    /// For a raise, the gate's key of its owner, and that under `secret`.
    pub(super) fn raised_owner(&self, secret: &Secret) -> Option<(OwnerKey, OwnerKey)> {
        let kind = self.record.scope.as_ref()?;
        let name = self.record.personal.subject.as_ref()?;
        let recorded = self.record.adjusted.first()?.owner;
        if self.is_before_format_3 {
            return Some((recorded, secret.key_of_spelling(kind, name)));
        }
        Some((recorded, secret.key_of_owner(kind, name)))
    }
}

pub(super) fn is_decision(record: &Record) -> bool {
    matches!(record.event, Event::Propose | Event::Issue | Event::Authorize | Event::Redeem)
        && record.reason_code.is_some()
}

/// Evaluates each record that has a policy, on all cores. This part needs no state.
pub(super) fn rerun_all(
    environment: Environment<'_>,
    records: &[Recorded],
) -> Result<Vec<Option<Rerun>>> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let rerun_part = |part: &[Recorded]| -> Result<Vec<_>> {
        part.iter()
            .map(|recorded| {
                let Some(policy) = &recorded.policy else { return Ok(None) };
                let mut rerun = rerun(environment, policy, &recorded.record)?;
                if let Rerun::Terms { terms, .. } = &mut rerun
                    && recorded.is_before_format_3
                {
                    terms.lacks_target = false;
                    for charge in &mut terms.charges {
                        let as_written = std::mem::take(&mut charge.spellings).first().copied();
                        charge.debit.owner = as_written.unwrap_or(charge.debit.owner);
                    }
                }
                Ok(Some(rerun))
            })
            .collect()
    };
    std::thread::scope(|scope| {
        let parts = records.chunks(records.len().div_ceil(cores).max(64));
        let threads: Vec<_> = parts.map(|part| scope.spawn(move || rerun_part(part))).collect();
        let mut judged = Vec::new();
        for thread in threads {
            judged
                .extend(thread.join().map_err(|_| Error::Unavailable("a thread failed".into()))??);
        }
        Ok(judged)
    })
}

fn rerun(environment: Environment<'_>, policy: &Policy, record: &Record) -> Result<Rerun> {
    use Code::{
        Expired, IntentMismatch, IntentTampered, InvalidTask, PolicyChanged, ToolNotAllowed,
        TtlTooLong, Unavailable, WrongAgent,
    };
    let personal = &record.personal;
    let is_before_policy = matches!(
        record.reason_code,
        Some(
            IntentTampered
                | InvalidTask
                | Expired
                | WrongAgent
                | IntentMismatch
                | TtlTooLong
                | PolicyChanged
                | Unavailable
        )
    );
    // A caller or an attempt that is malformed is refused before the tool is looked up.
    if is_before_policy || record.risk.is_none() && record.decision == Some(Verdict::Deny) {
        return Ok(Rerun::Skipped(|skipped| &mut skipped.not_by_policy));
    }
    let name = record.tool.as_deref().unwrap_or_default();
    let Some(tool) = policy.manifest.tools.get(name) else {
        return Ok(Rerun::Refused(ToolNotAllowed));
    };
    let text = match (&personal.arguments, &personal.raw_arguments) {
        _ if personal.erased.is_some() => {
            return Ok(Rerun::Skipped(|skipped| &mut skipped.erased));
        }
        (Some(_), _) if personal.arguments_bytes.is_some() => {
            return Ok(Rerun::Skipped(|skipped| &mut skipped.not_canonical));
        }
        (Some(_), _) if record.replayable == Some(false) => {
            return Ok(Rerun::Skipped(|skipped| &mut skipped.secrets));
        }
        (Some(canonical), _) => canonical.as_str(),
        (None, Some(raw)) => raw,
        (None, None) => return Ok(Rerun::Skipped(|skipped| &mut skipped.not_canonical)),
    };
    match ask_module(environment, policy, name, tool, text, record) {
        Ok(judged) => Ok(judged),
        Err(EarlyExit::Refused(refusal)) if refusal.code == Unavailable => {
            Err(Error::Unavailable(refusal.message))
        }
        Err(EarlyExit::Refused(refusal)) => Ok(Rerun::Refused(refusal.code)),
        Err(EarlyExit::Ledger(error)) => Err(error.into()),
        Err(EarlyExit::NeedsOwnThread) => Err(Error::Unavailable("the module was not run".into())),
    }
}

fn ask_module(
    environment: Environment<'_>,
    policy: &Policy,
    name: &str,
    tool: &Tool,
    text: &str,
    record: &Record,
) -> Result<Rerun, EarlyExit> {
    let arguments = Arguments::check(text, &environment.settings.limits)?;
    let mut evaluator = Evaluator::new(environment, policy, name, tool)?;
    let caller = &caller(record);
    let target = record.personal.target.as_deref();
    let circumstances = Circumstances { caller, now: record.ts, target, task: record.task_id };
    let canonical = evaluator.read(&arguments, circumstances)?;
    evaluator.require_stable(&arguments, &canonical)?;
    // With secret fields, the hash is under a key that an auditor does not have.
    let is_canonical = canonical.text.as_str() == text
        && (!tool.secrets.is_empty()
            || record.previous_version.is_some()
            || record.personal.args_hash == Some(Digest::of(text)));
    let terms = Box::new(evaluator.evaluate(&canonical, circumstances)?);
    Ok(Rerun::Terms { terms, only_reads: tool.only_reads(), is_canonical })
}

pub(super) fn verdict(code: &Code) -> Verdict {
    Decision::new(code.clone(), "").verdict
}

pub(super) fn caller(record: &Record) -> Caller {
    let personal = &record.personal;
    let [user, agent] = [&personal.acting_on_behalf_of, &personal.actor]
        .map(|name| name.clone().unwrap_or_default());
    let mut caller = Caller::new(user, agent).permissions(&personal.permissions);
    caller.attributes.clone_from(&personal.attributes);
    caller
}

/// The state that decisions build up. It stays small enough for millions of them.
#[derive(Default)]
pub(super) struct History {
    /// The first record that was written in format 3 or later.
    pub(super) format_3_seq: Option<u64>,
    pub(super) freezes: Freezes,
    pub(super) tasks: Tasks,
    pub(super) consents: Consents,
    pub(super) tally: Tally,
    /// Each spent intent's place and count in `debits`, and its outcome.
    spent: HashMap<Key, (u32, u8, Option<Outcome>)>,
    debits: Vec<(Time, CounterId, Decimal)>,
}

/// Eight of an intent id's random bytes.
pub(super) type Key = [u8; 8];

pub(super) fn key(id: Option<IntentId>) -> Key {
    id.and_then(|id| id.0.last_chunk().copied()).unwrap_or_default()
}

impl History {
    /// Takes the next record of the log, before any of its page is judged.
    pub(super) fn read(&mut self, record: Record, policy: Option<Arc<Policy>>) -> Recorded {
        if record.format.is_some() {
            self.format_3_seq.get_or_insert(record.seq);
        }
        Recorded { record, policy, is_before_format_3: self.format_3_seq.is_none() }
    }

    /// A call with these terms and facts, whose intent is open and has these approvals of these overruns.
    pub(super) fn assess<'t>(
        &self,
        record: &Record,
        terms: &'t Terms,
        facts: &TaskFacts,
        approvals: &[Approval],
        overruns: Option<&[String]>,
    ) -> Assessment<'t> {
        let user = record.personal.acting_on_behalf_of.as_deref().unwrap_or_default();
        let agreed = Agreed { user, approvals, overruns, grants: self.consents.claimed(record) };
        assess(terms, facts, &self.tally.balances(&terms.charges, record.ts), agreed)
    }

    /// The code that the ledger answers such a call with.
    pub(super) fn answer(
        &self,
        record: &Record,
        assessment: &Assessment<'_>,
        only_reads: bool,
    ) -> Code {
        if !only_reads && self.freezes.are_on(record) {
            return Code::ReadOnly;
        }
        if let Some(obstacle) = assessment.refused_by {
            return obstacle.refusal().code;
        }
        match (record.event, assessment.waits_for()) {
            (Event::Redeem, Some(Ask::Overrun(shortfall))) => shortfall.code(),
            (_, Some(_)) => Code::HumanApprovalRequired,
            (Event::Redeem | Event::Authorize, None) => Code::Ok,
            (_, None) if assessment.grant_id.is_some() => Code::ApprovedByGrant,
            (_, None) if assessment.is_approved => Code::ApprovedByHuman,
            (_, None) => Code::ApprovedByPolicy,
        }
    }

    pub(super) fn is_spent(&self, record: &Record) -> bool {
        self.spent.contains_key(&key(record.intent_id))
    }

    pub(super) fn spend<'d>(
        &mut self,
        record: &Record,
        debits: impl IntoIterator<Item = &'d Debit>,
        policy: &Policy,
    ) {
        let start = self.debits.len();
        for debit in debits {
            let budget = policy.manifest.budgets.get(&debit.budget);
            let window = budget.map_or(&Window::Lifetime, |budget| &budget.window);
            if let Some(counter) = self.tally.charge(debit, window, record.ts) {
                self.debits.push((record.ts, counter, debit.amount));
            }
        }
        self.spent
            .insert(key(record.intent_id), (start as u32, (self.debits.len() - start) as u8, None));
    }

    /// Takes in a record that is no decision. Returns what a failed outcome gave back.
    pub(super) fn follow(&mut self, record: &Record) -> Vec<Debit> {
        let mut returned = Vec::new();
        match record.event {
            _ if record.decision.is_some() => {}
            Event::Freeze | Event::Thaw => self.freezes.follow(record),
            _ if record.changes_task_rules => {
                self.tasks.rules_seq = record.seq;
            }
            Event::BudgetRaise => {
                for debit in &record.adjusted {
                    self.tally.raise(debit, record.ts, record.until.unwrap_or_default());
                }
            }
            Event::BudgetCorrect
                if let Some(&(start, count, None | Some(Outcome::Done))) =
                    self.spent.get(&key(record.intent_id)) =>
            {
                for (at, counter, amount) in
                    self.debits.iter_mut().skip(start as usize).take(count.into())
                {
                    if let Some(new) = record
                        .adjusted
                        .iter()
                        .find(|debit| self.tally.find(debit) == Some(*counter))
                    {
                        self.tally.refund(*counter, amount.saturating_sub(new.amount), *at);
                        *amount = new.amount;
                    }
                }
            }
            Event::Settle
                if let Some((start, count, outcome @ None)) =
                    self.spent.get_mut(&key(record.intent_id)) =>
            {
                *outcome = record.outcome;
                let charged = self.debits.iter().skip(*start as usize).take((*count).into());
                for (at, counter, amount) in
                    charged.filter(|_| record.outcome == Some(Outcome::Failed))
                {
                    returned.extend(self.tally.refund(*counter, *amount, *at));
                }
            }
            _ => {}
        }
        returned
    }
}
