//! What an intent keeps about asking people, and what they answer with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Decimal, Digest, GrantScope, GrantTerms, IntentId, JsonText};

/// What an intent has only if a person was asked, or would have been.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// The executor or issuer that filed it, which may read and withdraw it.
    pub filed_by: Option<String>,
    /// What its caller says about it, unverified.
    pub context: std::collections::BTreeMap<String, String>,
    /// How long an approval waits for the call, if its tool says.
    pub waits_seconds: Option<u32>,
    /// What a grant that is given with it would cover.
    pub scope: Option<GrantScope>,
    /// What its approvers have agreed to besides the call.
    pub extras: Vec<Extras>,
    /// The grant under which it passes.
    pub grant_id: Option<IntentId>,
    /// Who said no.
    pub rejected_by: Option<String>,
    /// The request of which it is an edit.
    pub replaces: Option<IntentId>,
    /// The edit that took its place.
    pub replacement: Option<Replacement>,
    /// A freeze has voided it.
    pub was_frozen: bool,
    /// It has been sent again, so no one try can prove that it did not run.
    pub was_resent: bool,
    /// A freeze has passed it by, since its tool only read then.
    pub outlived_freeze: bool,
    /// The amounts of its debits as they were approved, once an operator has corrected any.
    pub uncorrected: Vec<Decimal>,
}

/// What one approver has agreed to besides the call.
#[derive(Clone, Debug, PartialEq)]
pub struct Extras {
    /// Who.
    pub name: String,
    /// Later calls like it.
    pub grant: Option<GrantTerms>,
    /// The budgets that they were shown that it would overrun.
    pub overruns: Vec<String>,
}

/// The call that a person has put in another's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Replacement {
    /// Its own intent.
    pub intent_id: IntentId,
    /// Canonical. Make the call again with these.
    pub arguments: JsonText,
}

impl Replacement {
    /// The intent `intent_id`, which has these arguments.
    pub fn new(intent_id: IntentId, arguments: JsonText) -> Self {
        Self { intent_id, arguments }
    }
}

/// All that one touch of a passkey agrees to, where that is more than a plain yes or no to one call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SignedAnswer {
    /// Each intent's id with its `args_hash`.
    pub requests: std::collections::BTreeMap<IntentId, Digest>,
    /// For a no, its reason, which may be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<String>,
    /// The budgets that the person was shown that these calls would overrun.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overruns: Vec<String>,
    /// For one request, the grant that is given with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantTerms>,
    /// For one request, the `args_hash` of the edit that replaces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<Digest>,
}
