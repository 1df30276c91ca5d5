//! What applications hand in and get back for tasks.

use std::collections::BTreeMap;

use oncegate_core::{Caller, TaskId, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A call may name this instead of a task's id. It is then in the one task that its user and agent
/// keep until someone ends it, as calls through an MCP proxy are.
pub const STANDING_TASK: &str = "standing";
/// A call may also name a task by this and the name of a [session](NewTask::session).
pub const SESSION_PREFIX: &str = "session:";
/// A larger result vouches for nothing, and a prompt only up to here.
pub const RESULT_BYTES_MAX: usize = 1 << 20;

/// How a call names its task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskRef<'t> {
    /// By what should be its id.
    Id(&'t str),
    /// As [`STANDING_TASK`].
    Standing,
    /// By the name of its [session](NewTask::session).
    Session(&'t str),
}

impl<'t> TaskRef<'t> {
    /// Reads [`Call::task`](crate::Call::task).
    pub fn parse(text: &'t str) -> Self {
        match text.strip_prefix(SESSION_PREFIX) {
            Some(name) => Self::Session(name),
            None if text == STANDING_TASK => Self::Standing,
            None => Self::Id(text),
        }
    }
}

/// A conversation that is about to begin.
#[derive(Clone)]
#[non_exhaustive]
pub struct NewTask {
    /// Whose it is. No call in it has more permissions, or other values for these attributes.
    pub caller: Caller,
    /// See [`NewTask::prompt`].
    pub prompt: String,
    /// See [`NewTask::title`].
    pub title: Option<String>,
    /// See [`NewTask::ttl`].
    pub ttl: Option<u32>,
    /// See [`NewTask::session`].
    pub session: Option<String>,
}

impl NewTask {
    /// One between the user and the agent of `caller`.
    pub fn new(caller: &Caller) -> Self {
        Self {
            caller: caller.clone(),
            prompt: String::new(),
            title: None,
            ttl: None,
            session: None,
        }
    }

    /// What the user typed, and nothing else. Its words are vouched, and it is not stored.
    #[must_use]
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self { prompt: text.into(), ..self }
    }

    /// A heading that approvers see. It is stored, as personal data.
    #[must_use]
    pub fn title(self, text: impl Into<String>) -> Self {
        Self { title: Some(text.into()), ..self }
    }

    /// Its name, for a caller that keeps no state. It then has no key and lives until it is ended, and
    /// beginning it again only says the prompt.
    #[must_use]
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// How many seconds it lives past its last use.
    #[must_use]
    pub fn ttl(self, seconds: u32) -> Self {
        Self { ttl: Some(seconds), ..self }
    }
}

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
