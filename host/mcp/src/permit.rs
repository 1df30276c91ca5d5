//! An allowed call that has not been sent. However the proxy comes to drop it, nothing is charged
//! and its approval is kept.

use std::sync::Arc;
use std::time::Duration;

use oncegate::{Code, Decision, Digest, IntentId, Outcome};
use oncegate_api::wire::{CallRequest, Settlement};
use oncegate_api::{Authorize, Settle};

use crate::memory::Memory;
use crate::refusals::undecided;
use crate::session::Session;

const UNDECIDED_MAX: usize = 1024;

pub(crate) struct Permit {
    session: Arc<Session>,
    /// INVARIANT: `None` whenever the call may be on its way.
    unsent: Option<IntentId>,
}

impl Permit {
    /// Has the gate decide `call`, even if the request is cancelled meanwhile.
    pub(crate) async fn ask_for(
        session: &Arc<Session>,
        call: &CallRequest,
        memory: &Arc<dyn Memory>,
    ) -> (Decision, Option<Self>) {
        let (own, call, memory) = (session.clone(), call.clone(), memory.clone());
        let decided = session.tasks.spawn(async move {
            let decision = authorize(&own, call, &*memory).await;
            let has_won =
                decision.code == Code::Ok || decision.same_attempt && decision.outcome.is_none();
            let permit = has_won.then(|| Self { session: own, unsent: decision.intent_id });
            (decision, permit)
        });
        decided.await.unwrap_or_else(|_| {
            (Decision::new(Code::Unavailable, "the decision was interrupted"), None)
        })
    }

    pub(crate) fn begin_sending(&mut self) -> Option<IntentId> {
        self.unsent.take()
    }

    /// Only once it is sure that the call has not run.
    pub(crate) fn take_back(&mut self, id: Option<IntentId>) {
        self.unsent = id;
    }

    /// Dropping it does the same, but does not wait.
    pub(crate) async fn give_up(mut self) {
        if let Some(settling) = self.settle() {
            _ = settling.await;
        }
    }

    fn settle(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let (session, id) = (self.session.clone(), self.unsent.take()?.to_string());
        let settle = async move {
            let settlement = Settlement { outcome: Outcome::Failed, result: None, unsent: true };
            if let Err(error) = session.ask_gate::<Settle>(&id, settlement).await {
                tracing::warn!(event = "settle_failed", intent_id = id, %error);
            }
        };
        Some(self.session.tasks.spawn_on(settle, &tokio::runtime::Handle::try_current().ok()?))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.settle();
    }
}

/// An answer that is lost may have been an allow, so the call keeps its attempt until it gets one.
async fn authorize(session: &Session, mut call: CallRequest, memory: &dyn Memory) -> Decision {
    let key = Digest::of_parts(&[call.tool.as_bytes(), call.arguments.0.as_bytes()]);
    let earlier = session.undecided.lock().remove(&key);
    let attempt = earlier.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
    call.attempt = Some(attempt.clone());
    let mut decision = session.decide::<Authorize>(&call, memory).await.unwrap_or_else(undecided);
    if decision.code == Code::Unavailable {
        tokio::time::sleep(Duration::from_millis(200)).await;
        decision = session.decide::<Authorize>(&call, memory).await.unwrap_or_else(undecided);
    }
    let mut waiting = session.undecided.lock();
    if decision.code == Code::Unavailable && waiting.len() < UNDECIDED_MAX {
        waiting.insert(key, attempt);
    }
    decision
}
