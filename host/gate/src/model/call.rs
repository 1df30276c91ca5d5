//! The calls that applications hand to the gate.

use std::collections::BTreeMap;

use oncegate_core::{Caller, Decision, Digest, Intent};

/// A tool call to check, propose, issue or authorize.
#[derive(Clone)]
#[non_exhaustive]
pub struct Call {
    /// Who it is for.
    pub caller: Caller,
    /// The tool's name.
    pub tool: String,
    /// JSON text as the model wrote it: an object, or a string that holds one. Empty text and
    /// `null` mean `{}`.
    pub arguments: String,
    /// See [`Call::target`].
    pub target: Option<String>,
    /// See [`Call::task`].
    pub task: Option<String>,
    /// A shorter life for the token, in seconds.
    pub ttl: Option<u64>,
    /// For `authorize`: see [`Call::attempt`].
    pub attempt: Option<String>,
    /// See [`Call::call_id`].
    pub call_id: Option<String>,
    /// See [`Call::context`].
    pub context: BTreeMap<String, String>,
    /// Why its executor has refused it already. The gate then only records that.
    #[doc(hidden)]
    pub refusal: Option<Decision>,
    /// Instead of `call_id`, which an intent does not keep.
    pub(crate) id_key: Option<Digest>,
}

impl Call {
    /// `caller` wants to call `tool` with `arguments`.
    pub fn new(caller: &Caller, tool: impl Into<String>, arguments: impl Into<String>) -> Self {
        let (caller, tool, arguments) = (caller.clone(), tool.into(), arguments.into());
        Self {
            caller,
            tool,
            arguments,
            target: None,
            task: None,
            ttl: None,
            attempt: None,
            call_id: None,
            context: BTreeMap::new(),
            refusal: None,
            id_key: None,
        }
    }

    /// The call of `intent`, with these arguments.
    pub(crate) fn like(intent: &Intent, arguments: &str) -> Self {
        let (target, task) = (intent.target.clone(), intent.task_id().map(|id| id.to_string()));
        let (id_key, context) =
            (intent.call_id.map(|id| id.id_key), intent.request.context.clone());
        Self { target, task, id_key, context, ..Self::new(&intent.caller, &intent.tool, arguments) }
    }

    /// Names where the call will run, such as one of two servers that have this tool. The approver
    /// sees it, and the approval is good nowhere else.
    #[must_use]
    pub fn target(self, name: impl Into<String>) -> Self {
        Self { target: Some(name.into()), ..self }
    }

    /// Names the conversation that the call belongs to: a task's id, or
    /// [`STANDING_TASK`](crate::STANDING_TASK). What the caller leaves empty is the task's.
    #[must_use]
    pub fn task(self, id: impl ToString) -> Self {
        Self { task: Some(id.to_string()), ..self }
    }

    /// Gives the id that a framework has for this tool call. The same call under the same id is then
    /// one intent: a repeat is told how that stands, and never runs or asks again.
    #[must_use]
    pub fn call_id(self, id: impl Into<String>) -> Self {
        Self { call_id: Some(id.into()), ..self }
    }

    /// Adds a text for people, such as why the agent wants this. It is shown as unverified and
    /// recorded, and no policy sees it.
    #[must_use]
    pub fn context(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.context.insert(name.into(), text.into());
        self
    }

    /// Asks for a token that lives this many seconds.
    #[must_use]
    pub fn ttl(self, seconds: u64) -> Self {
        Self { ttl: Some(seconds), ..self }
    }

    /// Names this try. A repeat of one that was allowed charges nothing and answers `REPLAY` with
    /// `same_attempt`, so an executor that lost its answer learns that it won. Until the call is
    /// settled, that repeat yields a [`Permit`](crate::Permit), so repeat only a try that had no answer.
    #[must_use]
    pub fn attempt(self, id: impl Into<String>) -> Self {
        Self { attempt: Some(id.into()), ..self }
    }
}

/// A token, with the call that is about to run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Redemption {
    /// The agent that showed the token, as the executor has authenticated it.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// As in [`Call::arguments`].
    pub arguments: String,
    /// From `propose`, `issue` or `collect`.
    pub token: String,
    /// Where the call is about to run. It must be the token's target, if that has one.
    pub target: Option<String>,
    /// See [`Call::attempt`].
    pub attempt: Option<String>,
}

impl Redemption {
    /// `agent` wants to call `tool` with `arguments`, and shows `token`.
    pub fn new(
        agent: impl Into<String>,
        tool: impl Into<String>,
        arguments: impl Into<String>,
        token: impl Into<String>,
    ) -> Self {
        let (agent, tool, arguments) = (agent.into(), tool.into(), arguments.into());
        Self { agent, tool, arguments, token: token.into(), target: None, attempt: None }
    }

    /// See [`Call::target`].
    #[must_use]
    pub fn target(self, name: impl Into<String>) -> Self {
        Self { target: Some(name.into()), ..self }
    }

    /// See [`Call::attempt`].
    #[must_use]
    pub fn attempt(self, id: impl Into<String>) -> Self {
        Self { attempt: Some(id.into()), ..self }
    }
}

/// An operation that decides a call, with that call.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum DecisionRequest<C, R> {
    Check(C),
    Propose(C),
    Issue(C),
    Authorize(C),
    Redeem(R),
}

impl<C, R> DecisionRequest<C, R> {
    pub fn as_ref(&self) -> DecisionRequest<&C, &R> {
        match self {
            Self::Check(call) => DecisionRequest::Check(call),
            Self::Propose(call) => DecisionRequest::Propose(call),
            Self::Issue(call) => DecisionRequest::Issue(call),
            Self::Authorize(call) => DecisionRequest::Authorize(call),
            Self::Redeem(redemption) => DecisionRequest::Redeem(redemption),
        }
    }
}
