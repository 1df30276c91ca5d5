//! The stage for repeats. An attempt that has already won is told so, with the arguments that were
//! charged, whatever has expired or been swapped since. A call with an id finds its intent in the same way.
//!
//! A call's hash depends on the policy that spells it. So the ledger names each other policy under which
//! it has seen the id, and the next round spells the call under that one too.

use oncegate_core::{Code, Digest, Intent, State, Task};
use oncegate_ledger::{AttemptCheck, CallIdCheck, Executor, Repeat, Repeats, Step};

use super::arguments::Canonical;
use super::early_exit::EarlyExit;
use super::evidence::Evidence;
use super::round::{Finding, Round};
use super::stated::Stated;
use crate::model::{Redemption, STANDING_TASK, TaskRef};
use crate::policy::Policy;

impl Round<'_> {
    /// Where the ledger is to look for an earlier intent of this call.
    pub(super) fn repeats(
        self,
        stated: &Stated<'_>,
        step: &Step,
        active: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Repeats, EarlyExit> {
        let check = |id_key| AttemptCheck { id_key, ruled_out: self.earlier_policies.into() };
        let mut repeats = Repeats::default();
        if let Step::Authorize(executor) = step {
            let target = stated.call.target.as_deref();
            repeats.attempt =
                executor.attempt_id_key(&stated.caller, &stated.call.tool, target).map(check);
        }
        if let Some(id_key) = self.call_id_key(stated) {
            let mut earlier_hashes = Vec::new();
            for version in self.earlier_policies {
                let spelt = self.spelt_by(*version, active, evidence)?;
                earlier_hashes.extend(spelt.map(|canonical| canonical.hash));
            }
            repeats.call_id = Some(CallIdCheck { policies: check(id_key), earlier_hashes });
        }
        Ok(repeats)
    }

    pub(super) fn call_id_key(self, stated: &Stated<'_>) -> Option<Digest> {
        let Stated { call, caller, .. } = stated;
        let Some(id) = &call.call_id else { return call.id_key };
        let id = Digest::of_parts(&[conversation(stated).as_bytes(), id.as_bytes()]);
        let key = caller.call_key_on(call.target.as_deref(), &call.tool, &id);
        Some(self.gate.shared.secret.call_id_key(key))
    }

    /// Whether this attempt has spent this call under the policy that the ledger named last.
    pub(super) async fn won_under_earlier_policy(
        self,
        stated: &Stated<'_>,
        step: &Step,
        active: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Option<Finding>, EarlyExit> {
        let has_attempt = matches!(step, Step::Authorize(executor) if executor.attempt.is_some());
        let Some(earlier) = self.earlier_policies.last().filter(|_| has_attempt) else {
            return Ok(None);
        };
        let Some(canonical) = self.spelt_by(*earlier, active, evidence)? else { return Ok(None) };
        for key in self.attempt_keys(stated, step, &canonical.hash) {
            if let Some(intent) = self.read(move |txn| txn.indexed_intent(&key)).await? {
                return Ok(Some(self.won(&intent, key, canonical, evidence)));
            }
        }
        Ok(None)
    }

    /// For [`oncegate_ledger::Proposal::attempt_keys`]. The last is that of a redemption of the same call.
    pub(super) fn attempt_keys(
        self,
        stated: &Stated<'_>,
        step: &Step,
        args_hash: &Digest,
    ) -> Vec<Digest> {
        let Stated { call, caller, task, .. } = stated;
        let Step::Authorize(executor @ Executor { attempt: Some(_), .. }) = step else {
            return Vec::new();
        };
        let mut call_keys = vec![self.call_key(stated, args_hash)];
        if task.as_ref().is_some_and(Task::is_standing) {
            let own = caller.call_key_on(call.target.as_deref(), &call.tool, args_hash);
            let id = call.call_id.as_deref().unwrap_or_default();
            call_keys.insert(
                0,
                Digest::of_parts(&[conversation(stated).as_bytes(), id.as_bytes(), &own.0]),
            );
        }
        call_keys.iter().filter_map(|key| executor.attempt_key(key)).collect()
    }

    /// Whether this attempt has spent the token's `intent` on this call.
    pub(super) fn won_with_token(
        self,
        redemption: &Redemption,
        intent: &Intent,
        active: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Option<Finding>, EarlyExit> {
        let State::Spent { attempt: Some(winner), .. } = intent.state else { return Ok(None) };
        let Redemption { agent, tool, target, attempt, .. } = redemption;
        let own =
            self.executor(attempt.as_deref()).attempt_key(&intent.call_key_on(target.as_deref()));
        if own != Some(winner) || *tool != intent.tool || *agent != intent.caller.agent {
            return Ok(None);
        }
        let canonical = self.spelt_by(intent.policy_version, active, evidence)?;
        let Some(canonical) = canonical.filter(|canonical| canonical.hash == intent.args_hash)
        else {
            return Ok(None);
        };
        evidence.record.set_caller(&intent.caller);
        evidence.note_attempt(attempt.as_deref())?;
        evidence.note_target(target.as_deref())?;
        Ok(Some(self.won(intent, winner, canonical, evidence)))
    }

    fn won(
        self,
        intent: &Intent,
        attempt: Digest,
        canonical: Canonical,
        evidence: &mut Evidence<'_>,
    ) -> Finding {
        evidence.note_canonical(canonical);
        evidence.note_declared();
        evidence.record.risk = Some(intent.risk);
        if intent.policy_version != self.version {
            evidence.record.previous_version = Some(intent.policy_version);
        }
        let record = evidence.record.clone();
        Finding::Repeat(Box::new(Repeat {
            id: intent.id,
            attempt,
            judged_by: self.version,
            record,
        }))
    }

    /// The call as the policy `version` spells it. `None` if that policy would refuse it.
    fn spelt_by(
        self,
        version: Digest,
        active: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Option<Canonical>, EarlyExit> {
        let policy = self.gate.policy_for(self.wait, version)?;
        let name = evidence.tool_name();
        let Some(tool) = policy.manifest.tools.get(name) else { return Ok(None) };
        evidence.guard_secrets(tool);
        let Ok(arguments) = evidence.arguments() else { return Ok(None) };
        let more_secrets = active.manifest.tools.get(name).map_or(&[][..], |tool| &tool.secrets);
        match self.evaluator(&policy, name, tool)?.canonicalize(&arguments, more_secrets) {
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
}

/// A standing task goes by its name, so that ending it does not let its calls run again.
fn conversation(stated: &Stated<'_>) -> String {
    match (&stated.task, stated.call.task.as_deref().map(TaskRef::parse)) {
        (Some(task), _) if !task.is_standing() => task.id.to_string(),
        (_, Some(TaskRef::Session(name))) => Task::session_key(&stated.caller, name).to_string(),
        (Some(Task { session: Some(key), .. }), _) => key.to_string(),
        (_, Some(_)) => STANDING_TASK.into(),
        (_, None) => String::new(),
    }
}
