//! One client's side of the proxy: its upstream, and the requests that are under way.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::HeaderMap;
use oncegate::settings::{self, McpFeature};
use oncegate::view::PolicyDetails;
use oncegate::{Caller, Digest, Error, IntentId};
use oncegate_api::wire::Nothing;
use oncegate_api::{self as api, Connection};
use oncegate_executor::{Executor, Memory};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::task::{AbortHandle, JoinHandle};
use tokio_util::task::TaskTracker;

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
    pub(crate) executor: Executor,
    pub(crate) settings: settings::Upstream,
    account: Arc<Account>,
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

impl Exchange {
    /// The session's executor, within this request's memory.
    pub(crate) fn executor(&self) -> Executor {
        self.session.executor.with_memory(self.origin.memory.clone())
    }
}

impl Session {
    pub(crate) fn new(gate: Connection, account: Account, target: String) -> Arc<Self> {
        let executor = match account.settings.url {
            Some(_) => Executor::new(gate),
            // A program shares the proxy's disk, and may work in any folder that it is given.
            None => {
                let cwd = account.settings.cwd.clone().unwrap_or(".".into());
                let given = account.settings.command.iter().map(|word| cwd.join(word));
                let folders = given.filter(|path| path.is_dir()).chain([cwd.clone()]);
                Executor::new(gate).following_links(folders.collect())
            }
        };
        let session = Arc::new(Self {
            executor,
            settings: account.settings.clone(),
            account: account.into(),
            target,
            hello: OnceLock::new(),
            upstream: Default::default(),
            tools: Mutex::default(),
            policy: Mutex::default(),
            notices: broadcast::Sender::new(64),
            running: Mutex::default(),
            questions: Mutex::default(),
            paused: Mutex::default(),
            watched: Mutex::default(),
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
    ) -> Option<JoinHandle<()>> {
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
        let has_room = self.tasks().len() < REQUESTS_MAX;
        running.retain(|_, task| !task.is_finished());
        let task = self.tasks().spawn(async move {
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
        Some(task)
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

    /// What must finish before the process ends.
    pub(crate) fn tasks(&self) -> &TaskTracker {
        self.executor.tasks()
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
            None => self.executor.active_version().await.map_err(unavailable)?,
        };
        if let Some(known) = self.known_policy().filter(|known| known.policy_version == version) {
            return Ok(known);
        }
        let policy = Arc::new(
            self.executor
                .ask::<api::GetPolicy>(&version.to_string(), Nothing {})
                .await
                .map_err(unavailable)?,
        );
        // Two requests may have looked the same policy up at once.
        let earlier = self.policy.lock().replace(policy.clone());
        if earlier.is_some_and(|earlier| earlier.policy_version != version) {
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
