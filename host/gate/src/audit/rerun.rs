//! What replay and backtest share: a recorded call before a module, and the budgets so far.

use std::collections::HashMap;
use std::sync::Arc;

use oncegate_core::{
    Agreed, Approval, Ask, Assessment, Caller, Code, Debit, Decimal, Digest, Event, FreezeScope,
    IntentId, Outcome, Record, TaskFacts, Terms, Time, Tool, Verdict, Window, assess,
};
use oncegate_ledger::{CounterId, Tally};
use oncegate_sandbox::Circumstances;
use serde::Serialize;

use super::consents::Consents;
use super::tasks::Tasks;
use crate::base::{Error, Result};
use crate::decision::{Arguments, EarlyExit, Environment, Evaluator};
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

pub(super) fn is_decision(record: &Record) -> bool {
    matches!(record.event, Event::Propose | Event::Issue | Event::Authorize | Event::Redeem)
        && record.reason_code.is_some()
}

/// Evaluates each record that has a policy, on all cores. This part needs no state.
pub(super) fn rerun_all(
    environment: Environment<'_>,
    records: &[(Record, Option<Arc<Policy>>)],
) -> Result<Vec<Option<Rerun>>> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let rerun_part = |part: &[(Record, Option<Arc<Policy>>)]| -> Result<Vec<_>> {
        part.iter()
            .map(|(record, policy)| {
                policy.as_ref().map(|policy| rerun(environment, policy, record)).transpose()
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
        (Some(_), _) if record.replayable == Some(false) => {
            return Ok(Rerun::Skipped(|skipped| &mut skipped.secrets));
        }
        (Some(canonical), _) => canonical.as_str(),
        (None, Some(raw)) => raw,
        (None, None) => return Ok(Rerun::Skipped(|skipped| &mut skipped.not_canonical)),
    };
    match ask_module(environment, policy, (name, tool), text, record) {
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
    (name, tool): (&str, &Tool),
    text: &str,
    record: &Record,
) -> Result<Rerun, EarlyExit> {
    let arguments = Arguments::check(text, &environment.settings.limits)?;
    let mut evaluator = Evaluator::new(environment, policy, name, tool)?;
    let (caller, target) = (&caller(record), record.personal.target.as_deref());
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
    /// Each scope that has been frozen, with its latest freeze's record and whether that is still on.
    freezes: HashMap<Digest, (u64, bool)>,
    /// An erased record froze or thawed something, so a refusal for a freeze cannot be checked.
    has_unknown_freeze: bool,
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
    /// A call with these terms and facts, whose intent is open and has these approvals of these overruns.
    pub(super) fn assess<'t>(
        &self,
        record: &Record,
        (terms, facts): (&'t Terms, &TaskFacts),
        (approvals, overruns): (&[Approval], Option<&[String]>),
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
        if !only_reads && self.is_frozen(record) {
            return Code::ReadOnly;
        }
        if let Some(shortfall) = assessment.refused_by {
            return shortfall.code();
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

    /// Whether the record's call is in a scope that is frozen.
    pub(super) fn is_frozen(&self, record: &Record) -> bool {
        self.freezes_of(record).any(|(_, is_on)| is_on)
    }

    /// Whether a freeze may have refused it, for all that the log says. A token's tool may have done more
    /// than read when the token was given.
    pub(super) fn may_be_frozen_out(&self, record: &Record, only_reads: bool) -> bool {
        (!only_reads || record.event == Event::Redeem)
            && (self.has_unknown_freeze || self.is_frozen(record))
    }

    /// Whether it has been, at any time after the record `seq`.
    pub(super) fn was_frozen_after(&self, record: &Record, seq: u64) -> bool {
        self.freezes_of(record).any(|(frozen_at, _)| frozen_at > seq)
    }

    fn freezes_of(&self, record: &Record) -> impl Iterator<Item = (u64, bool)> {
        let keys = (!self.freezes.is_empty()).then(|| {
            let [agent, user, tool] =
                [&record.personal.actor, &record.personal.acting_on_behalf_of, &record.tool]
                    .map(|name| name.as_deref().unwrap_or_default());
            FreezeScope::keys_of(agent, user, tool).into_iter().chain([FreezeScope::All.key()])
        });
        keys.into_iter().flatten().filter_map(|key| self.freezes.get(&key).copied())
    }

    fn switch(&mut self, record: &Record) {
        match (FreezeScope::of(record), record.event) {
            (Some(scope), Event::Freeze) => {
                self.freezes.insert(scope.key(), (record.seq, true));
            }
            (Some(scope), _) => self.freezes.entry(scope.key()).or_default().1 = false,
            (None, event) => {
                self.has_unknown_freeze = true;
                // It may have lifted any of them.
                self.freezes
                    .retain(|key, _| event == Event::Freeze || *key == FreezeScope::All.key());
            }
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
            Event::Freeze | Event::Thaw => self.switch(record),
            Event::BudgetRaise => {
                for debit in &record.adjusted {
                    self.tally.raise(debit, (record.ts, record.until.unwrap_or_default()));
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
