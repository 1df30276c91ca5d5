//! One connection to the MCP server behind the gate, in whichever revision that speaks.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::headers::{self, Mirrored};
use crate::inbox::{Event, Inbox, Unsent};
use crate::message::*;
use crate::oauth::Account;
use crate::transport::Transport;

const DISCOVERY: Duration = Duration::from_secs(20);
const EVENTS_MAX: usize = 256;
const TOOL_PAGES_MAX: usize = 1000;

/// How a client introduced itself, as far as the upstream may know.
#[derive(Clone)]
pub(crate) struct Hello {
    pub(crate) version: String,
    pub(crate) capabilities: Object,
    pub(crate) client: Object,
}

pub(crate) struct Upstream {
    transport: Transport,
    inbox: Arc<Inbox>,
    timeout: Duration,
    next_id: AtomicU64,
    /// The result of `initialize` or of `server/discover`.
    greeting: OnceLock<Object>,
    listener: OnceLock<AbortOnDropHandle<()>>,
}

/// A request that has been sent. Dropping it before its answer cancels it.
pub(crate) struct Flight {
    pub(crate) upstream: Arc<Upstream>,
    id: u64,
    events: mpsc::Receiver<Event>,
    pub(crate) timeout: Duration,
    _stream: Option<AbortOnDropHandle<()>>,
}

impl Upstream {
    /// Speaks the client's revision if the upstream does, and otherwise the other kind.
    pub(crate) async fn connect(
        account: &Arc<Account>,
        hello: &Hello,
        others: mpsc::Sender<Object>,
    ) -> Result<Arc<Self>, Object> {
        let (mut upstream, is_modern) =
            (Self::open(account, others.clone())?, hello.version == MODERN);
        let greeting = match upstream.greet(hello, is_modern).await {
            Ok(greeting) => greeting,
            Err(refusal) => {
                // Some servers end at a first method that they do not know.
                if !upstream.is_alive() {
                    upstream = Self::open(account, others)?;
                }
                upstream.greet(hello, !is_modern).await.map_err(|later| {
                    match &upstream.transport {
                        Transport::Http(http) if let Some(advice) = http.wants_sign_in.get() => {
                            failure(advice)
                        }
                        _ if is_modern => later,
                        _ => refusal,
                    }
                })?
            }
        };
        _ = upstream.greeting.set(greeting);
        if upstream.is_modern() && !is_modern {
            upstream.subscribe(hello);
        }
        Ok(upstream)
    }

    fn open(account: &Arc<Account>, others: mpsc::Sender<Object>) -> Result<Arc<Self>, Object> {
        let inbox = Arc::new(Inbox { flights: Mutex::default(), others, ended: OnceLock::new() });
        let transport = Transport::open(account, inbox.clone())
            .map_err(|cause| failure(&format!("cannot be used: {cause}")))?;
        let timeout = Duration::from_secs(account.settings.timeout_seconds.into());
        let (next_id, greeting, listener) = Default::default();
        Ok(Arc::new(Self { transport, inbox, timeout, next_id, greeting, listener }))
    }

    async fn greet(self: &Arc<Self>, hello: &Hello, is_modern: bool) -> Reply {
        if is_modern { self.discover(hello).await } else { self.initialize(hello).await }
    }

    /// An older client expects to hear of changed lists without asking.
    fn subscribe(&self, hello: &Hello) {
        let (method, id) = ("subscriptions/listen", self.next_id.fetch_add(1, Ordering::Relaxed));
        let lists = object! {"toolsListChanged" => true, "promptsListChanged" => true, "resourcesListChanged" => true};
        let params = object! {"notifications" => lists, "_meta" => hello.meta()};
        if let Some(stream) = self.transport.send(
            &request(id, method, &params),
            None,
            headers::of_request(method, &params),
        ) {
            _ = self.listener.set(stream);
        }
    }

    async fn discover(self: &Arc<Self>, hello: &Hello) -> Reply {
        let mut flight =
            self.start("server/discover", &object! {"_meta" => hello.meta()}, false, Vec::new());
        flight.timeout = flight.timeout.min(DISCOVERY);
        let greeting = flight.answer().await?;
        let versions: Vec<String> = greeting.get("supportedVersions").unwrap_or_default();
        if versions.iter().any(|version| version == MODERN) {
            Ok(greeting)
        } else {
            Err(failure("speaks no revision that the gate does"))
        }
    }

    async fn initialize(self: &Arc<Self>, hello: &Hello) -> Reply {
        let version = if hello.version == MODERN { LEGACY[0] } else { &hello.version };
        let params = object! {"protocolVersion" => version, "capabilities" => hello.capabilities, "clientInfo" => hello.client};
        let greeting = self.start("initialize", &params, false, Vec::new()).answer().await?;
        let version = greeting.text("protocolVersion");
        if !LEGACY.contains(&&*version) {
            return Err(failure("speaks no revision that the gate does"));
        }
        if let Transport::Http(http) = &self.transport {
            _ = http.version.set(version);
            _ = self.listener.set(http.clone().listen());
        }
        if let Some(sending) = self.transport.send(
            &request((), "notifications/initialized", &object! {}),
            None,
            Vec::new(),
        ) {
            _ = tokio::time::timeout(self.timeout, sending).await;
        }
        Ok(greeting)
    }

    pub(crate) fn greeting(&self) -> Object {
        self.greeting.get().cloned().unwrap_or_default()
    }

    pub(crate) fn is_modern(&self) -> bool {
        self.greeting.get().is_some_and(|greeting| !greeting.has("protocolVersion"))
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.inbox.ended.get().is_none()
    }

    /// Sends a request, once. A `progressToken` in its `_meta` is replaced by one of its own.
    pub(crate) fn start(
        self: &Arc<Self>,
        method: &str,
        params: &Object,
        may_ask: bool,
        mut mirrored: Mirrored,
    ) -> Flight {
        let (id, (sender, events)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), mpsc::channel(EVENTS_MAX));
        let meta = params.part("_meta");
        let params = match meta.has("progressToken") {
            true => &params.clone().with("_meta", &meta.clone().with("progressToken", &id)),
            false => params,
        };
        if meta.has(META_VERSION) {
            mirrored.extend(headers::of_request(method, params));
        }
        self.inbox.flights.lock().insert(id, (sender, may_ask));
        let _stream = match self.inbox.ended.get() {
            Some(fault) => {
                self.inbox.end(
                    id,
                    Event::Unsent(Unsent {
                        fault: fault.clone(),
                        retry_after: Some(Duration::ZERO),
                    }),
                );
                None
            }
            None => self.transport.send(&request(id, method, params), Some(id), mirrored),
        };
        Flight { upstream: self.clone(), id, events, timeout: self.timeout, _stream }
    }

    /// Sends a notification or a response.
    pub(crate) fn tell(&self, message: &Object) {
        self.transport.send(message, None, Vec::new()).map(AbortOnDropHandle::detach);
    }

    /// Every tool that it lists properly, from all pages up to the first that fails or repeats.
    pub(crate) async fn tools(self: &Arc<Self>, hello: &Hello) -> Result<Vec<Object>, Object> {
        let (mut tools, mut params) =
            (Vec::new(), object! {"_meta" => self.is_modern().then(|| hello.meta())});
        let (mut names, mut cursors) =
            (HashSet::from([String::new()]), HashSet::from([String::new()]));
        for number in 0..TOOL_PAGES_MAX {
            let mut flight = self.start("tools/list", &params, false, Vec::new());
            flight.timeout = flight.timeout.min(DISCOVERY);
            let page = match flight.answer().await {
                Err(refusal) if number == 0 => return Err(refusal),
                page => page.unwrap_or_default(),
            };
            let listed: Vec<Box<RawValue>> = page.get("tools").unwrap_or_default();
            let definitions =
                listed.iter().filter_map(|tool| serde_json::from_str::<Object>(tool.get()).ok());
            tools.extend(definitions.filter(|tool| names.insert(tool.text("name"))));
            if !cursors.insert(page.text("nextCursor")) {
                break;
            }
            params = params.with("cursor", &page.raw("nextCursor"));
        }
        Ok(tools)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        if let Transport::Http(http) = &self.transport {
            http.clone().end_session();
        }
    }
}

impl Hello {
    /// The proxy's own, for when there is no client.
    pub(crate) fn own() -> Self {
        let client = object! {"name" => "oncegate", "version" => env!("CARGO_PKG_VERSION")};
        Self { version: LEGACY[0].into(), capabilities: Object::default(), client }
    }

    /// What the stateless revision wants in each request.
    pub(crate) fn meta(&self) -> Object {
        object! {META_VERSION => MODERN, META_CAPABILITIES => self.capabilities, META_CLIENT => self.client}
    }
}

impl Flight {
    pub(crate) async fn next(&mut self) -> Event {
        let event = tokio::time::timeout(self.timeout, self.events.recv()).await.ok().flatten();
        event.unwrap_or_else(|| Event::Failed("did not answer in time (`timeout_seconds`)".into()))
    }

    /// For a request of the proxy's own, whose notifications nobody waits for.
    pub(crate) async fn answer(mut self) -> Reply {
        loop {
            match self.next().await {
                Event::Answered(reply) => return reply,
                Event::Failed(fault) | Event::Unsent(Unsent { fault, .. }) => {
                    return Err(failure(&fault));
                }
                _ => {}
            }
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let upstream = &self.upstream;
        let is_unanswered = upstream.inbox.flights.lock().remove(&self.id).is_some();
        // In the stateless revision, closing the request's stream says so.
        let needs_notice =
            upstream.greeting.get().is_some() && !(upstream.is_modern() && self._stream.is_some());
        if is_unanswered && needs_notice && tokio::runtime::Handle::try_current().is_ok() {
            upstream.tell(&request(
                (),
                "notifications/cancelled",
                &object! {"requestId" => self.id},
            ));
        }
    }
}

pub(crate) fn failure(fault: &str) -> Object {
    error(INTERNAL_ERROR, format!("the MCP server behind the gate {fault}"))
}
