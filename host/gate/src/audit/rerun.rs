//! What replay and backtest share: a recorded call before a module, and the budgets so far.

use std::collections::HashMap;
use std::sync::Arc;

use oncegate_core::{Terms, Tool};
use oncegate_ledger::Tally;
use serde::Serialize;

use crate::case::Halt;
use crate::judge::{Arguments, Court, Judge};
use crate::{
    Approval, Caller, Code, Debit, Decimal, Digest, Error, Event, IntentId, Overrun, OwnerKey,
    Policy, Record, Result, Time, Window,
};

/// Decisions that were not run again, by the reason.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Their personal parts are gone.
    pub erased: u64,
    /// The call held a secret, which is never stored.
    pub secrets: u64,
    /// The call never reached canonical form, so only its field names are stored.
    pub not_canonical: u64,
    /// They were refused for their token, their life or a failure, whatever a module might say.
    pub not_by_policy: u64,
}

/// A module's view of a recorded call.
pub(super) enum Judged {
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

/// Judges each record that has a policy, on all cores. This part needs no state.
pub(super) fn judge_all(
    court: Court<'_>,
    records: &[(Record, Option<Arc<Policy>>)],
) -> Result<Vec<Option<Judged>>> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let judge_part = |part: &[(Record, Option<Arc<Policy>>)]| -> Result<Vec<_>> {
        part.iter()
            .map(|(record, policy)| {
                policy.as_ref().map(|policy| judge(court, policy, record)).transpose()
            })
            .collect()
    };
    std::thread::scope(|scope| {
        let parts = records.chunks(records.len().div_ceil(cores).max(64));
        let threads: Vec<_> = parts.map(|part| scope.spawn(move || judge_part(part))).collect();
        let mut judged = Vec::new();
        for thread in threads {
            judged
                .extend(thread.join().map_err(|_| Error::Unavailable("a thread failed".into()))??);
        }
        Ok(judged)
    })
}

fn judge(court: Court<'_>, policy: &Policy, record: &Record) -> Result<Judged> {
    use Code::{
        Expired, IntentMismatch, IntentTampered, PolicyChanged, ToolNotAllowed, TtlTooLong,
        Unavailable, WrongAgent,
    };
    let personal = &record.personal;
    let is_before_policy = matches!(
        record.reason_code,
        Some(
            IntentTampered
                | Expired
                | WrongAgent
                | IntentMismatch
                | TtlTooLong
                | PolicyChanged
                | Unavailable
        )
    );
    // A caller or an attempt that is malformed is refused before the tool is looked up.
    if is_before_policy || record.risk.is_none() && record.decision == Some(crate::Verdict::Deny) {
        return Ok(Judged::Skipped(|skipped| &mut skipped.not_by_policy));
    }
    let name = record.tool.as_deref().unwrap_or_default();
    let Some(tool) = policy.manifest.tools.get(name) else {
        return Ok(Judged::Refused(ToolNotAllowed));
    };
    let text = match (&personal.arguments, &personal.raw_arguments) {
        _ if personal.erased.is_some() => {
            return Ok(Judged::Skipped(|skipped| &mut skipped.erased));
        }
        (Some(_), _) if record.replayable == Some(false) => {
            return Ok(Judged::Skipped(|skipped| &mut skipped.secrets));
        }
        (Some(canonical), _) => canonical.as_str(),
        (None, Some(raw)) => raw,
        (None, None) => return Ok(Judged::Skipped(|skipped| &mut skipped.not_canonical)),
    };
    match ask_module(court, policy, (name, tool), text, record) {
        Ok(judged) => Ok(judged),
        Err(Halt::Refused(refusal)) if refusal.code == Unavailable => {
            Err(Error::Unavailable(refusal.message))
        }
        Err(Halt::Refused(refusal)) => Ok(Judged::Refused(refusal.code)),
        Err(Halt::Ledger(error)) => Err(error.into()),
        Err(Halt::NotBrief) => Err(Error::Unavailable("the module was not run".into())),
    }
}

fn ask_module(
    court: Court<'_>,
    policy: &Policy,
    (name, tool): (&str, &Tool),
    text: &str,
    record: &Record,
) -> Result<Judged, Halt> {
    let arguments = Arguments::check(text, &court.settings.limits)?;
    let mut judge = Judge::new(court, policy, name, tool)?;
    let canonical = judge.canonicalize(&arguments, &[])?;
    judge.require_stable(&arguments, &canonical)?;
    // With secret fields, the hash is under a key that an auditor does not have.
    let is_canonical = canonical.text.as_str() == text
        && (!tool.secrets.is_empty()
            || record.previous_version.is_some()
            || record.personal.args_hash == Some(Digest::of(text)));
    let terms = Box::new(judge.evaluate(&canonical, &caller(record), record.ts)?);
    Ok(Judged::Terms { terms, only_reads: tool.only_reads(), is_canonical })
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
pub(super) struct Books {
    pub(super) frozen: bool,
    tally: Tally,
    /// Each spent intent's place and count in `debits`. Once it is settled, the count is zero.
    spent: HashMap<Key, (u32, u8)>,
    debits: Vec<(Time, Arc<Counter>, Decimal)>,
    counters: HashMap<Arc<Counter>, Arc<Counter>>,
}

/// A budget, an owner and a unit.
type Counter = (String, OwnerKey, String);

/// Eight of an intent id's random bytes.
pub(super) type Key = [u8; 8];

pub(super) fn key(id: Option<IntentId>) -> Key {
    id.and_then(|id| id.0.last_chunk().copied()).unwrap_or_default()
}

impl Books {
    /// The answer to a call with these terms, whose intent is open and has these approvals.
    pub(super) fn answer(
        &self,
        record: &Record,
        terms: &Terms,
        only_reads: bool,
        approvals: &[Approval],
    ) -> Code {
        let user = record.personal.acting_on_behalf_of.as_deref().unwrap_or_default();
        let is_approved = terms.quorum.missing(approvals, user) == 0;
        let refusal = (self.frozen && !only_reads).then_some(Code::ReadOnly);
        if let Some(refusal) = refusal.or_else(|| self.tally.overrun(&terms.charges, Overrun::Deny))
        {
            return refusal;
        }
        let overrun = self.tally.overrun(&terms.charges, Overrun::Ask);
        match (record.event, overrun) {
            (Event::Redeem, Some(refusal)) if !is_approved && terms.ask.is_none() => refusal,
            (_, overrun) if !is_approved && (overrun.is_some() || terms.ask.is_some()) => {
                Code::HumanApprovalRequired
            }
            (Event::Redeem | Event::Authorize, _) => Code::Ok,
            _ if is_approved => Code::ApprovedByHuman,
            _ => Code::ApprovedByPolicy,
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
            self.tally.charge(
                debit,
                budget.map_or(&Window::Lifetime, |budget| &budget.window),
                record.ts,
            );
            let counter = Arc::new((debit.budget.clone(), debit.owner, debit.unit.clone()));
            self.debits.push((
                record.ts,
                self.counters.entry(counter.clone()).or_insert(counter).clone(),
                debit.amount,
            ));
        }
        self.spent.insert(key(record.intent_id), (start as u32, (self.debits.len() - start) as u8));
    }

    /// Takes in a record that is no decision. Returns what a failed outcome gave back.
    pub(super) fn follow(&mut self, record: &Record) -> Vec<Debit> {
        let mut returned = Vec::new();
        match record.event {
            _ if record.decision.is_some() => {}
            Event::Freeze | Event::Thaw => self.frozen = record.event == Event::Freeze,
            Event::Settle
                if let Some((start, count)) = self.spent.get_mut(&key(record.intent_id)) =>
            {
                let charged =
                    self.debits.iter().skip(*start as usize).take(std::mem::take(count).into());
                for (at, counter, amount) in
                    charged.filter(|_| record.outcome == Some(crate::Outcome::Failed))
                {
                    let (budget, owner, unit) = Counter::clone(counter);
                    self.tally.refund(
                        returned.push_mut(Debit { budget, owner, amount: *amount, unit }),
                        *at,
                    );
                }
            }
            _ => {}
        }
        returned
    }
}
