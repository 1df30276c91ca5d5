//! `check`, `propose`, `issue` and `authorize`: calls that come without a token.

use oncegate_core::{Code, Event, Intent, IntentId, State, Terms};
use oncegate_ledger::{AttemptCheck, Proposal, Ruling, Step};

use super::early_exit::{EarlyExit, refuse};
use super::evaluator::Evaluator;
use super::inputs::note_target;
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::Call;
use crate::model::checks::check_caller;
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
        check_caller(&call.caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        progress.record.set_caller(&call.caller);
        note_target(call.target.as_ref(), progress)?;
        self.actor
            .may_state(&call.caller)
            .map_err(|message| refuse(Code::PermissionDenied, message))?;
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
                executor.attempt_id_key(&call.caller, &call.tool, call.target.as_deref())
        {
            if let Some(&earlier) = progress.attempt_policies.last()
                && let Some(ruling) =
                    self.repeated_call(call, executor, (earlier, policy), progress).await?
            {
                return Ok(ruling);
            }
            let ruled_out = progress.attempt_policies.clone();
            progress.attempt_check = Some(AttemptCheck { id_key, ruled_out });
        }
        let (intent, terms) = self.evaluate_call(call, (id, ttl_seconds), progress, policy)?;
        let (attempt_check, record) = (progress.attempt_check.clone(), progress.record.clone());
        let proposal = Proposal { intent, terms, step, attempt_check, record };
        Ok(self.apply(progress, move |txn| txn.propose(&proposal)).await?)
    }

    /// The policy's terms, and the intent that the call gets unless it already has one.
    fn evaluate_call(
        &self,
        call: &Call,
        (id, ttl_seconds): (IntentId, u32),
        progress: &mut CallProgress<'_>,
        policy: &Policy,
    ) -> Result<(Intent, Terms), EarlyExit> {
        let Call { caller, tool: name, .. } = call;
        let now = progress.record.ts;
        let tool = progress.tool(policy)?;
        let arguments = progress.arguments(self.settings())?;
        let mut evaluator = Evaluator::new(self.environment(progress.wait), policy, name, tool)?;
        let canonical = evaluator.canonicalize(&arguments, &[])?;
        evaluator.require_stable(&arguments, &canonical)?;
        let (args_hash, has_secrets) = (canonical.hash, canonical.masked.hides_something());
        let terms = match evaluator.evaluate(progress.reached(canonical), caller, now) {
            Ok(terms) => terms,
            Err(exit) => {
                // The same call's open intents must learn that a permission is gone.
                let own = caller.call_key_on(call.target.as_deref(), name, &args_hash);
                let mut keys = vec![own, caller.call_key(name, &args_hash)];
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
            tool: name.clone(),
            target: call.target.clone(),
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
            quorum: terms.quorum.clone(),
            approvals: Vec::new(),
            limits: terms.charges.iter().map(|charge| charge.limit).collect(),
            debits: terms.charges.iter().map(|charge| charge.debit.clone()).collect(),
        };
        Ok((intent, terms))
    }
}
