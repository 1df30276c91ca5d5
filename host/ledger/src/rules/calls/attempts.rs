//! Attempts: how an executor that has lost an answer learns that it won, and is not charged again.
//!
//! An attempt is found by its id and its call. A call's hash depends on the policy that spelt it, so
//! the id alone also leads to the policies under which it has spent anything.

use oncegate_core::{Caller, Decision, Digest, Intent, IntentId, Record, State};

use crate::format::Space;
use crate::rules::Ruling;
use crate::values::{Attempt, AttemptId};
use crate::{Error, Result, Txn};

/// More only if one id is used for many calls, across many swaps.
const POLICIES_MAX: usize = 64;

/// Whoever is about to run a call.
pub struct Executor {
    /// Who may settle it afterwards.
    pub name: String,
    /// Its own id for this try.
    pub attempt: Option<String>,
}

impl Executor {
    /// Bound to the executor and the call, so that nobody else is told that they won.
    pub fn attempt_key(&self, call_key: &Digest) -> Option<Digest> {
        let attempt = self.attempt.as_ref()?;
        Some(Digest::of_parts(&[self.name.as_bytes(), attempt.as_bytes(), &call_key.0]))
    }

    /// The key of its attempt's id, whatever the arguments.
    pub fn attempt_id_key(
        &self,
        caller: &Caller,
        tool: &str,
        target: Option<&str>,
    ) -> Option<Digest> {
        self.attempt_key(&caller.call_key_on(target, tool, &Digest([0; 32])))
    }
}

/// What an `authorize` with an attempt id has ruled out so far.
#[derive(Clone)]
pub struct AttemptCheck {
    /// From [`Executor::attempt_id_key`].
    pub id_key: Digest,
    /// Under these policies, the attempt has not spent this call.
    pub ruled_out: Vec<Digest>,
}

/// An attempt that has already won.
pub struct Repeat {
    /// The intent that it spent.
    pub id: IntentId,
    /// From [`Executor::attempt_key`].
    pub attempt: Digest,
    /// The policy that was taken to be active.
    pub judged_by: Digest,
    /// The audit record, without the answer.
    pub record: Record,
}

impl Txn<'_> {
    /// The intent that the attempt with this key has spent, or that has this key for its call id.
    pub fn indexed_intent(&mut self, key: &Digest) -> Result<Option<Intent>> {
        let Some(attempt) = self.get::<Attempt>(Space::Attempt, &key.0)? else { return Ok(None) };
        self.intent(attempt.intent)?.map_or_else(|| self.remnant(key), |intent| Ok(Some(intent)))
    }

    /// Tells an attempt that it has won, whatever any policy says now.
    pub fn repeat(&mut self, repeat: &Repeat) -> Result<Ruling> {
        self.require_active(repeat.judged_by)?;
        let intent = self.known_intent(repeat.id)?;
        self.conclude(
            repeat.record.clone(),
            self.answer_to_attempt(&intent, Some(repeat.attempt)),
            intent,
        )
    }

    /// Fails with [`Error::AttemptedUnder`] while a policy other than `known` may have let this
    /// attempt spend this call.
    pub(crate) fn rule_out_earlier_policies(
        &self,
        check: &AttemptCheck,
        known: Option<Digest>,
    ) -> Result<()> {
        let id: AttemptId = self.get(Space::AttemptId, &check.id_key.0)?.unwrap_or_default();
        let is_open = |policy: &Digest| Some(*policy) != known && !check.ruled_out.contains(policy);
        match id.policies.into_iter().find(is_open) {
            Some(policy) => Err(Error::AttemptedUnder(policy)),
            None => Ok(()),
        }
    }

    /// Notes that `key` leads to `intent`, whose call `policy` spelt.
    pub(crate) fn note_attempt(
        &mut self,
        key: Digest,
        id_key: Option<Digest>,
        intent: IntentId,
        policy: Digest,
    ) -> Result<()> {
        if let Some(id_key) = id_key {
            let mut id: AttemptId = self.get(Space::AttemptId, &id_key.0)?.unwrap_or_default();
            id.policies.retain(|earlier| *earlier != policy);
            id.policies.insert(0, policy);
            id.policies.truncate(POLICIES_MAX);
            id.latest_intent = id.latest_intent.max(Some(intent));
            self.put(Space::AttemptId, &id_key.0, &id)?;
        }
        self.put(Space::Attempt, &key.0, &Attempt { intent, id_key })
    }

    pub(crate) fn forget_attempt(&mut self, key: &Digest, intent: IntentId) -> Result<()> {
        // An edit may have taken over the key of a call id.
        let Some(own) =
            self.get::<Attempt>(Space::Attempt, &key.0)?.filter(|own| own.intent == intent)
        else {
            return Ok(());
        };
        if let Some(id_key) = own.id_key {
            let id: AttemptId = self.get(Space::AttemptId, &id_key.0)?.unwrap_or_default();
            if id.latest_intent == Some(intent) {
                self.delete(Space::AttemptId, &id_key.0);
            }
        }
        self.delete(Space::Attempt, &key.0);
        Ok(())
    }

    pub(crate) fn answer_to_attempt(&self, intent: &Intent, attempt: Option<Digest>) -> Decision {
        let mut decision = self.standing(intent);
        if let State::Spent { attempt: won @ Some(_), .. } = intent.state
            && won == attempt
        {
            decision.same_attempt = true;
            decision.message = "this very attempt has already spent the intent".into();
        }
        decision
    }
}
