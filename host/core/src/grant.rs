//! A grant: people's approval of one call, and of a few later calls like it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Approval, Decimal, Digest, IntentId, Quorum, TaskId, Time};

/// What one tool has to do with the people who approve it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalRule {
    /// Who must usually agree, unless any one approver will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Quorum>,
    /// The most that they may grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantOffer>,
    /// How long an approval waits for its call, if not as long as the gate's settings say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_seconds: Option<u32>,
}

/// The most that a policy lets people grant for one tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantOffer {
    /// The arguments that must keep their values.
    pub same: Vec<String>,
    /// How long, and for how many calls.
    #[serde(flatten)]
    pub most: GrantTerms,
    /// The grant is tied to no task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lasting: bool,
}

/// How far a grant reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantTerms {
    /// From the last approval that the call needed.
    pub seconds: u32,
    /// The later calls; the approved one does not count.
    pub calls: u32,
}

/// The grant that an approver wants to give. What is left out is the most that the policy offers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct GrantRequest {
    /// How long it lasts.
    pub seconds: Option<u32>,
    /// How many later calls it covers.
    pub calls: Option<u32>,
}

/// One call, as a grant sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct GrantScope {
    /// A keyed hash of the user, agent, task, target, tool, its rule and the values in `offer.same`.
    pub key: Digest,
    /// What the policy allows.
    pub offer: GrantOffer,
    /// The call's money.
    pub sums: Vec<MoneySum>,
}

/// All that one money field carries in one unit.
#[derive(Clone, Debug, PartialEq)]
pub struct MoneySum {
    /// In the module's own words.
    pub field: String,
    /// Such as `EUR`.
    pub unit: String,
    /// `None` is above any amount, since to many tools no amount means all of it.
    pub amount: Option<Decimal>,
}

/// A grant that has been given.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// That of the intent with which it was given.
    pub id: IntentId,
    /// The approved call.
    pub scope: GrantScope,
    /// On whose behalf.
    pub user: String,
    /// For which agent.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// Where its calls run, if they say.
    pub target: Option<String>,
    /// The task that it ends with.
    pub task: Option<TaskId>,
    /// The approved call's heading.
    pub summary: String,
    /// Its givers.
    pub approvals: Vec<Approval>,
    /// The narrowest that any of them gave.
    pub terms: GrantTerms,
    /// When it was given.
    pub began_at: Time,
    /// The audit record with which it was.
    pub began_with: u64,
    /// How many later calls have been spent under it.
    pub used: u32,
}

impl GrantTerms {
    /// For so long, and so many later calls.
    pub fn new(seconds: u32, calls: u32) -> Self {
        Self { seconds, calls }
    }

    /// What both allow.
    #[must_use]
    pub fn narrowest(self, other: Self) -> Self {
        Self::new(self.seconds.min(other.seconds), self.calls.min(other.calls))
    }
}

impl GrantRequest {
    /// At most so long, and so many later calls.
    pub fn new(seconds: Option<u32>, calls: Option<u32>) -> Self {
        Self { seconds, calls }
    }
}

impl GrantOffer {
    /// An offer of at most these terms.
    pub fn new(same: Vec<String>, most: GrantTerms) -> Self {
        Self { same, most, lasting: false }
    }

    /// The terms that `request` comes to, or why it cannot be given.
    pub fn accept(&self, request: GrantRequest) -> Result<GrantTerms, String> {
        let GrantTerms { seconds, calls } = self.most;
        let terms =
            GrantTerms::new(request.seconds.unwrap_or(seconds), request.calls.unwrap_or(calls));
        if terms.seconds == 0 || terms.calls == 0 {
            return Err("a grant is for at least one second and one call".into());
        }
        if terms.narrowest(self.most) != terms {
            return Err(format!(
                "the policy offers a grant of at most {seconds} seconds and {calls} calls"
            ));
        }
        Ok(terms)
    }

    /// Whether `field`, such as `to[0]`, is in an argument that must keep its value.
    pub fn keeps(&self, field: &str) -> bool {
        let mut rests = self.same.iter().filter_map(|name| field.strip_prefix(name.as_str()));
        rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }
}

impl Grant {
    /// When its time is up.
    pub fn deadline(&self) -> Time {
        self.began_at.plus_seconds(self.terms.seconds)
    }

    /// Whether it has a call left, and `call` is like the approved one and carries no more money.
    pub(crate) fn reaches(&self, call: &GrantScope) -> bool {
        let is_within = |sum: &MoneySum| {
            let mut approved =
                self.scope.sums.iter().filter(|own| own.field == sum.field && own.unit == sum.unit);
            approved.any(|own| {
                own.amount.is_none_or(|most| sum.amount.is_some_and(|amount| amount <= most))
            })
        };
        self.used < self.terms.calls
            && self.scope.key == call.key
            && call.sums.iter().all(is_within)
    }
}
