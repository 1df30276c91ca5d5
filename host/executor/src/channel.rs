//! Asks the gate, off the threads that serve sockets and within a server's memory.

use std::sync::Arc;

use oncegate::{Decision, Error, IntentId, Outcome, Result};
use oncegate_api::wire::{CallRequest, Settlement};
use oncegate_api::{Connection, Operation, Settle};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::memory::Memory;
use crate::refusals::undecided;

#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) gate: Connection,
    pub(crate) memory: Arc<dyn Memory>,
    /// What goes on even if its request is cancelled, and must finish before the process ends.
    pub(crate) tasks: TaskTracker,
}

/// Runs work that waits for disks or databases on a thread of its own.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.unwrap_or_else(|_| Err(Error::Unavailable("the operation was interrupted".into())))
}

impl Channel {
    pub(crate) async fn ask<O: Operation>(&self, id: &str, input: O::Input) -> Result<O::Output> {
        let gate = self.gate.clone();
        let id = id.to_owned();
        blocking(move || gate.send::<O>(&id, input)).await
    }

    /// A failure to ask is a refusal.
    pub(crate) async fn decide<O>(&self, call: &CallRequest) -> Decision
    where
        O: Operation<Input = CallRequest, Output = Decision>,
    {
        let reservation = match self.memory.reserve(call.arguments.0.as_bytes()).await {
            Ok(reservation) => reservation,
            Err(problem) => return undecided(problem.into()),
        };
        let gate = self.gate.clone();
        let call = call.clone();
        let decide = move || {
            let _held = reservation;
            gate.send::<O>("", call)
        };
        blocking(decide).await.unwrap_or_else(undecided)
    }

    /// A failure is only logged, since the call has run.
    pub(crate) async fn settle(&self, id: IntentId, outcome: Outcome, result: Option<String>) {
        let own = self.clone();
        let settle = async move {
            let text = result.as_deref().unwrap_or_default();
            let reservation = own.memory.reserve(text.as_bytes()).await;
            let result = result.filter(|_| reservation.is_ok());
            let settle = move || {
                let _held = reservation;
                own.gate.settle(&id.to_string(), outcome, result.as_deref())
            };
            match blocking(settle).await.map(|intent| intent.warning) {
                Ok(Some(warning)) => {
                    tracing::warn!(event = "not_vouched", intent_id = %id, warning)
                }
                Ok(None) => {}
                Err(error) => tracing::warn!(event = "settle_failed", intent_id = %id, %error),
            }
        };
        _ = self.tasks.spawn(settle).await;
    }

    /// `None` once the runtime has ended. The call then stays charged.
    pub(crate) fn start_settling_unsent(&self, id: IntentId) -> Option<JoinHandle<()>> {
        let own = self.clone();
        let settle = async move {
            let settlement = Settlement { outcome: Outcome::Failed, result: None, unsent: true };
            if let Err(error) = own.ask::<Settle>(&id.to_string(), settlement).await {
                tracing::warn!(event = "settle_failed", intent_id = %id, %error);
            }
        };
        Some(self.tasks.spawn_on(settle, &tokio::runtime::Handle::try_current().ok()?))
    }
}
