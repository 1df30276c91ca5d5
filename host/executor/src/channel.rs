//! Asks the gate within a server's memory, and never holds up a thread that serves sockets.

use std::sync::Arc;

use oncegate::{Decision, Error, IntentId, Outcome, Result};
use oncegate_api::wire::{CallRequest, Settlement};
use oncegate_api::{CallOperation, Connection, Operation, Settle};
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
    finished(tokio::task::spawn_blocking(work)).await
}

async fn finished<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await.unwrap_or_else(|_| Err(Error::Unavailable("the operation was interrupted".into())))
}

impl Channel {
    pub(crate) async fn ask<O: Operation>(&self, id: &str, input: O::Input) -> Result<O::Output> {
        let gate = self.gate.clone();
        let id = id.to_owned();
        blocking(move || gate.send::<O>(&id, input)).await
    }

    /// [`Channel::decide_here`] in a task, which keeps its memory reserved even if the caller goes.
    pub(crate) async fn decide<O>(&self, call: &CallRequest) -> Decision
    where
        O: CallOperation<Input = CallRequest>,
    {
        let own = self.clone();
        let call = call.clone();
        let decide = tokio::spawn(async move { Ok(own.decide_here::<O>(call).await) });
        finished(decide).await.unwrap_or_else(undecided)
    }

    /// A failure to ask is a refusal.
    pub(crate) async fn decide_here<O>(&self, call: CallRequest) -> Decision
    where
        O: CallOperation<Input = CallRequest>,
    {
        let _reservation = match self.memory.reserve(call.arguments.0.as_bytes()).await {
            Ok(reservation) => reservation,
            Err(problem) => return undecided(problem.into()),
        };
        let decided = match self.gate.context() {
            Some(context) => context.decide::<O>(call, None).await,
            None => self.ask::<O>("", call).await,
        };
        decided.unwrap_or_else(undecided)
    }

    /// A failure is only logged, since the call has run.
    pub(crate) async fn settle(&self, id: IntentId, outcome: Outcome, result: Option<String>) {
        let own = self.clone();
        let settle = async move {
            match own.report(id, outcome, result).await {
                Ok(Some(warning)) => {
                    tracing::warn!(event = "not_vouched", intent_id = %id, warning)
                }
                Ok(None) => {}
                Err(error) => tracing::warn!(event = "settle_failed", intent_id = %id, %error),
            }
        };
        _ = self.tasks.spawn(settle).await;
    }

    /// Returns the gate's warning about `result`, if it has one.
    async fn report(
        self,
        id: IntentId,
        outcome: Outcome,
        result: Option<String>,
    ) -> Result<Option<String>> {
        if let (Some(gate), None) = (self.gate.gate(), &result) {
            return gate.settle_async(id, outcome).await.map(|()| None);
        }
        let text = result.as_deref().unwrap_or_default();
        let reservation = self.memory.reserve(text.as_bytes()).await;
        let result = result.filter(|_| reservation.is_ok());
        let settle = move || {
            let _held = reservation;
            self.gate.settle(&id.to_string(), outcome, result.as_deref())
        };
        Ok(blocking(settle).await?.warning)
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
