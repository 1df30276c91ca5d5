//! `check`, `propose`, `issue` and `authorize`: calls that come without a token.

use oncegate_core::{Code, Event, Intent, IntentId, State};
use oncegate_ledger::{Proposal, Step};

use super::early_exit::{EarlyExit, refuse};
use super::evaluator::Evaluator;
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::Call;
use crate::model::checks::check_caller;
use crate::policy::Policy;

impl Gate {
    pub(super) fn evaluate_call(
        &self,
        call: &Call,
        progress: &mut CallProgress<'_>,
        policy: &Policy,
    ) -> Result<Proposal, EarlyExit> {
        let Call { caller, tool: name, .. } = call;
        let now = progress.record.ts;
        let id = *progress.record.intent_id.insert(IntentId::new(now, rand::random()));
        check_caller(caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        progress.record.set_caller(caller);
        progress.record.personal.ttl = call.ttl;
        let ttl_seconds = self.token_life(call.ttl)?;
        let step = match progress.record.event {
            Event::Authorize => Step::Authorize(self.executor(call.attempt.as_ref(), progress)?),
            Event::Issue => Step::Issue,
            _ => Step::Propose,
        };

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
                progress.shown = Some((caller.call_key(name, &args_hash), caller.clone()));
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
        Ok(Proposal { intent, terms, step, record: progress.record.clone() })
    }
}
