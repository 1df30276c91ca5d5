//! `check`, `propose`, `issue` and `authorize`: calls that come without a token.

use oncegate_core::{
    CallId, Code, Digest, Event, Intent, IntentId, Request, State, Task, TaskId, Terms,
};
use oncegate_ledger::{Executor, Proposal, Shown, Step};

use super::early_exit::{EarlyExit, refuse};
use super::evidence::Evidence;
use super::round::{Finding, Round};
use super::stated::Stated;
use crate::model::Call;
use crate::policy::Policy;

/// A call that the policy has not refused.
pub(super) struct Evaluated {
    /// The intent that it gets, unless it already has one.
    pub(super) intent: Intent,
    pub(super) terms: Terms,
}

impl Round<'_> {
    pub(super) async fn examine_call(
        self,
        call: &Call,
        policy: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Finding, EarlyExit> {
        let id = IntentId::new(evidence.record.ts, rand::random());
        evidence.record.intent_id = Some(id);
        let stated = self.check_stated(call, evidence).await?;
        if let Some(refusal) = &call.refusal {
            evidence.record.personal.note = Some(format!("{:.1024}", refusal.message));
            return Err(refuse(refusal.code.clone(), &refusal.message));
        }
        let step = match evidence.record.event {
            Event::Authorize => {
                evidence.note_attempt(call.attempt.as_deref())?;
                Step::Authorize(self.executor(call.attempt.as_deref()))
            }
            Event::Issue => Step::Issue,
            _ if self.is_dry_run => Step::Check,
            _ => Step::Propose,
        };

        if let Some(won) = self.won_under_earlier_policy(&stated, &step, policy, evidence).await? {
            return Ok(won);
        }
        let repeats = self.repeats(&stated, &step, policy, evidence)?;
        // Only now, so that an attempt which has won is told so even after its task.
        if let Some(over) = stated.task.as_ref().filter(|task| !task.is_live()) {
            let message = format!("the task has {}; begin a new one", over.state());
            return Finding::refusal(refuse(Code::InvalidTask, message), repeats, None);
        }

        match self.evaluate(&stated, id, policy, evidence) {
            Ok(Evaluated { intent, terms }) => {
                let attempt_keys = self.attempt_keys(&stated, &step, &intent.args_hash);
                let record = evidence.record.clone();
                Ok(Finding::Proposal(Box::new(Proposal {
                    intent,
                    terms,
                    step,
                    repeats,
                    attempt_keys,
                    record,
                })))
            }
            Err(exit) => {
                // The same call's open intents must learn that a permission is gone.
                let shown = evidence.record.personal.args_hash.map(|hash| Shown {
                    call_keys: vec![
                        self.call_key(&stated, &hash),
                        stated.caller.call_key(&call.tool, &hash),
                    ],
                    caller: stated.caller.clone().into_owned(),
                });
                Finding::refusal(exit, repeats, shown)
            }
        }
    }

    pub(super) fn executor(self, attempt: Option<&str>) -> Executor {
        Executor { name: self.gate.actor.name().into(), attempt: attempt.map(Into::into) }
    }

    /// As [`Intent::call_key`] would give it, for the call with these arguments.
    pub(super) fn call_key(self, stated: &Stated<'_>, args_hash: &Digest) -> Digest {
        let key =
            stated.caller.call_key_on(stated.call.target.as_deref(), &stated.call.tool, args_hash);
        let call_id = self.call_id_key(stated).map(|id_key| CallId::new(id_key, args_hash));
        CallId::scope(call_id, TaskId::scope(stated.circumstances().task, key))
    }

    pub(super) fn evaluate(
        self,
        stated: &Stated<'_>,
        id: IntentId,
        policy: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Evaluated, EarlyExit> {
        let Stated { call, caller, task, ttl_seconds, .. } = stated;
        let circumstances = stated.circumstances();
        let tool = evidence.note_tool(policy)?;
        let arguments = evidence.arguments()?;
        let mut evaluator = self.evaluator(policy, &call.tool, tool)?;
        let canonical = evaluator.read(&arguments, circumstances)?;
        evaluator.require_stable(&arguments, &canonical)?;
        let canonical = evidence.note_canonical(canonical);
        let terms = evaluator.evaluate(canonical, circumstances)?;

        let intent = Intent {
            id,
            stored_with: None,
            state: State::Pending,
            deadline: circumstances.now,
            ttl_seconds: *ttl_seconds,
            caller: caller.clone().into_owned(),
            tool: call.tool.clone(),
            target: call.target.clone(),
            task: task.as_ref().map(Task::link),
            call_id: self.call_id_key(stated).map(|id_key| CallId::new(id_key, &canonical.hash)),
            action: tool.action,
            resource: tool.resource.clone(),
            only_reads: tool.only_reads(),
            risk: terms.risk,
            arguments: Some(canonical.masked.text.clone()),
            has_secrets: canonical.masked.hides_something(),
            args_hash: canonical.hash,
            policy_version: policy.version,
            summary: terms.summary.clone(),
            ask: None,
            asks: Vec::new(),
            approval_vouches: false,
            quorum: terms.quorum.clone(),
            approvals: Vec::new(),
            request: Request { context: call.context.clone(), ..Request::default() },
            limits: terms.charges.iter().map(|charge| charge.limit).collect(),
            debits: terms.charges.iter().map(|charge| charge.debit.clone()).collect(),
        };
        evidence.record.risk = Some(terms.risk);
        Ok(Evaluated { intent, terms })
    }
}
