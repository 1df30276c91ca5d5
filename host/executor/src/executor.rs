//! The one answer to "may I run it now?".

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::IntentState;
use oncegate::{Code, Decision, Digest, Gate, IntentId, Outcome, Result, Verdict};
use oncegate_api::wire::{Arguments, CallRequest, Nothing, OwnRefusal};
use oncegate_api::{Authorize, Check, Connection, GetIntent, GetStatus, Operation, Withdraw};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::channel::Channel;
use crate::links;
use crate::memory::{Memory, Unlimited};
use crate::permit::Permit;
use crate::waiting::wait_while;

const UNDECIDED_MAX: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A call that may run, or the decision that says why it may not.
type Cleared = Result<Permit, Box<Decision>>;

/// Clears calls with one gate. Its clones share what it remembers and what it has to finish.
#[derive(Clone)]
pub struct Executor {
    channel: Channel,
    /// For each call whose decision was lost on the way, the attempt that may have won.
    undecided: Arc<Mutex<HashMap<Digest, String>>>,
    /// If the tools share this disk, the folders in which their relative paths may start.
    tools_folders: Option<Arc<[PathBuf]>>,
}

impl Executor {
    /// `gate` must hold the role of an executor.
    pub fn new(gate: Connection) -> Self {
        let channel = Channel { gate, memory: Arc::new(Unlimited), tasks: TaskTracker::new() };
        Self { channel, undecided: Arc::default(), tools_folders: None }
    }

    /// The same executor, deciding only once `memory` has room.
    #[must_use]
    pub fn with_memory(&self, memory: Arc<dyn Memory>) -> Self {
        Self { channel: Channel { memory, ..self.channel.clone() }, ..self.clone() }
    }

    /// For tools that work in `folders` on this disk. The policy must then also allow, with no person,
    /// where the symbolic links in a call's absolute paths lead, and no relative one may lead to a
    /// file that it closes.
    #[must_use]
    pub fn following_links(self, folders: Vec<PathBuf>) -> Self {
        Self { tools_folders: Some(folders.into()), ..self }
    }

    /// Authorizes `call`. If the caller names an `attempt`, a repeat of it gets no permit.
    pub async fn clear(&self, call: &CallRequest) -> Cleared {
        let Some(folders) = &self.tools_folders else { return self.authorize(call).await };
        // So that nobody is asked about a call that its links rule out.
        let foreseen = self.check(call).await;
        let mut passed = None;
        if let Some(arguments) = &foreseen.arguments {
            match links::check(&self.channel, call, folders, arguments.as_str(), None).await {
                Ok(followed) => passed = followed,
                Err(refusal) => return Err(self.refuse(call, *refusal).await.into()),
            }
        }
        let permit = self.authorize(call).await?;
        // INVARIANT: the links are those of what was allowed, whatever was foreseen.
        if let Err(refusal) =
            links::check(&self.channel, call, folders, permit.arguments(), passed).await
        {
            permit.give_up().await;
            return Err(self.refuse(call, *refusal).await.into());
        }
        Ok(permit)
    }

    /// Like [`Executor::clear`], but waits up to `most` for a person. `on_pending` hears of each
    /// request, and may give it a link.
    pub async fn clear_within(
        &self,
        call: &CallRequest,
        most: Duration,
        mut on_pending: impl FnMut(&mut Decision),
    ) -> Cleared {
        let start = Instant::now();
        loop {
            let mut request = match self.clear(call).await {
                Err(request) if request.verdict == Verdict::Pending => request,
                cleared => return cleared,
            };
            on_pending(&mut request);
            let left = most.saturating_sub(start.elapsed());
            if left.is_zero() || !self.await_answer(call, left).await {
                return Err(request);
            }
            if let Some(refusal) = self.refusal_if_revoked(&request).await {
                return Err(refusal.into());
            }
        }
    }

    /// Waits while `call` has a request that nobody has answered, and says whether that has ended.
    pub async fn await_answer(&self, call: &CallRequest, most: Duration) -> bool {
        // A wait goes on while the gate restarts.
        let is_waiting = |decision: &Decision| {
            let is_filed = decision.verdict == Verdict::Pending && decision.intent_id.is_some();
            is_filed || decision.code == Code::Unavailable
        };
        !is_waiting(&wait_while(most, || self.check(call), is_waiting).await)
    }

    /// For after a wait: asking again about a revoked request would file a new one.
    pub async fn refusal_if_revoked(&self, request: &Decision) -> Option<Decision> {
        let id = request.intent_id?.to_string();
        let intent = self.ask::<GetIntent>(&id, Nothing {}).await.ok()?;
        let refusal = Decision::new(Code::Revoked, "its request was revoked while it waited");
        (intent.state == IntentState::Revoked).then_some(refusal)
    }

    /// Takes back the open request of `call`, and says whether it had one.
    pub async fn withdraw(&self, call: &CallRequest) -> bool {
        match self.check(call).await.intent_id {
            Some(id) => self.ask::<Withdraw>(&id.to_string(), Nothing {}).await.is_ok(),
            None => false,
        }
    }

    /// Records that the way in itself refuses `call`, and hands that refusal back.
    pub async fn refuse(&self, call: &CallRequest, mut refusal: Decision) -> Decision {
        if refusal.code != Code::Unavailable {
            let own = OwnRefusal { code: refusal.code.clone(), message: refusal.message.clone() };
            // They may be too large or malformed, and the log would not keep them.
            let arguments = Arguments::default();
            let refused = CallRequest { refusal: Some(own), arguments, ..call.clone() };
            refusal.intent_id = self.channel.decide::<Authorize>(&refused).await.intent_id;
        }
        refusal
    }

    /// What the gate would say of `call`. It writes nothing, and permits nothing.
    pub async fn check(&self, call: &CallRequest) -> Decision {
        self.channel.decide::<Check>(call).await
    }

    /// Settles a call whose [`Running`](crate::Running) was in another request or process.
    pub async fn settle(&self, id: IntentId, outcome: Outcome, result: Option<String>) {
        self.channel.settle(id, outcome, result).await;
    }

    /// The version of the policy that is active.
    pub async fn active_version(&self) -> Result<Digest> {
        match self.channel.gate.gate() {
            Some(gate) => gate.active_version_async().await,
            None => Ok(self.ask::<GetStatus>("", Nothing {}).await?.policy_version),
        }
    }

    /// Carries out any other operation.
    pub async fn ask<O: Operation>(&self, id: &str, input: O::Input) -> Result<O::Output> {
        self.channel.ask::<O>(id, input).await
    }

    /// The work that outlives a cancelled request. A way in may add its own.
    pub fn tasks(&self) -> &TaskTracker {
        &self.channel.tasks
    }

    /// Waits for that work, before the process ends.
    pub async fn finish(&self) {
        self.tasks().close();
        self.tasks().wait().await;
    }

    /// Has the gate decide even if the request is cancelled meanwhile, so that an allow is given back.
    async fn authorize(&self, call: &CallRequest) -> Cleared {
        let own = self.clone();
        let call = call.clone();
        let decided = self.tasks().spawn(async move {
            // An attempt takes two more rows in the ledger, and only helps where an answer can be lost.
            let is_own_attempt = call.attempt.is_none()
                && own.channel.gate.gate().is_none_or(Gate::may_lose_answers);
            let decision = match is_own_attempt {
                true => Box::pin(own.authorize_as_own_attempt(call)).await,
                false => own.channel.decide_here::<Authorize>(call).await,
            };
            // INVARIANT: nobody else knows an attempt that was made here, so its call has not run.
            let won_unheard = is_own_attempt && decision.same_attempt && decision.outcome.is_none();
            let may_run = decision.code == Code::Ok || won_unheard;
            match decision.intent_id.filter(|_| may_run && decision.arguments.is_some()) {
                Some(id) => Ok(Permit::new(own.channel, decision, id)),
                None => Err(Box::new(decision)),
            }
        });
        let interrupted = || Decision::new(Code::Unavailable, "the decision was interrupted");
        decided.await.unwrap_or_else(|_| Err(interrupted().into()))
    }

    /// An answer that is lost may have been an allow, so the call keeps its attempt until it gets one.
    async fn authorize_as_own_attempt(&self, mut call: CallRequest) -> Decision {
        let key = key_of(&call);
        let earlier = self.undecided.lock().remove(&key);
        let attempt = earlier.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        call.attempt = Some(attempt.clone());
        let mut decision = self.channel.decide::<Authorize>(&call).await;
        if decision.code == Code::Unavailable {
            tokio::time::sleep(RETRY_PAUSE).await;
            decision = self.channel.decide::<Authorize>(&call).await;
        }
        let mut undecided = self.undecided.lock();
        if decision.code == Code::Unavailable && undecided.len() < UNDECIDED_MAX {
            undecided.insert(key, attempt);
        }
        decision
    }
}

fn key_of(call: &CallRequest) -> Digest {
    let names = [&call.user, &call.agent, &call.target, &call.task];
    let names = names.map(|name| name.as_deref().unwrap_or_default().as_bytes());
    Digest::of_parts(&[&names[..], &[call.tool.as_bytes(), call.arguments.0.as_bytes()]].concat())
}
