//! Streamable HTTP for agents, apart from the server that carries it. No two credentials share an
//! upstream's process or session.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, StatusCode};
use oncegate::{Caller, Digest, Error, Gate, Identity, Role, TaskId};
use oncegate_api::wire::CallRequest;
use oncegate_api::{Connection, Problem};
use oncegate_executor::{Executor, Memory};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::headers;
use crate::message::{self, *};
use crate::oauth::Account;
use crate::refusals::record_malformed;
use crate::session::{Origin, Session};

/// The header that names a session.
pub const SESSION_HEADER: &str = headers::SESSION;

const SESSIONS_PER_CREDENTIAL: usize = 16;
const SESSIONS_MAX: usize = 256;
/// A larger message is not parsed on a thread that serves sockets.
const BRIEF_BYTES: usize = 8 << 10;
const IDLE: Duration = Duration::from_secs(1800);

/// The upstreams in a gate's settings, and their sessions.
pub struct Hosted {
    gate: Gate,
    /// Where the approval pages are.
    origin: String,
    sessions: Mutex<HashMap<Key, (Arc<Session>, Instant)>>,
}

/// Which session a request is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    credential: Digest,
    task: Option<TaskId>,
    upstream: String,
    /// Empty in the stateless revision.
    session: String,
}

/// An agent that the server has let in.
pub struct Client {
    /// Who its calls are for.
    pub caller: Caller,
    /// Its credential, as the audit log names it.
    pub credential: String,
    /// Its task, if it has a task's key.
    pub task: Option<TaskId>,
    /// Whether its credential still holds. It blocks.
    pub still_holds: Arc<dyn Fn() -> bool + Send + Sync>,
    /// What its message counts against.
    pub memory: Arc<dyn Memory>,
}

/// What to send back for a message.
pub enum Answer {
    /// Nothing but 202.
    Accepted,
    /// One message.
    Whole {
        /// The HTTP status.
        status: StatusCode,
        /// The message.
        json: String,
        /// The id of the session that has just begun.
        session: Option<String>,
    },
    /// Messages as events. Dropping the stream cancels a stateless request.
    Events(BoxStream<'static, String>),
}

impl Hosted {
    /// Checks the upstreams' settings. `origin` is that of the gate's pages.
    pub fn new(gate: &Gate, origin: &str) -> oncegate::Result<Self> {
        for (name, upstream) in &gate.settings().upstreams {
            if upstream.command.is_empty() == upstream.url.is_none() {
                let message = format!("`upstreams.{name}` needs either `command` or `url`");
                return Err(Error::Invalid(message));
            }
        }
        Ok(Self { gate: gate.clone(), origin: origin.into(), sessions: Mutex::default() })
    }

    /// The session that `credential` names with `headers`.
    pub fn key(
        &self,
        credential: Digest,
        task: Option<TaskId>,
        upstream: &str,
        headers: &HeaderMap,
    ) -> Result<Key, Problem> {
        if !self.gate.settings().upstreams.contains_key(upstream) {
            return Err(Problem::new(StatusCode::NOT_FOUND, "no upstream has that name"));
        }
        let session = header(headers, headers::SESSION).unwrap_or_default().into();
        Ok(Key { credential, task, upstream: upstream.into(), session })
    }

    /// Answers the message in a POST's body.
    pub async fn post(
        &self,
        mut key: Key,
        client: Client,
        headers: &HeaderMap,
        body: Vec<u8>,
    ) -> Result<Answer, Problem> {
        let reservation = client.memory.reserve(&body).await?;
        let (read, reservation) = match body.len() {
            ..=BRIEF_BYTES => (message::read(&body), reservation),
            _ => crate::blocking(move || Ok((message::read(&body), reservation))).await?,
        };
        let message = match read {
            Ok(message) => message,
            Err(refusal) => return Ok(self.refuse(&key, &client, &refusal).await),
        };
        let is_modern = message.part("params").part("_meta").has(META_VERSION)
            || header(headers, headers::VERSION) == Some(MODERN);
        if let Err(refusal) = check_headers(headers, &message, is_modern) {
            let refusal = response(message.raw("id"), &Err(refusal));
            return Ok(self.refuse(&key, &client, &refusal).await);
        }
        let begins_session = message.text("method") == "initialize" && !is_modern;
        if begins_session {
            key.session = format!("{:032x}", rand::random::<u128>());
        } else if is_modern {
            key.session.clear();
        }
        let is_stateless = key.session.is_empty();
        let session = if begins_session || is_stateless {
            self.open(&key, &client)?
        } else {
            self.existing(&key)?
        };

        // Stateless clients share a session, and so may share ids. They cancel by closing the stream.
        if is_stateless && !message.has("id") {
            return Ok(Answer::Accepted);
        }
        let (out, mut answers) = mpsc::channel(16);
        let Client { caller, task, still_holds, memory, .. } = client;
        let task = task.map(|id| id.to_string());
        let (headers, still_holds) = (Some(headers.clone()), Some(still_holds));
        let task =
            session.receive(&message, Origin { caller, task, out, headers, still_holds, memory });
        drop((message, reservation));
        let Some(task) = task else { return Ok(Answer::Accepted) };
        let cancels = is_modern.then(|| AbortOnDropHandle::new(task));
        let Some(first) = answers.recv().await else { return Ok(Answer::Accepted) };
        if first.has("method") {
            let rest = stream::poll_fn(move |context| {
                let _lives_as_long = &cancels;
                answers.poll_recv(context)
            });
            let messages = stream::iter([first]).chain(rest);
            return Ok(Answer::Events(messages.map(|message| message.to_line()).boxed()));
        }
        let status =
            match first.part("error").get("code") {
                Some(METHOD_NOT_FOUND) if is_modern => StatusCode::NOT_FOUND,
                Some(
                    HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION | INVALID_PARAMS,
                ) if is_stateless => StatusCode::BAD_REQUEST,
                _ => StatusCode::OK,
            };
        let has_begun = begins_session && first.has("result");
        Ok(whole(status, &first, has_begun.then_some(key.session)))
    }

    /// What a session hears outside any request.
    pub fn notices(&self, key: &Key) -> Result<BoxStream<'static, String>, Problem> {
        let notices = self.existing(key)?.notices.subscribe();
        let next = async |mut notices: tokio::sync::broadcast::Receiver<Object>| {
            Some((notices.recv().await.ok()?.to_line(), notices))
        };
        Ok(stream::unfold(notices, next).boxed())
    }

    /// Ends one session.
    pub fn end(&self, key: &Key) -> Result<(), Problem> {
        self.existing(key)?.close();
        self.sessions.lock().remove(key);
        Ok(())
    }

    /// Ends all sessions.
    pub fn close(&self) {
        self.sessions.lock().drain().for_each(|(_, (session, _))| session.close());
    }

    /// Ends those that have not been used for a while.
    pub fn close_idle(&self) {
        let is_idle = |(session, used): &(Arc<Session>, Instant)| {
            used.elapsed() > IDLE
                && session.tasks().is_empty()
                && session.notices.receiver_count() == 0
        };
        self.sessions
            .lock()
            .extract_if(|_, entry| is_idle(entry))
            .for_each(|(_, (session, _))| session.close());
    }

    /// Ends those whose task is over, since each conversation brings a new key. It blocks.
    pub fn close_ended_tasks(&self) {
        let tasks =
            HashSet::<TaskId>::from_iter(self.sessions.lock().keys().filter_map(|key| key.task));
        let is_over =
            |id: &TaskId| self.gate.admin().task(*id).is_ok_and(|task| task.state != "live");
        let over = Vec::from_iter(tasks.into_iter().filter(is_over));
        let mut sessions = self.sessions.lock();
        let ended = sessions.extract_if(|key, (session, _)| {
            key.task.is_some_and(|id| over.contains(&id)) && session.tasks().is_empty()
        });
        ended.for_each(|(_, (session, _))| session.close());
    }

    fn existing(&self, key: &Key) -> Result<Arc<Session>, Problem> {
        if key.session.is_empty() {
            return Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "without a session, this route takes only POST",
            ));
        }
        let mut sessions = self.sessions.lock();
        let (session, used) = sessions.get_mut(key).ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, "the session has ended; initialize again")
        })?;
        *used = Instant::now();
        Ok(session.clone())
    }

    /// A credential that has too many sessions loses the one that it has used least lately.
    fn open(&self, key: &Key, client: &Client) -> Result<Arc<Session>, Problem> {
        let mut sessions = self.sessions.lock();
        if !sessions.contains_key(key) {
            let own = || sessions.iter().filter(|(other, _)| other.credential == key.credential);
            let oldest = own().min_by_key(|(_, (_, used))| *used).map(|(key, _)| key.clone());
            match oldest.filter(|_| own().count() >= SESSIONS_PER_CREDENTIAL) {
                Some(oldest) => {
                    sessions.remove(&oldest).into_iter().for_each(|(session, _)| session.close())
                }
                None if sessions.len() >= SESSIONS_MAX => {
                    return Err(Problem::new(
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("the gate has {SESSIONS_MAX} MCP sessions"),
                    ));
                }
                None => {}
            }
        }
        let (session, used) = sessions
            .entry(key.clone())
            .or_insert_with(|| (self.new_session(&key.upstream, client), Instant::now()));
        *used = Instant::now();
        Ok(session.clone())
    }

    async fn refuse(&self, key: &Key, client: &Client, response: &Object) -> Answer {
        let executor = Executor::new(self.connect(&key.upstream, client));
        let call =
            CallRequest::by(&client.caller, client.task.map(|id| id.to_string()), &key.upstream);
        record_malformed(&executor, &call, &response.part("error")).await;
        whole(StatusCode::BAD_REQUEST, response, None)
    }

    fn connect(&self, upstream: &str, client: &Client) -> Connection {
        let identity = Identity::new(format!("mcp/{upstream}"), [Role::Executor]);
        Connection::local(&self.gate_for(client), identity, Some(&self.origin))
    }

    fn gate_for(&self, client: &Client) -> Gate {
        self.gate.acting_as(oncegate::Actor::default().with_credential(&client.credential))
    }

    fn new_session(&self, upstream: &str, client: &Client) -> Arc<Session> {
        let settings = self.gate.settings().upstreams.get(upstream).cloned().unwrap_or_default();
        let gate = self.gate_for(client);
        let account = Account::new(upstream, settings, Some(&gate), &client.caller.user);
        Session::new(
            self.connect(upstream, client),
            account.with_pages(&self.origin),
            upstream.into(),
        )
    }
}

fn check_headers(headers: &HeaderMap, message: &Object, is_modern: bool) -> Result<(), Object> {
    let version = header(headers, headers::VERSION);
    if !is_modern && version.is_some_and(|version| !LEGACY.contains(&version)) {
        return Err(error(INVALID_REQUEST, "the gate does not speak this revision"));
    }
    if !message.has("method") {
        return Ok(());
    }
    let mirrored = headers::of_request(&message.text("method"), &message.part("params"));
    headers::check(headers, &mirrored, is_modern && message.has("id"))
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn whole(status: StatusCode, message: &Object, session: Option<String>) -> Answer {
    Answer::Whole { status, json: message.to_line(), session }
}
