//! What applications hand in for tasks.

use oncegate_core::Caller;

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
