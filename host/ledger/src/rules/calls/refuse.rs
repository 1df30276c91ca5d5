//! Recording a call that the gate refused before it reached the ledger's own checks.

use oncegate_core::{Caller, Code, Digest, Record, State};

use super::call_ids::Repeats;
use crate::rules::Ruling;
use crate::{Result, Txn};

/// Such a call.
pub struct Refusal {
    /// With the answer already in it.
    pub record: Record,
    /// The policy that was taken to be active.
    pub judged_by: Digest,
    /// It may have run before it would be refused.
    pub repeats: Repeats,
    /// If it reached canonical form.
    pub shown: Option<Shown>,
}

/// What a call's caller showed, which its open intents must learn.
pub struct Shown {
    /// The keys of those intents.
    pub call_keys: Vec<Digest>,
    /// With the permissions that they have now.
    pub caller: Caller,
}

impl Txn<'_> {
    /// Records a refusal, unless the policy behind it has just been replaced. A call that has already
    /// run under its id gets a ruling that says so instead.
    pub fn refuse(&mut self, refusal: &Refusal) -> Result<Option<Ruling>> {
        let Refusal { record, judged_by, repeats, shown } = refusal;
        self.require_active(*judged_by)?;
        if let Some(intent) = self.intent_of_call_id(repeats, None)?
            && matches!(intent.state, State::Spent { .. })
        {
            let decision = self.repeated(&intent, record.personal.attempt.is_some());
            return self.conclude(record.clone(), decision, intent).map(Some);
        }
        if let Some(Shown { call_keys, caller }) = shown {
            for call_key in call_keys {
                for mut intent in self.same_call(call_key)? {
                    self.note_caller(&mut intent, caller)?;
                }
            }
        }
        // Loading closes it, so that no slower clock finds it alive afterwards.
        if let (Some(Code::Expired), Some(id)) = (&record.reason_code, record.intent_id) {
            self.intent(id)?;
        }
        self.append_refusal(record.clone()).map(|()| None)
    }
}
