use std::collections::BTreeMap;

use oncegate_core::{TaskId, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One conversation between a user and an agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Task {
    /// Its id.
    pub task_id: TaskId,
    /// `live`, `ended` or `expired`.
    pub state: String,
    /// When it began.
    pub created_at: Time,
    /// When it runs out unless it is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// Whether it lives until it is ended, as a session does and the one that proxies share.
    pub standing: bool,
    /// On whose behalf.
    pub user: String,
    /// By which agent.
    pub agent: String,
    /// The most that its calls may claim, if there are any.
    pub permissions: Vec<String>,
    /// What each of its calls carries.
    pub attributes: BTreeMap<String, String>,
    /// A heading for approvers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The marks that have been set.
    pub marks: Vec<String>,
    /// The policy's marks or vouching have changed since it began, so every mark counts as set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub every_mark: bool,
    /// How many facts it holds.
    pub facts: u32,
    /// Why the prompt that was just given vouches for less than it might.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// A new task with its key, the one time that this is shown.
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BegunTask {
    /// An agent's credential for this task alone. It is empty for a session.
    pub key: String,
    /// The rest.
    #[serde(flatten)]
    pub task: Task,
}
