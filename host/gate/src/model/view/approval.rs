//! What approvers are shown and get back.

use oncegate_core::{
    self as stored, Approval, Decimal, Decision, IntentId, Overrun, OwnerKey, TaskId, Time, Window,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What came of one request in a list that was answered at once.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answered {
    /// Which.
    pub intent_id: IntentId,
    /// Where it now stands, if it took the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    /// Or else why it did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// People's approval of later calls like one that they approved.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Grant {
    /// Its id, which is that of the intent with which it was given.
    pub grant_id: IntentId,
    /// On whose behalf.
    pub user: String,
    /// For which agent.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// Where its calls run, if they say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The task that it ends with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
    /// It holds in every task of this user and agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lasting: bool,
    /// The approved call's heading.
    pub summary: String,
    /// The arguments that must keep that call's values.
    pub same: Vec<String>,
    /// For each of those, the start of its value. One that was left out is empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// The most money that one call may carry, for each money field, such as `20.00 EUR`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub at_most: Vec<String>,
    /// Who gave it.
    pub approvers: Vec<Approval>,
    /// How many later calls it was given for.
    pub calls: u32,
    /// How many of them are left.
    pub calls_left: u32,
    /// When its time is up.
    pub expires_at: Time,
}

/// What one call would do to one budget.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Forecast {
    /// The budget's name.
    pub budget: String,
    /// Whose counter.
    pub owner: OwnerKey,
    /// Of all the amounts.
    pub unit: String,
    /// Which charges count.
    pub window: Window,
    /// What happens past the limit.
    pub overrun: Overrun,
    /// For this call.
    #[schemars(with = "String")]
    pub limit: Decimal,
    /// What other calls will take that people have approved, and that have not run yet.
    #[schemars(with = "String")]
    pub promised: Decimal,
    /// What is left once they have.
    #[schemars(with = "String")]
    pub before: Decimal,
    /// What would be left after this call too; below zero if it does not fit.
    #[schemars(with = "String")]
    pub after: Decimal,
}

/// The same call, as a person has answered it within the last day.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Earlier {
    /// Its intent.
    pub intent_id: IntentId,
    /// `spent`, `done` or `rejected`.
    pub state: oncegate_core::IntentState,
    /// When it was proposed.
    pub created_at: Time,
}

/// A person's no.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rejected {
    /// Who, unless that has been erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// In their words, which may be none.
    pub reason: String,
    /// The edit that they put in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<IntentId>,
}

/// A tool that needs more approvers than the gate knows of.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ShortQuorum {
    /// The tool's name.
    pub tool: String,
    /// The groups from which they must come; any approver if there are none.
    pub groups: Vec<String>,
    /// How many must agree.
    pub needed: u8,
    /// How many have been invited or have a key or a workload. An identity provider may know more.
    pub known: usize,
}

impl std::fmt::Display for ShortQuorum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tool, groups, needed, known } = self;
        let from = if groups.is_empty() {
            String::new()
        } else {
            format!(" from {}", groups.join(" or "))
        };
        write!(
            f,
            "`{tool}` needs approval by {needed}{from}, and the gate knows {known} who could give it"
        )
    }
}

impl From<stored::Grant> for Grant {
    fn from(grant: stored::Grant) -> Self {
        let at_most = grant.scope.sums.iter().map(|sum| match sum.amount {
            Some(amount) => format!("{amount} {}", sum.unit),
            None => format!("any amount of {}", sum.unit).trim_end_matches(" of ").into(),
        });
        Self {
            at_most: at_most.collect(),
            lasting: grant.scope.offer.lasting,
            grant_id: grant.id,
            expires_at: grant.deadline(),
            calls: grant.terms.calls,
            calls_left: grant.terms.calls.saturating_sub(grant.used),
            user: grant.user,
            agent: grant.agent,
            tool: grant.tool,
            target: grant.target,
            task_id: grant.task,
            summary: grant.summary,
            values: grant.values,
            same: grant.scope.offer.same,
            approvers: grant.approvals,
        }
    }
}
