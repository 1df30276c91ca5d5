//! What a gate shows of its state.

use std::collections::BTreeMap;

use oncegate_core::{
    self as stored, Action, ApiKey, Approval, ApprovalRule, Budget, Debit, Decimal, Digest, Freeze,
    GrantOffer, Identity, IntentId, IntentState, JsonText, Manifest, OwnerKey, Quorum, Reason,
    Risk, Role, State, TaskId, TaskRule, Time, Tool, Window,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Approver;
pub use super::approval::{Answered, Earlier, Forecast, Grant, Rejected, ShortQuorum};
pub use super::task::{BegunTask, Task};
use crate::base::{Problem, Report};
pub use oncegate_sandbox::Label;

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

/// One call on its way from proposal to settlement.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Intent {
    /// Its id.
    pub intent_id: IntentId,
    /// Where it stands.
    pub state: IntentState,
    /// When it was proposed.
    pub created_at: Time,
    /// When an open state runs out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// On whose behalf.
    pub user: String,
    /// By which agent.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// The only place where it may run, if it names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The conversation that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
    /// That task's title, while the intent is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_title: Option<String>,
    /// What its caller says about it, unverified.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub context: BTreeMap<String, String>,
    /// The tool's action.
    pub action: Action,
    /// The tool's resource.
    pub resource: String,
    /// The call's risk.
    pub risk: Risk,
    /// The policy's heading. It never replaces the arguments.
    pub summary: String,
    /// Why a person was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The same, and every other reason, as data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<Reason>,
    /// An approval also vouches for the call's values, for the rest of its task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval_vouches: bool,
    /// Its task is a standing one, which keeps its marks until it is ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub task_is_standing: bool,
    /// Canonical, with secrets masked. For a call that was spent at once, see the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<JsonText>,
    /// Of the canonical text.
    pub args_hash: Digest,
    /// The policy that recorded it.
    pub policy_version: Digest,
    /// Who must agree when a person is needed.
    pub quorum: Quorum,
    /// While it waits, each quorum that is not met, with the number of people that it lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_needed: Vec<Quorum>,
    /// Who has.
    pub approvers: Vec<Approval>,
    /// What it will be, or was, charged.
    pub charges: Vec<Debit>,
    /// While it waits, the most that its approvers may grant with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_offer: Option<GrantOffer>,
    /// Such a grant would not limit an amount, since this call leaves it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub grant_is_unlimited: bool,
    /// The grant under which it passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<IntentId>,
    /// The request of which it is an edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<IntentId>,
    /// It is `revoked` because of a freeze.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_frozen: bool,
    /// If it was rejected, by whom and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Rejected>,
    /// For approvers: what it would do to each of its budgets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forecast: Vec<Forecast>,
    /// For approvers: the same call, where it ran or was rejected lately.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Earlier>,
    /// In the answer to a `settle` with a result: how many values that vouched for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vouched: Option<u32>,
    /// Why that result vouches for less than it might.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Which intents to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct IntentFilter {
    /// Only those in this [`Intent::state`].
    pub state: Option<IntentState>,
    /// Only this user's.
    pub user: Option<String>,
    /// Only this agent's.
    pub agent: Option<String>,
    /// Only those that this person may answer.
    pub approver: Option<Approver>,
    /// Only this task's.
    pub task: Option<TaskId>,
    /// Only those that this executor or issuer filed, or else that `approver` may answer.
    pub filed_by: Option<String>,
    /// Only those that hold this text, in any letter case, in a name, a heading or their arguments.
    pub text: Option<String>,
    /// Only those about which a person was asked.
    pub asked: bool,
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

/// An API key, the one time that it is shown.
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NewKey {
    /// To be sent as `Authorization: Bearer KEY`.
    pub key: String,
    /// What is kept of it.
    #[serde(flatten)]
    pub entry: ApiKey,
}

/// API keys that no longer work.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RevokedKeys {
    /// The keys.
    pub keys: Vec<ApiKey>,
    /// The open intents that they had asked for, approved or issued.
    pub intents: Vec<IntentId>,
}

/// The key that signs tokens.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SigningKey {
    /// The tokens' `kid`.
    pub key_id: String,
    /// Their `alg`.
    pub algorithm: String,
}

/// The one-time right to enrol a passkey, the one time that it is shown.
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Invitation {
    /// What follows `/enrol#` in the link.
    pub code: String,
    /// When it runs out.
    pub expires_at: Time,
    /// The link, where the server's address is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The groups that the person was in, and that this invitation has taken them out of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_groups: Vec<String>,
    /// The same for their roles.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_roles: Vec<Role>,
}

/// Someone who signs in with a passkey.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PersonEntry {
    /// Their name, roles and groups.
    pub identity: Identity,
    /// Their WebAuthn user handle.
    pub handle: Digest,
    /// The ids of their passkeys.
    pub passkeys: Vec<String>,
}

impl From<stored::Person> for PersonEntry {
    fn from(person: stored::Person) -> Self {
        Self {
            handle: stored::Person::key(&person.identity.name),
            passkeys: person.passkeys.into_iter().map(|held| held.passkey.id).collect(),
            identity: person.identity,
        }
    }
}

impl Intent {
    /// Each reason for which a person was asked, in words. `user` is "you" or "the user".
    pub fn reasons(&self, user: &str) -> Vec<String> {
        let first = self.reason.as_ref();
        first.map(|first| stored::reasons_in_words(first, &self.asks, user)).unwrap_or_default()
    }
}

impl IntentFilter {
    /// The requests that wait for a person.
    pub fn pending() -> Self {
        Self { state: Some(IntentState::Pending), ..Self::default() }
    }

    pub(crate) fn accepts(&self, intent: &stored::Intent) -> bool {
        let fits =
            |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|w| w == actual);
        let may_answer = |approver: &Approver| {
            let person = approver.approval(Time::default());
            intent.ask.is_some() && intent.quorum.includes(&person, &intent.caller.user).is_ok()
        };
        self.state.is_none_or(|state| state == intent.state.name())
            && fits(&self.user, &intent.caller.user)
            && fits(&self.agent, &intent.caller.agent)
            && (!self.asked || intent.ask.is_some())
            && self.task.is_none_or(|task| intent.task_id() == Some(task))
            && match (&self.approver, &self.filed_by) {
                (None, None) => true,
                (approver, filer) => {
                    approver.as_ref().is_some_and(may_answer)
                        || filer.is_some() && *filer == intent.request.filed_by
                }
            }
            && self.text.as_ref().is_none_or(|text| mentions(intent, &text.to_lowercase()))
    }
}

fn mentions(intent: &stored::Intent, lower_case: &str) -> bool {
    let title = intent.task.as_ref().and_then(|task| task.title.as_deref());
    let (id, caller) = (intent.id.to_string(), &intent.caller);
    let always =
        [&id, &intent.tool, &caller.user, &caller.agent, &intent.summary].map(String::as_str);
    let others = [title, intent.target.as_deref(), intent.arguments.as_ref().map(JsonText::as_str)];
    always
        .into_iter()
        .chain(others.into_iter().flatten())
        .chain(intent.request.context.values().map(String::as_str))
        .any(|text| text.to_lowercase().contains(lower_case))
}

impl From<stored::Intent> for Intent {
    fn from(intent: stored::Intent) -> Self {
        let request = &intent.request;
        let rejected = match &intent.state {
            State::Rejected { reason } => Some(Rejected {
                by: request.rejected_by.clone(),
                reason: reason.clone(),
                replaced_by: request.replacement.as_ref().map(|edit| edit.intent_id),
            }),
            _ => None,
        };
        let scope = request.scope.as_ref().filter(|_| intent.state == State::Pending);
        let still_needed = match intent.state {
            oncegate_core::State::Pending => {
                intent.quorum.still_needed(&intent.approvals, &intent.caller.user)
            }
            _ => Vec::new(),
        };
        Self {
            intent_id: intent.id,
            grant_offer: scope.map(|scope| scope.offer.clone()),
            grant_is_unlimited: scope
                .is_some_and(|scope| scope.sums.iter().any(|sum| sum.amount.is_none())),
            grant_id: request.grant_id,
            replaces: request.replaces,
            was_frozen: request.was_frozen,
            context: request.context.clone(),
            rejected,
            forecast: Vec::new(),
            earlier: Vec::new(),
            state: intent.state.name(),
            created_at: intent.id.time(),
            expires_at: intent.state.is_open().then_some(intent.deadline),
            task_id: intent.task_id(),
            task_is_standing: intent.task.as_ref().is_some_and(|task| task.is_standing),
            task_title: intent.task.and_then(|task| task.title),
            asks: intent.asks,
            approval_vouches: intent.approval_vouches,
            vouched: None,
            warning: None,
            user: intent.caller.user,
            agent: intent.caller.agent,
            tool: intent.tool,
            target: intent.target,
            action: intent.action,
            resource: intent.resource,
            risk: intent.risk,
            summary: intent.summary,
            reason: intent.ask,
            arguments: intent.arguments,
            args_hash: intent.args_hash,
            policy_version: intent.policy_version,
            quorum: intent.quorum,
            still_needed,
            approvers: intent.approvals,
            charges: intent.debits,
        }
    }
}
