//! Whose calls a confined program makes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use oncegate::{Caller, Decision, Gate, TaskId};
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_executor::Executor;

use super::place::Place;
use crate::Apis;

/// Is told what waits for a person, and may add the link to the decision.
pub type OnPending = Arc<dyn Fn(&str, &mut Decision) + Send + Sync>;

/// What holds for each call of one run. The program states none of it.
#[derive(Clone)]
pub struct Terms {
    /// The gate that decides.
    pub gate: Gate,
    /// An executor on that gate.
    pub executor: Executor,
    /// The APIs that the gate stands in for.
    pub apis: Arc<Apis>,
    /// The user and the agent.
    pub caller: Caller,
    /// The project's standing task.
    pub task: TaskId,
    /// Names the project, so that an approval or a grant holds nowhere else.
    pub target: String,
    /// How long a call waits for a person.
    pub wait: Duration,
    /// The places that the user has agreed to beforehand, wherever their names lead.
    pub known: HashSet<Place>,
    /// The ports on which the gate is served now.
    pub own_ports: Arc<dyn Fn() -> Vec<u16> + Send + Sync>,
    /// Sees to it that the approval pages are served, and gives their origin.
    pub pages: Arc<dyn Fn() -> Option<String> + Send + Sync>,
    /// See [`OnPending`].
    pub on_pending: OnPending,
    /// Is told what was refused, and why.
    pub on_refusal: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Terms {
    /// A call of this run.
    pub fn call(&self, tool: &str, arguments: Arguments) -> CallRequest {
        let call = CallRequest::by(&self.caller, Some(self.task.to_string()), &self.target);
        CallRequest { tool: tool.into(), arguments, ..call }
    }

    pub(super) fn apis_at(&self, place: &Place) -> impl Iterator<Item = (&str, &url::Url)> {
        self.apis.urls().filter(move |(_, url)| Place::of_url(url.as_str()).as_ref() == Some(place))
    }

    pub(super) fn is_api(&self, place: &Place) -> bool {
        self.apis_at(place).next().is_some()
    }
}
