//! The gate as a whole, and its budgets.

use std::collections::BTreeMap;

use oncegate_core::{Decimal, Digest, Freeze, OwnerKey, Time, Window};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ShortQuorum;
use crate::base::Problem;

/// What holds for every decision right now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// The active policy.
    pub policy_version: Digest,
    /// For those who may change it, the version of each of its layers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub layers: BTreeMap<String, Digest>,
    /// The layers that the settings name and that are not active, as after a misspelling.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent_layers: Vec<String>,
    /// The read-only switch.
    pub frozen: bool,
    /// Each freeze that is on, of everyone or of one agent, user or tool; up to 1000.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub freezes: Vec<Freeze>,
    /// How many are on, with those that are not listed.
    #[serde(default)]
    pub freeze_count: u64,
    /// The `iss` of this gate's tokens.
    pub issuer: String,
    /// Their `aud`.
    pub audience: String,
    /// The `seq` of the latest audit record.
    pub audit_records: u64,
    /// The release of Oncegate that answers.
    #[serde(default)]
    pub version: String,
    /// The rules of the active policy that an earlier release loaded and this one does not. The tools
    /// that they touch ask until they are mended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken_rules: Vec<Problem>,
    /// Charges from a clock that was ahead of this one, up to 20. They count against every window
    /// until their date has passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub future_charges: Vec<FutureCharge>,
    /// Tools whose requests would wait in vain, up to 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub short_quorums: Vec<ShortQuorum>,
}

/// What one counter holds that is dated in the future.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FutureCharge {
    /// The budget's name.
    pub budget: String,
    /// As in a balance, or else the owner's key.
    pub owner: String,
    /// How much.
    #[schemars(with = "String")]
    pub amount: Decimal,
    /// Of what.
    pub unit: String,
    /// The latest date.
    pub until: Time,
}

/// One owner's use of one budget of the active policy, in one unit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Balance {
    /// The budget's name.
    pub budget: String,
    /// Such as `user alice`. Absent where it may be a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The owner as audit records name it.
    pub owner_key: OwnerKey,
    /// Of the three amounts.
    pub unit: String,
    /// In the current window.
    #[schemars(with = "String")]
    pub spent: Decimal,
    /// The policy's or, where it depends on the call, the last one applied.
    #[schemars(with = "String")]
    pub limit: Decimal,
    /// What raises add to that limit now.
    #[serde(default, skip_serializing_if = "Decimal::is_zero")]
    #[schemars(with = "String")]
    pub raised: Decimal,
    /// When the first of them ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raised_until: Option<Time>,
    /// The limit depends on the call, and is that of the last one, perhaps under another policy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub limit_is_last_applied: bool,
    /// Never below zero.
    #[schemars(with = "String")]
    pub remaining: Decimal,
    /// Which charges count.
    pub window: Window,
    /// Give it as `after` to go on from here.
    pub cursor: String,
}
