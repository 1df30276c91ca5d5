//! One client's side of the proxy: its upstream, and the requests that are under way.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::HeaderMap;
use oncegate::settings::{self, McpFeature};
use oncegate::view::{Intent, PolicyDetails};
use oncegate::{Caller, Decision, Digest, Error, IntentId, Outcome};
use oncegate_api::Connection;
use oncegate_api::wire::{CallRequest, Nothing};
use oncegate_api::{self as api, Operation};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio_util::task::TaskTracker;

use crate::memory::Memory;
use crate::message::*;
use crate::oauth::Account;
use crate::paused::Paused;
use crate::upstream::{Hello, Upstream};

const POLICY_POLL: Duration = Duration::from_millis(300);
const REQUESTS_MAX: usize = 256;
/// Of what a client says about itself, which its session and each of its requests keep.
const HELLO_BYTES_MAX: usize = 64 << 10;
pub(crate) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

pub(crate) struct Session {
    gate: Connection,
    pub(crate) settings: settings::Upstream,
    account: Arc<Account>,
    /// For each call whose decision was lost on the way, the attempt that may have won.
    pub(crate) undecided: Mutex<HashMap<Digest, String>>,
    /// The name under which each of its calls is approved.
    pub(crate) target: String,
    /// From `initialize`, if the client sent one.
    pub(crate) hello: OnceLock<Hello>,
    upstream: tokio::sync::Mutex<Option<Arc<Upstream>>>,
    /// The upstream's tools, as the client was last shown them.
    pub(crate) tools: Mutex<Option<Arc<Vec<Object>>>>,
    policy: Mutex<Option<Arc<PolicyDetails>>>,
    /// What the client should hear outside any request.
    pub(crate) notices: broadcast::Sender<Object>,
    running: Mutex<HashMap<String, AbortHandle>>,
    /// Requests to the client, by id.
    questions: Mutex<HashMap<String, oneshot::Sender<Reply>>>,
    pub(crate) paused: Mutex<HashMap<Digest, Paused>>,
    /// The requests for approval whose end the client will be told of.
    pub(crate) watched: Mutex<HashSet<IntentId>>,
    /// What must finish before the process ends.
    pub(crate) tasks: TaskTracker,
}

/// Who sent a message, and where its answer goes.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) caller: Caller,
    /// The id of the task that its calls belong to. Without one, they are in its standing task.
    pub(crate) task: Option<String>,
    pub(crate) out: mpsc::Sender<Object>,
    /// For HTTP.
    pub(crate) headers: Option<HeaderMap>,
    /// For HTTP, whether the credential still holds. It blocks.
    pub(crate) still_holds: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// Whatever keeps a copy of the message keeps this too.
    pub(crate) memory: Arc<dyn Memory>,
}

/// One request of the client's.
pub(crate) struct Exchange {
    pub(crate) session: Arc<Session>,
    pub(crate) origin: Origin,
    pub(crate) id: Box<RawValue>,
    pub(crate) params: Object,
    pub(crate) hello: Hello,
}

impl Session {
    pub(crate) fn new(gate: Connection, account: Account, target: String) -> Arc<Self> {
        let (hello, upstream, tools, policy, running, questions, paused, watched, tasks) =
            Default::default();
        let notices = broadcast::Sender::new(64);
        let session = Arc::new(Self {
            gate,
            settings: account.settings.clone(),
            account: account.into(),
            undecided: Mutex::default(),
            target,
            hello,
            upstream,
            tools,
            policy,
            notices,
            running,
            questions,
            paused,
            watched,
            tasks,
        });
        tokio::spawn(watch_policy(Arc::downgrade(&session)));
        session
    }

    pub(crate) fn is_legacy(&self) -> bool {
        self.hello.get().is_some()
    }

    /// Takes a message that [`read`] has checked. A request runs as a task of its own.
    pub(crate) fn receive(
        self: &Arc<Self>,
        message: &Object,
        origin: Origin,
    ) -> Option<AbortHandle> {
        let (method, params) = (message.text("method"), message.part("params"));
        let Some(id) = message.raw("id").map(RawValue::to_owned) else {
            match &*method {
                "notifications/cancelled" => {
                    self.running.lock().remove(params.raw("requestId")?.get())?.abort()
                }
                "notifications/roots/list_changed" if self.passes(McpFeature::Roots) => {
                    self.upstream.try_lock().ok()?.as_ref()?.tell(&request(
                        (),
                        &method,
                        &object! {},
                    ));
                }
                _ => {}
            }
            return None;
        };
        if !message.has("method") {
            if let Some(asker) = self.questions.lock().remove(&message.text("id")) {
                _ = asker.send(message.reply());
            }
            return None;
        }
        let (session, key, mut running) = (self.clone(), id.get().to_owned(), self.running.lock());
        let has_room = self.tasks.len() < REQUESTS_MAX;
        running.retain(|_, task| !task.is_finished());
        let task = self.tasks.spawn(async move {
            let out = origin.out.clone();
            let reply = match session.hello_of(&method, &params) {
                _ if !has_room => Err(error(
                    INTERNAL_ERROR,
                    format!("more than {REQUESTS_MAX} requests are under way; try again shortly"),
                )),
                Ok(hello) => {
                    Exchange { session, origin, id: id.clone(), params, hello }
                        .answer(&method)
                        .await
                }
                Err(refusal) => Err(refusal),
            };
            _ = out.send(response(Some(&id), &reply)).await;
        });
        running.insert(key, task.abort_handle());
        Some(task.abort_handle())
    }

    /// Stops all requests, and with them the upstream.
    pub(crate) fn close(&self) {
        self.running.lock().drain().for_each(|(_, task)| task.abort());
        self.paused.lock().clear();
        if let Ok(mut upstream) = self.upstream.try_lock() {
            *upstream = None;
        }
    }

    pub(crate) fn passes(&self, feature: McpFeature) -> bool {
        self.settings.pass.contains(&feature)
    }

    /// Asks the gate, off the threads that serve sockets.
    pub(crate) async fn ask_gate<O: Operation>(
        &self,
        id: &str,
        input: O::Input,
    ) -> oncegate::Result<O::Output> {
        let (gate, id) = (self.gate.clone(), id.to_owned());
        crate::blocking(move || gate.send::<O>(&id, input)).await
    }

    /// Settles even if the request is cancelled meanwhile. A failure is only logged, since the call has
    /// run.
    pub(crate) async fn settle(
        &self,
        id: String,
        outcome: Outcome,
        result: Option<String>,
        memory: Arc<dyn Memory>,
    ) {
        let gate = self.gate.clone();
        let settle = async move {
            let reservation =
                memory.reserve(result.as_deref().unwrap_or_default().as_bytes()).await;
            let (own_id, result) = (id.clone(), result.filter(|_| reservation.is_ok()));
            match crate::blocking(move || {
                (gate.settle(&own_id, outcome, result.as_deref()), reservation).0
            })
            .await
            {
                Ok(Intent { warning: Some(warning), .. }) => {
                    tracing::warn!(event = "not_vouched", intent_id = id, warning)
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(event = "settle_failed", intent_id = id, %error),
            }
        };
        _ = self.tasks.spawn(settle).await;
    }

    /// Has the gate decide a call, once there is memory for that.
    pub(crate) async fn decide<O: Operation<Input = CallRequest, Output = Decision>>(
        &self,
        call: &CallRequest,
        memory: &dyn Memory,
    ) -> oncegate::Result<Decision> {
        let reservation = memory.reserve(call.arguments.0.as_bytes()).await?;
        let (gate, call) = (self.gate.clone(), call.clone());
        crate::blocking(move || (gate.send::<O>("", call), reservation).0).await
    }

    /// The policy that was last looked up.
    pub(crate) fn known_policy(&self) -> Option<Arc<PolicyDetails>> {
        self.policy.lock().clone()
    }

    /// The policy with this version, or else the active one.
    pub(crate) async fn policy(
        &self,
        version: Option<Digest>,
    ) -> Result<Arc<PolicyDetails>, Object> {
        let unavailable = |cause| match cause {
            Error::Forbidden(why) => {
                error(INTERNAL_ERROR, format!("the gate refuses the proxy: {why}"))
            }
            cause => error(INTERNAL_ERROR, format!("the gate is unavailable: {cause}")),
        };
        let version = match version {
            Some(version) => version,
            None => {
                self.ask_gate::<api::GetStatus>("", Nothing {})
                    .await
                    .map_err(unavailable)?
                    .policy_version
            }
        };
        if let Some(known) =
            self.policy.lock().clone().filter(|known| known.policy_version == version)
        {
            return Ok(known);
        }
        let policy = Arc::new(
            self.ask_gate::<api::GetPolicy>(&version.to_string(), Nothing {})
                .await
                .map_err(unavailable)?,
        );
        if self.policy.lock().replace(policy.clone()).is_some() {
            _ = self.notices.send(request((), TOOLS_CHANGED, &object! {}));
        }
        Ok(policy)
    }

    /// Starts the upstream, or starts it again if it has ended.
    pub(crate) async fn upstream(self: &Arc<Self>, hello: &Hello) -> Result<Arc<Upstream>, Object> {
        let mut current = self.upstream.lock().await;
        if let Some(upstream) = current.clone().filter(|upstream| upstream.is_alive()) {
            return Ok(upstream);
        }
        let (others, heard) = mpsc::channel(64);
        let upstream = Upstream::connect(&self.account, hello, others).await?;
        tokio::spawn(hear_upstream(Arc::downgrade(self), Arc::downgrade(&upstream), heard));
        *self.tools.lock() = None;
        Ok(current.insert(upstream).clone())
    }

    /// A request for a client of an older revision, and where its reply will arrive.
    pub(crate) fn question(&self, question: &Object) -> (Object, oneshot::Receiver<Reply>) {
        let (id, (asker, reply)) = (format!("{:032x}", rand::random::<u128>()), oneshot::channel());
        let mut questions = self.questions.lock();
        questions.retain(|_, asker| !asker.is_closed());
        questions.insert(id.clone(), asker);
        (request(id, &question.text("method"), &question.part("params")), reply)
    }

    fn hello_of(&self, method: &str, params: &Object) -> Result<Hello, Object> {
        let meta = params.part("_meta");
        let (version, capabilities, client) = match (method, meta.get::<String>(META_VERSION)) {
            (_, Some(version)) if version != MODERN => {
                let data = object! {"supported" => [MODERN], "requested" => version};
                return Err(error(UNSUPPORTED_VERSION, "the gate does not speak this revision")
                    .with("data", &data));
            }
            (_, Some(version)) if let Some(capabilities) = meta.get(META_CAPABILITIES) => {
                (version, capabilities, meta.get(META_CLIENT))
            }
            ("initialize", None) => {
                let asked = params.text("protocolVersion");
                let version = if LEGACY.contains(&&*asked) { asked } else { LEGACY[0].into() };
                (version, params.part("capabilities"), params.get("clientInfo"))
            }
            (_, None) if let Some(hello) = self.hello.get() => return Ok(hello.clone()),
            ("ping", None) => return Ok(Hello::own()),
            _ => {
                let message = format!(
                    "send `initialize` first, or `{META_VERSION}` and `{META_CAPABILITIES}` in `_meta`"
                );
                return Err(error(INVALID_PARAMS, message));
            }
        };
        let capabilities = Object::only(capabilities, |name| match name {
            "sampling" => self.passes(McpFeature::Sampling),
            "roots" => self.passes(McpFeature::Roots),
            name => name == "elicitation",
        });
        let client = client.unwrap_or_else(|| Hello::own().client);
        let bytes = client.to_line().len() + capabilities.to_line().len();
        if bytes > HELLO_BYTES_MAX || client.0.len() > MEMBERS_MAX {
            let message = format!(
                "the client's information and capabilities are past the limit of \
                 {HELLO_BYTES_MAX} bytes or {MEMBERS_MAX} members"
            );
            return Err(error(INVALID_PARAMS, message));
        }
        Ok(Hello { version, capabilities, client })
    }
}

/// Looking the policy up is what announces a change of it.
async fn watch_policy(session: Weak<Session>) {
    while let Some(session) = session.upgrade() {
        _ = session.policy(None).await;
        drop(session);
        tokio::time::sleep(POLICY_POLL).await;
    }
}

/// Deals with what the upstream sends outside any request that may hear it.
async fn hear_upstream(
    session: Weak<Session>,
    upstream: Weak<Upstream>,
    mut heard: mpsc::Receiver<Object>,
) {
    while let Some(message) = heard.recv().await {
        let (Some(session), Some(upstream)) = (session.upgrade(), upstream.upgrade()) else {
            return;
        };
        let method = message.text("method");
        let passes = match method.split('/').collect::<Vec<_>>()[..] {
            ["notifications", "tools", "list_changed"] => {
                *session.tools.lock() = None;
                true
            }
            ["notifications", "resources", _] => session.passes(McpFeature::Resources),
            ["notifications", "prompts", _] => session.passes(McpFeature::Prompts),
            ["notifications", "message"] => session.passes(McpFeature::Logging),
            ["notifications", "elicitation", "complete"] => true,
            ["roots", "list"] => session.passes(McpFeature::Roots) && session.is_legacy(),
            _ => false,
        };
        let reply = match (message.has("id"), passes) {
            (false, _) => {
                if passes {
                    _ = session.notices.send(message);
                }
                continue;
            }
            (true, true) => {
                let (question, reply) = session.question(&message);
                _ = session.notices.send(question);
                let reply = tokio::time::timeout(Duration::from_secs(30), reply).await;
                reply
                    .ok()
                    .and_then(Result::ok)
                    .unwrap_or_else(|| Err(error(INTERNAL_ERROR, "the client did not answer")))
            }
            _ if method == "ping" => Ok(Object::default()),
            _ => Err(error(
                METHOD_NOT_FOUND,
                "the gate passes a request for input only during a tool that reads",
            )),
        };
        upstream.tell(&response(message.raw("id"), &reply));
    }
}
