//! Intents, and which of them to list.

use std::collections::BTreeMap;

use oncegate_core::{
    self as stored, Action, Approval, Debit, Digest, GrantOffer, IntentId, IntentState, JsonText,
    Overrun, Quorum, Reason, Risk, State, TaskId, Time,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Earlier, Forecast, Rejected};
use crate::model::Approver;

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

impl Intent {
    /// Each reason for which a person was asked, in words. `user` is "you" or "the user".
    pub fn reasons(&self, user: &str) -> Vec<String> {
        let first = self.reason.as_ref();
        first.map(|first| stored::reasons_in_words(first, &self.asks, user)).unwrap_or_default()
    }

    /// The budgets that the call would overrun, and at which that asks a person.
    #[doc(hidden)]
    pub fn overruns(&self) -> Vec<String> {
        let asking = self.forecast.iter().filter(|one| one.overrun == Overrun::Ask);
        asking.filter(|one| one.after.is_sign_negative()).map(|one| one.budget.clone()).collect()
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
            State::Pending => intent.quorum.still_needed(&intent.approvals, &intent.caller.user),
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
