use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, Debit, Decimal, Digest, IntentId, JsonText, Outcome, Reason, Replacement, Risk, Time,
    words,
};

words! {
    /// The answer in one word.
    #[derive(Default)]
    Verdict {
        /// Yes.
        Allow = "allow",
        /// No.
        #[default]
        Deny = "deny",
        /// A person must agree first.
        Pending = "pending",
    }
}

/// The gate's answer, in the one shape that every interface uses.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// Allow, deny or pending.
    #[serde(rename = "decision")]
    pub verdict: Verdict,
    /// Why.
    pub code: Code,
    /// Why, for a person or a model to read.
    pub message: String,
    /// The argument at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For a refusal, the policy's rule that caused it, such as `none_of`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The entry of that rule that matched, or the budget that has no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    /// The layer of the policy that refused the call, or the first that asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    /// For a pending call, each reason for which it needs a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<Reason>,
    /// For a mismatch, the arguments that differ from what was approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// For a replay: this very attempt is the one that spent the intent or, where a call has a
    /// `call_id` and no `attempt`, this very call is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub same_attempt: bool,
    /// For a replay, what came of the call, once that has been settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The call's risk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
    /// The intent, by which the audit log knows the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent_id: Option<IntentId>,
    /// The grant under which the call passes, or the one that an approval has just given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<IntentId>,
    /// For a call that a person has edited, the one to make instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
    /// Good for one redemption of this exact call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// When the token, or the wait for a person or for collection, runs out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// Where a person can answer, if a server runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_url: Option<String>,
    /// The hash of `arguments_text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args_hash: Option<Digest>,
    /// The policy that decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_version: Option<Digest>,
    /// For an allow in this process, the policy under which its intent was made, and any person asked.
    #[doc(hidden)]
    #[serde(skip)]
    pub asked_under: Option<Digest>,
    /// The canonical arguments. Secrets are masked unless this answer lets the call run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<JsonText>,
    /// The exact text that was hashed, for JSON parsers that round numbers. Absent where secrets
    /// are masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_text: Option<String>,
    /// What is left of each budget that the call charges.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remaining: Vec<Remaining>,
}

/// What is left of one budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Remaining {
    /// The budget's name.
    pub budget: String,
    /// Never below zero.
    #[schemars(with = "String")]
    pub amount: Decimal,
    /// A currency code, `calls`, or a module's own unit.
    pub unit: String,
}

impl Remaining {
    /// `amount` is left of the budget that `debit` goes to.
    pub fn new(debit: &Debit, amount: Decimal) -> Self {
        Self { budget: debit.budget.clone(), amount, unit: debit.unit.clone() }
    }
}

impl Decision {
    /// A decision with nothing but its reason. The code implies the verdict.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let verdict = match code {
            Code::Ok | Code::ApprovedByPolicy | Code::ApprovedByHuman | Code::ApprovedByGrant => {
                Verdict::Allow
            }
            Code::HumanApprovalRequired => Verdict::Pending,
            _ => Verdict::Deny,
        };
        Self { verdict, code, message: message.into(), ..Self::default() }
    }

    /// Whether the verdict is allow.
    pub fn is_allow(&self) -> bool {
        self.verdict == Verdict::Allow
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.verdict, self.code, self.message)
    }
}

/// Leaves out the token and the arguments, which must not reach a log.
impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Decision").field("code", &self.code).field("message", &self.message))
            .field("intent_id", &self.intent_id)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Decision {}
