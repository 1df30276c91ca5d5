//! An attempt that has already won is told so, with the arguments that were charged, whatever has
//! expired or been swapped since. A call with an id finds its intent in the same way.

use oncegate_core::{CallId, Caller, Code, Digest, Intent, State, Task, TaskId};
use oncegate_ledger::{AttemptCheck, CallIdCheck, Executor, Ruling};
use oncegate_sandbox::Circumstances;

use super::arguments::Canonical;
use super::early_exit::EarlyExit;
use super::evaluator::Evaluator;
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::{Call, Redemption, SESSION_PREFIX, STANDING_TASK};
use crate::policy::Policy;

impl Gate {
    /// Where the ledger is to look for the intent of a call with an id.
    pub(super) fn call_id_check(
        &self,
        call: &Call,
        (caller, task): (&Caller, Option<&Task>),
        active: &Policy,
        progress: &mut CallProgress<'_>,
    ) -> Result<Option<CallIdCheck>, EarlyExit> {
        let Some(id_key) = self.call_id_key(call, caller, task) else { return Ok(None) };
        let (ruled_out, mut earlier_hashes) = (progress.attempt_policies.clone(), Vec::new());
        for version in &ruled_out {
            earlier_hashes
                .extend(self.spelt_by(*version, active, progress)?.map(|canonical| canonical.hash));
        }
        Ok(Some(CallIdCheck { policies: AttemptCheck { id_key, ruled_out }, earlier_hashes }))
    }

    pub(super) fn call_id_key(
        &self,
        call: &Call,
        caller: &Caller,
        task: Option<&Task>,
    ) -> Option<Digest> {
        let Some(id) = &call.call_id else { return call.id_key };
        // A standing task goes by its name, so that ending it does not let its calls run again.
        let conversation = match (task, call.task.as_deref().unwrap_or_default()) {
            (Some(task), _) if !task.is_standing() => task.id.to_string(),
            (Some(task), _) => task.session.map_or(STANDING_TASK.into(), |key| key.to_string()),
            (None, named) if let Some(name) = named.strip_prefix(SESSION_PREFIX) => {
                Task::session_key(caller, name).to_string()
            }
            (None, named) => named.into(),
        };
        let id = Digest::of_parts(&[conversation.as_bytes(), id.as_bytes()]);
        Some(self.shared.secret.call_id_key(caller.call_key_on(
            call.target.as_deref(),
            &call.tool,
            &id,
        )))
    }

    /// The answer, if this attempt has spent this call under the policy `earlier`.
    pub(super) async fn repeated_call(
        &self,
        Circumstances { caller, target, task, .. }: Circumstances<'_>,
        (executor, id_key): (&Executor, Option<Digest>),
        (earlier, active): (Digest, &Policy),
        progress: &mut CallProgress<'_>,
    ) -> Result<Option<Ruling>, EarlyExit> {
        let Some(canonical) = self.spelt_by(earlier, active, progress)? else { return Ok(None) };
        let call_key =
            TaskId::scope(task, caller.call_key_on(target, progress.tool, &canonical.hash));
        let call_id = id_key.map(|id_key| CallId::new(id_key, &canonical.hash));
        let Some(key) = executor.attempt_key(&CallId::scope(call_id, call_key)) else {
            return Ok(None);
        };
        let look =
            self.shared.ledger.read_async(progress.wait, move |txn| txn.indexed_intent(&key));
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
