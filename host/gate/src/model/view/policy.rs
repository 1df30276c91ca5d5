//! Policies, their changes, and the rules that a call meets.

use std::collections::BTreeMap;

use oncegate_core::{self as stored, ApprovalRule, Budget, Digest, Manifest, TaskRule, Time, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Grant;
use crate::base::Report;

/// A stored policy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyEntry {
    /// Its version.
    pub policy_version: Digest,
    /// The layer that it was pushed for.
    pub layer: String,
    /// Whether that layer runs it.
    pub active: bool,
    /// The name of the file that it came from.
    pub name: String,
    /// Whether it came in a signed pack.
    pub signed: bool,
    /// The public key that signed the latest such pack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// When it was first pushed.
    pub pushed_at: Time,
}

/// A policy that has been stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pushed {
    /// Its version.
    pub version: Digest,
    /// What may not be meant.
    pub warnings: Report,
    /// The live grants, up to 1000, that its activation would end.
    pub ends_grants: Vec<Grant>,
}

/// A change of the active policy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Swap {
    /// Now active.
    pub policy_version: Digest,
    /// Active until now.
    pub previous_version: Option<Digest>,
    /// The layer that has changed.
    pub layer: String,
    /// The version that it runs now, unless it was removed.
    pub layer_version: Option<Digest>,
    /// The version that it ran until now, unless it is new.
    pub previous_layer_version: Option<Digest>,
    /// What the new one declares differently.
    #[serde(flatten)]
    pub declared: Declared,
}

/// What a new policy declares differently from an old one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Declared {
    /// Tools that only the new one declares.
    pub tools_added: Vec<String>,
    /// Tools that only the old one declared.
    pub tools_removed: Vec<String>,
    /// Tools whose rule differs.
    pub tools_changed: Vec<String>,
    /// Budgets that only the new one declares.
    pub budgets_added: Vec<String>,
    /// Budgets that only the old one declared.
    pub budgets_removed: Vec<String>,
    /// Budgets whose limit, window or overrun differs.
    pub budgets_changed: Vec<String>,
}

impl Declared {
    /// An old policy that no longer loads is taken to have declared nothing.
    pub(crate) fn between(old: Option<&Manifest>, new: &Manifest) -> Self {
        let nothing = Manifest::default();
        let old = old.unwrap_or(&nothing);
        let [tools_added, tools_removed, tools_changed] =
            compare(&whole_tools(old), &whole_tools(new));
        let [budgets_added, budgets_removed, budgets_changed] = compare(&old.budgets, &new.budgets);
        Self {
            tools_added,
            tools_removed,
            tools_changed,
            budgets_added,
            budgets_removed,
            budgets_changed,
        }
    }
}

fn whole_tools(manifest: &Manifest) -> BTreeMap<String, impl PartialEq> {
    let tools = manifest.tools.iter();
    tools
        .map(|(name, tool)| {
            (name.clone(), (tool, manifest.task_rules.get(name), manifest.approval_rules.get(name)))
        })
        .collect()
}

/// The names that were added, removed and changed.
fn compare<T: PartialEq>(old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> [Vec<String>; 3] {
    let (kept, added): (Vec<_>, _) = new.keys().cloned().partition(|name| old.contains_key(name));
    let removed = old.keys().filter(|name| !new.contains_key(*name)).cloned().collect();
    [added, removed, kept.into_iter().filter(|name| old.get(name) != new.get(name)).collect()]
}

/// What a policy is made of, and what it declares.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyDetails {
    /// Over both digests.
    pub policy_version: Digest,
    /// The SHA-256 of the component.
    pub module_digest: Digest,
    /// The SHA-256 of the configuration.
    pub config_digest: Digest,
    /// The interface that the module exports, with its version.
    pub contract: String,
    /// The allowlist, by name.
    pub tools: BTreeMap<String, Tool>,
    /// By name.
    pub budgets: BTreeMap<String, Budget>,
    /// By tool, for those that mark, vouch or name targets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub task_rules: BTreeMap<String, TaskRule>,
    /// By tool, for those that have a quorum of their own or offer a grant.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub approval_rules: BTreeMap<String, ApprovalRule>,
    /// The version of each layer, unless there is only the main one. The two digests are then those
    /// of this list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub layers: BTreeMap<String, Digest>,
    /// The layer of each tool, where `layers` has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tool_layers: BTreeMap<String, String>,
}

impl PolicyDetails {
    pub(crate) fn new(module_digest: Digest, config_digest: Digest, manifest: &Manifest) -> Self {
        Self {
            policy_version: stored::policy_version(module_digest, config_digest),
            module_digest,
            config_digest,
            contract: String::new(),
            tools: manifest.tools.clone(),
            budgets: manifest.budgets.clone(),
            task_rules: manifest.task_rules.clone(),
            approval_rules: manifest.approval_rules.clone(),
            layers: BTreeMap::new(),
            tool_layers: BTreeMap::new(),
        }
    }
}

/// A decision, with each rule that its call met.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// What `check` answers.
    pub decision: stored::Decision,
    /// In the order in which they were met. A refusal ends the list early.
    pub rules: Vec<RuleMet>,
}

/// One rule that a call met.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RuleMet {
    /// The layer in whose configuration it stands.
    pub layer: String,
    /// Such as `max_per_call`.
    pub rule: String,
    /// The argument that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The kind, mark or budget that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `passed`, `asks` or `refuses`.
    pub outcome: String,
    /// Its line in the policy, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}
