//! Call ids: the same call under the same id is one intent, for as long as its conversation lives.
//!
//! They share the index of attempts, which also leads to the policies that spelt their calls.

use oncegate_core::{CallId, Code, Decision, Digest, Intent, Outcome, State};

use super::attempts::AttemptCheck;
use crate::{Result, Txn};

/// Where to look for an earlier intent that answers for a call, whatever the active policy says of it.
#[derive(Clone, Default)]
pub struct Repeats {
    /// For an `authorize` with an attempt id.
    pub attempt: Option<AttemptCheck>,
    /// For a call with an id.
    pub call_id: Option<CallIdCheck>,
}

/// Where to look for the intent of a call that has an id.
#[derive(Clone)]
pub struct CallIdCheck {
    /// The id's key, and the other policies under which the call has been spelt.
    pub policies: AttemptCheck,
    /// Its hash under each of those that can read it.
    pub earlier_hashes: Vec<Digest>,
}

impl Txn<'_> {
    /// The intent that answers for the call's id, unless it has none or may ask anew. `new` is the call
    /// as the active policy reads it, unless that refuses it. It fails while the call is still to be
    /// looked for under another policy.
    pub(crate) fn intent_of_call_id(
        &mut self,
        repeats: &Repeats,
        new: Option<&Intent>,
    ) -> Result<Option<Intent>> {
        let spelt_by = new.map(|new| new.policy_version);
        if let Some(attempt) = &repeats.attempt {
            self.rule_out_earlier_policies(attempt, spelt_by)?;
        }
        let Some(check) = &repeats.call_id else { return Ok(None) };
        self.rule_out_earlier_policies(&check.policies, spelt_by)?;
        let own_hash = new.map(|new| new.args_hash);
        let mut open = None;
        for hash in own_hash.iter().chain(&check.earlier_hashes) {
            let key = CallId::new(check.policies.id_key, hash).key;
            let Some(mut intent) = self.indexed_intent(&key)? else { continue };
            match intent.state {
                State::Void(Code::PolicyChanged | Code::Unavailable) => {}
                _ if !intent.state.is_open() => return Ok(Some(intent)),
                // A rollback must not bring it back beside the request that takes its place.
                _ if own_hash.is_some_and(|own| own != *hash) => {
                    self.void(&mut intent, Code::PolicyChanged)?
                }
                _ => open = Some(intent),
            }
        }
        Ok(open)
    }

    /// What a repeat is told of an intent that is closed.
    pub(crate) fn repeated(&self, intent: &Intent, names_attempt: bool) -> Decision {
        let mut decision = self.standing(intent);
        decision.message = match intent.state {
            State::Spent { outcome: Some(Outcome::Done), .. } => "this call has already run, once, and took effect. There is no need to make it again",
            State::Spent { outcome: Some(Outcome::Failed), .. } => "this call has already been tried, and had no effect. If it is still wanted, make a new call",
            State::Spent { outcome: None, .. } => "this call has already been started, and its outcome is not reported yet. Do not make it again",
            State::Void(Code::Expired) => "the request or its approval has run out, and nothing ran. If it is still wanted, make a new call",
            _ => return decision,
        }.into();
        // An executor that names its attempt takes `same_attempt` for leave to run the call.
        decision.same_attempt = decision.code == Code::Replay && !names_attempt;
        decision
    }
}
