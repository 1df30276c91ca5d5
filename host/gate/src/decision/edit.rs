//! Edit, then approve. The edited arguments are judged as any call of the request's caller is.

use oncegate_core::{Approval, Decision, Event, Intent, IntentId, Verdict};
use oncegate_ledger::{self as ledger, Edit, Ruling, Txn};

use super::answer::about;
use super::early_exit::EarlyExit;
use super::evidence::Evidence;
use super::propose::Evaluated;
use super::round::Round;
use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::{Approver, Call};
use crate::policy::Policy;

impl Gate {
    /// What approving the request `id` with these arguments would come to. It writes nothing.
    #[doc(hidden)]
    pub fn preview_edit(
        &self,
        id: IntentId,
        approver: &Approver,
        arguments: &str,
    ) -> Result<Decision> {
        let record = self.record(Event::Approve);
        let person = Approval { passkey: true, ..approver.approval(record.ts) };
        let mut decision = self.edit(id, &person, arguments, |edit| {
            self.shared.ledger.read(|txn: &mut Txn<'_>| txn.edit(&edit, &person, &record))
        })?;
        decision.intent_id = None;
        Ok(decision)
    }

    /// Judges the edit, and has `apply` take it to the ledger. A refusal leaves no trace.
    pub(crate) fn edit(
        &self,
        id: IntentId,
        person: &Approval,
        arguments: &str,
        apply: impl Fn(Edit) -> ledger::Result<Ruling>,
    ) -> Result<Decision> {
        let old = self.shared.ledger.read(|txn| txn.request_for(id, person))?;
        // Each further round is for a swap that an operator committed.
        loop {
            let policy = self.active_policy()?;
            if old.has_secrets
                || policy.manifest.tools.get(&old.tool).is_some_and(|tool| !tool.secrets.is_empty())
            {
                return Err(Error::Conflict(
                    "a call to a tool with secret fields cannot be edited".into(),
                ));
            }
            let edit = match self.judge_edit(&old, arguments, &policy) {
                Ok(edit) => edit,
                Err(EarlyExit::Refused(refusal)) => return Ok(*refusal),
                Err(EarlyExit::Ledger(error)) => return Err(error.into()),
                Err(EarlyExit::NeedsOwnThread) => {
                    return Err(Error::Unavailable("the module was not run".into()));
                }
            };
            match apply(edit) {
                Err(ledger::Error::Stale(_)) => {}
                Err(error) => return Err(error.into()),
                Ok(Ruling { decision, .. }) if decision.verdict == Verdict::Deny => {
                    return Ok(decision);
                }
                Ok(Ruling { decision, intent }) => return Ok(about(&intent, decision)),
            }
        }
    }

    fn judge_edit(
        &self,
        old: &Intent,
        arguments: &str,
        policy: &Policy,
    ) -> Result<Edit, EarlyExit> {
        let mut call = Call::like(old, arguments);
        call.ttl = Some(old.ttl_seconds.min(self.settings().lifetimes.token_seconds).into());
        let round = Round::dry_run(self, policy.version);
        let mut evidence =
            Evidence::new(self, Event::Propose, policy.version, &call.tool, arguments);
        evidence.note_declared();
        let stated = pollster::block_on(round.check_stated(&call, &mut evidence))?;
        let id = IntentId::new(evidence.record.ts, rand::random());
        let Evaluated { intent, terms } = round.evaluate(&stated, id, policy, &mut evidence)?;
        Ok(Edit { replaces: old.id, intent, terms, record: evidence.record })
    }
}
