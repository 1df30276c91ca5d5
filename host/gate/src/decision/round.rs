//! One try at deciding a request, under the policy that is taken to be active.

use oncegate_core::{Code, Decision, Digest, Tool};
use oncegate_ledger::{self as ledger, Proposal, Repeat, Repeats, Shown, Spend, Txn, Wait};

use super::early_exit::{EarlyExit, refuse};
use super::evaluator::Evaluator;
use crate::gate::Gate;
use crate::model::Actor;
use crate::policy::Policy;

/// What does not change during one try.
#[derive(Clone, Copy)]
pub(super) struct Round<'r> {
    pub(super) gate: &'r Gate,
    /// The policy that is taken to be active. The commit confirms it.
    pub(super) version: Digest,
    pub(super) wait: Wait,
    /// For `check`, which writes nothing.
    pub(super) is_dry_run: bool,
    /// The other policies under which the ledger has seen this attempt or call id, as far as earlier
    /// rounds have learnt.
    pub(super) earlier_policies: &'r [Digest],
}

/// What the gate has found, for the ledger to rule on.
pub(super) enum Finding {
    Proposal(Box<Proposal>),
    Spend(Box<Spend>),
    Repeat(Box<Repeat>),
    Refusal(Box<Refused>),
}

/// A refusal, with what the ledger must still do about it.
pub(super) struct Refused {
    pub(super) decision: Decision,
    pub(super) repeats: Repeats,
    pub(super) shown: Option<Shown>,
}

impl Finding {
    /// A refusal is a finding too. Any other early exit ends the round.
    pub(super) fn refusal(
        exit: EarlyExit,
        repeats: Repeats,
        shown: Option<Shown>,
    ) -> Result<Self, EarlyExit> {
        let EarlyExit::Refused(decision) = exit else { return Err(exit) };
        Ok(Self::Refusal(Box::new(Refused { decision: *decision, repeats, shown })))
    }
}

impl<'r> Round<'r> {
    /// For looking at a call outside a decision, on the caller's own thread.
    pub(super) fn dry_run(gate: &'r Gate, version: Digest) -> Self {
        Self { gate, version, wait: Wait::Here, is_dry_run: true, earlier_policies: &[] }
    }

    /// Commits `rule`, or for `check` only tries it. Every decision comes through here.
    pub(super) async fn apply<T: Send + 'static>(
        self,
        rule: impl Fn(&mut Txn<'_>) -> ledger::Result<T> + Send + Sync + 'static,
    ) -> ledger::Result<T> {
        let Actor { api_key, valid_until, task, .. } = self.gate.actor;
        let ledger = self.gate.ledger();
        let rule = move |txn: &mut Txn<'_>| {
            if let Some(end) = valid_until {
                txn.require_before(end)?;
            }
            match (&api_key, task) {
                (Some(hash), Some(task)) => {
                    txn.task_with_key(task, hash)?.ok_or(ledger::Error::CredentialLapsed)?;
                }
                (Some(hash), None) => txn.require_api_key(hash)?,
                (None, _) => {}
            }
            rule(txn)
        };
        if self.is_dry_run {
            ledger.read_async(self.wait, rule).await
        } else {
            ledger.commit_async(self.wait, rule).await
        }
    }

    pub(super) async fn read<T: Send + 'static>(
        self,
        rule: impl Fn(&mut Txn<'_>) -> ledger::Result<T> + Send + 'static,
    ) -> ledger::Result<T> {
        self.gate.shared.ledger.read_async(self.wait, rule).await
    }

    pub(super) fn evaluator(
        self,
        policy: &'r Policy,
        name: &'r str,
        tool: &'r Tool,
    ) -> Result<Evaluator<'r>, EarlyExit> {
        Evaluator::new(self.gate.environment(self.wait), policy, name, tool)
    }

    /// The life that was asked for, if it is allowed.
    pub(super) fn token_life(self, asked: Option<u64>) -> Result<u32, EarlyExit> {
        let most = self.gate.settings().lifetimes.token_seconds;
        match asked.map(u32::try_from) {
            None => Ok(most),
            Some(Ok(0)) => {
                Err(refuse(Code::InvalidArguments, "a token must live at least a second"))
            }
            Some(Ok(seconds)) if seconds <= most => Ok(seconds),
            Some(_) => {
                let message =
                    format!("a token may live at most {most} seconds (`lifetimes.token_seconds`)");
                Err(refuse(Code::TtlTooLong, message))
            }
        }
    }
}
