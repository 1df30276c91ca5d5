//! An attempt that has already won is told so, with the arguments that were charged, whatever has
//! expired or been swapped since.

use oncegate_core::{Code, Digest, Intent, State, TaskId};
use oncegate_ledger::{Executor, Ruling};
use oncegate_sandbox::Circumstances;

use super::arguments::Canonical;
use super::early_exit::EarlyExit;
use super::evaluator::Evaluator;
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::Redemption;
use crate::policy::Policy;

impl Gate {
    /// The answer, if this attempt has spent this call under the policy `earlier`.
    pub(super) async fn repeated_call(
        &self,
        Circumstances { caller, target, task, .. }: Circumstances<'_>,
        executor: &Executor,
        (earlier, active): (Digest, &Policy),
        progress: &mut CallProgress<'_>,
    ) -> Result<Option<Ruling>, EarlyExit> {
        let Some(canonical) = self.spelt_by(earlier, active, progress)? else { return Ok(None) };
        let call_key =
            TaskId::scope(task, caller.call_key_on(target, progress.tool, &canonical.hash));
        let Some(key) = executor.attempt_key(&call_key) else { return Ok(None) };
        let look =
            self.shared.ledger.read_async(progress.wait, move |txn| txn.spent_by_attempt(&key));
        let Some(intent) = look.await? else { return Ok(None) };
        self.repeat(&intent, key, canonical, active, progress).await.map(Some)
    }

    /// The answer, if this attempt has spent the token's `intent` on this call.
    pub(super) async fn repeated_redemption(
        &self,
        redemption: &Redemption,
        intent: &Intent,
        active: &Policy,
        progress: &mut CallProgress<'_>,
    ) -> Result<Option<Ruling>, EarlyExit> {
        let State::Spent { attempt: Some(won), .. } = intent.state else { return Ok(None) };
        let Redemption { agent, tool, target, attempt, .. } = redemption;
        let executor = Executor { name: self.actor.name().into(), attempt: attempt.clone() };
        let call_key = intent.call_key_on(target.as_deref());
        if executor.attempt_key(&call_key) != Some(won)
            || *tool != intent.tool
            || *agent != intent.caller.agent
        {
            return Ok(None);
        }
        let canonical = self.spelt_by(intent.policy_version, active, progress)?;
        let Some(canonical) = canonical.filter(|canonical| canonical.hash == intent.args_hash)
        else {
            return Ok(None);
        };
        progress.record.set_caller(&intent.caller);
        progress.record.personal.attempt.clone_from(attempt);
        progress.record.personal.target.clone_from(target);
        self.repeat(intent, won, canonical, active, progress).await.map(Some)
    }

    /// The call as the policy `version` spells it. `None` if that policy would refuse it.
    fn spelt_by(
        &self,
        version: Digest,
        active: &Policy,
        progress: &mut CallProgress<'_>,
    ) -> Result<Option<Canonical>, EarlyExit> {
        let (policy, name) = (self.policy_for(progress.wait, version)?, progress.tool);
        let Some(tool) = policy.manifest.tools.get(name) else { return Ok(None) };
        progress.guard_secrets(Some(tool));
        let Ok(arguments) = progress.arguments(self.settings()) else { return Ok(None) };
        let more_secrets = active.manifest.tools.get(name).map_or(&[][..], |tool| &tool.secrets);
        let mut evaluator = Evaluator::new(self.environment(progress.wait), &policy, name, tool)?;
        match evaluator.canonicalize(&arguments, more_secrets) {
            Ok(canonical) => Ok(Some(canonical)),
            // A failure says nothing of what the attempt did, so the call goes no further.
            Err(EarlyExit::Refused(refusal))
                if !matches!(refusal.code, Code::PolicyFault | Code::Unavailable) =>
            {
                Ok(None)
            }
            Err(exit) => Err(exit),
        }
    }

    async fn repeat(
        &self,
        intent: &Intent,
        key: Digest,
        canonical: Canonical,
        active: &Policy,
        progress: &mut CallProgress<'_>,
    ) -> Result<Ruling, EarlyExit> {
        progress.reached(canonical);
        let record = &mut progress.record;
        (record.tool, record.personal.undeclared_tool) = (Some(intent.tool.clone()), None);
        record.risk = Some(intent.risk);
        if intent.policy_version != active.version {
            record.previous_version = Some(intent.policy_version);
        }
        let (id, judged_by, record) = (intent.id, active.version, record.clone());
        Ok(self.apply(progress, move |txn| txn.repeat(id, key, judged_by, &record)).await?)
    }
}
