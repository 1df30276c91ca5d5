//! `check`, `propose`, `issue` and `authorize`: calls that come without a token.

use oncegate_core::{CallId, Code, Event, Intent, IntentId, Request, State, Task, TaskId, Terms};
use oncegate_ledger::{AttemptCheck, Proposal, Ruling, Step};
use oncegate_sandbox::Circumstances;

use super::early_exit::{EarlyExit, refuse};
use super::evaluator::Evaluator;
use super::inputs::{note_id_and_context, note_target};
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::Call;

use crate::policy::Policy;

impl Gate {
    pub(super) async fn rule_on_call(
        &self,
        call: &Call,
        progress: &mut CallProgress<'_>,
        policy: &Policy,
    ) -> Result<Ruling, EarlyExit> {
        let id = IntentId::new(progress.record.ts, rand::random());
        progress.record.intent_id = Some(id);
        let (caller, task) = self.caller_and_task(call, progress).await?;
        note_target(call.target.as_ref(), progress)?;
        note_id_and_context(call, progress)?;
        let circumstances = Circumstances {
            caller: &caller,
            now: progress.record.ts,
            target: call.target.as_deref(),
            task: task.as_ref().map(|task| task.id),
        };
        progress.record.personal.ttl = call.ttl;
        let ttl_seconds = self.token_life(call.ttl)?;
        let step = match progress.record.event {
            Event::Authorize => Step::Authorize(self.executor(call.attempt.as_ref(), progress)?),
            Event::Issue => Step::Issue,
            _ if progress.dry_run => Step::Check,
            _ => Step::Propose,
        };

        if let Step::Authorize(executor) = &step
            && let Some(id_key) =
                executor.attempt_id_key(&caller, &call.tool, call.target.as_deref())
        {
            if let Some(&earlier) = progress.attempt_policies.last()
                && let Some(ruling) = self
                    .repeated_call(
                        circumstances,
                        (executor, self.call_id_key(call, &caller, task.as_ref())),
                        (earlier, policy),
                        progress,
                    )
                    .await?
            {
                return Ok(ruling);
            }
            let ruled_out = progress.attempt_policies.clone();
            progress.attempt_check = Some(AttemptCheck { id_key, ruled_out });
        }
        progress.call_id_check =
            self.call_id_check(call, (&caller, task.as_ref()), policy, progress)?;
        // Only now, so that an attempt which has won is told so even after its task.
        if let Some(over) = task.as_ref().filter(|task| !task.is_live()) {
            return Err(refuse(
                Code::InvalidTask,
                format!("the task has {}; begin a new one", over.state()),
            ));
        }
        let (mut intent, terms) =
            self.evaluate_call(circumstances, (id, ttl_seconds), progress, policy)?;
        intent.task = task.as_ref().map(Task::link);
        let (attempt_check, record) = (progress.attempt_check.clone(), progress.record.clone());
        let call_id_check = progress.call_id_check.clone();
        let proposal = Proposal { intent, terms, step, attempt_check, call_id_check, record };
        Ok(self.apply(progress, move |txn| txn.propose(&proposal)).await?)
    }

    /// The policy's terms, and the intent that the call gets unless it already has one.
    pub(super) fn evaluate_call(
        &self,
        circumstances: Circumstances<'_>,
        (id, ttl_seconds): (IntentId, u32),
        progress: &mut CallProgress<'_>,
        policy: &Policy,
    ) -> Result<(Intent, Terms), EarlyExit> {
        let (Circumstances { caller, now, target, task }, name) = (circumstances, progress.tool);
        let tool = progress.tool(policy)?;
        let arguments = progress.arguments(self.settings())?;
        let mut evaluator = Evaluator::new(self.environment(progress.wait), policy, name, tool)?;
        let canonical = evaluator.read(&arguments, circumstances)?;
        evaluator.require_stable(&arguments, &canonical)?;
        let (args_hash, has_secrets) = (canonical.hash, canonical.masked.hides_something());
        let id_key = progress.call_id_check.as_ref().map(|check| check.policies.id_key);
        let call_id = id_key.map(|id_key| CallId::new(id_key, &args_hash));
        let terms = match evaluator.evaluate(progress.reached(canonical), circumstances) {
            Ok(terms) => terms,
            Err(exit) => {
                // The same call's open intents must learn that a permission is gone.
                let own = TaskId::scope(task, caller.call_key_on(target, name, &args_hash));
                let mut keys = vec![CallId::scope(call_id, own), caller.call_key(name, &args_hash)];
                keys.dedup();
                progress.shown = Some((keys, caller.clone()));
                return Err(exit);
            }
        };
        progress.record.risk = Some(terms.risk);

        let intent = Intent {
            id,
            stored_with: None,
            state: State::Pending,
            deadline: now,
            ttl_seconds,
            caller: caller.clone(),
            tool: name.into(),
            target: target.map(Into::into),
            task: None,
            call_id,
            action: tool.action,
            resource: tool.resource.clone(),
            only_reads: tool.only_reads(),
            risk: terms.risk,
            arguments: progress.record.personal.arguments.clone(),
            has_secrets,
            args_hash,
            policy_version: policy.version,
            summary: terms.summary.clone(),
            ask: None,
            asks: Vec::new(),
            approval_vouches: false,
            quorum: terms.quorum.clone(),
            approvals: Vec::new(),
            request: Request {
                context: progress.record.personal.context.clone(),
                ..Request::default()
            },
            limits: terms.charges.iter().map(|charge| charge.limit).collect(),
            debits: terms.charges.iter().map(|charge| charge.debit.clone()).collect(),
        };
        Ok((intent, terms))
    }
}
