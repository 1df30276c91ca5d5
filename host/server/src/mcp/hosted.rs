//! Streamable HTTP for agents: each upstream in the settings at `/mcp/NAME`, behind the gate's own
//! authentication. No two credentials share an upstream's process or session.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt, stream};
use oncegate::{Digest, Error, Identity, Role, settings};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::headers::{self, SESSION};
use super::message::{self, *};
use super::session::{Origin, Session};
use crate::Connection;
use crate::identity::Credential;
use crate::problem::Problem;
use crate::routes::{Answer, Incoming, Routes};

const SESSIONS_PER_CREDENTIAL: usize = 16;
const SESSIONS_MAX: usize = 256;
const IDLE: Duration = Duration::from_secs(1800);

pub(crate) struct Hosted {
    sessions: Mutex<HashMap<Key, (Arc<Session>, Instant)>>,
}

/// A credential, an upstream's name, and a session id, which is empty for the stateless revision.
type Key = (Digest, String, String);

pub(crate) fn mount(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/mcp/{id}", post);
    routes.add(Method::GET, "/mcp/{id}", async |request: Incoming| {
        let (credential, key) = admit(&request).await?;
        let notices = request.app.upstreams.existing(&key)?.notices.subscribe();
        let notices = stream::unfold(notices, async |mut notices| {
            Some((notices.recv().await.ok()?, notices))
        });
        Ok(events(&request, notices, credential))
    });
    routes.add(Method::DELETE, "/mcp/{id}", async |request: Incoming| {
        let (_, key) = admit(&request).await?;
        request.app.upstreams.existing(&key)?.close();
        request.app.upstreams.sessions.lock().remove(&key);
        Ok(StatusCode::NO_CONTENT.into_response())
    });
}

impl Hosted {
    pub(crate) fn new(upstreams: &BTreeMap<String, settings::Upstream>) -> oncegate::Result<Self> {
        match upstreams
            .iter()
            .find(|(_, upstream)| upstream.command.is_empty() == upstream.url.is_none())
        {
            Some((name, _)) => {
                Err(Error::Invalid(format!("`upstreams.{name}` needs either `command` or `url`")))
            }
            None => Ok(Self { sessions: Mutex::default() }),
        }
    }

    pub(crate) fn close(&self) {
        self.sessions.lock().drain().for_each(|(_, (session, _))| session.close());
    }

    pub(crate) fn close_idle(&self) {
        let is_idle = |(session, used): &(Arc<Session>, Instant)| {
            used.elapsed() > IDLE
                && session.tasks.is_empty()
                && session.notices.receiver_count() == 0
        };
        self.sessions
            .lock()
            .extract_if(|_, entry| is_idle(entry))
            .for_each(|(_, (session, _))| session.close());
    }

    fn existing(&self, key: &Key) -> Result<Arc<Session>, Problem> {
        if key.2.is_empty() {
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
    fn open(&self, key: Key, new: impl FnOnce() -> Arc<Session>) -> Result<Arc<Session>, Problem> {
        let mut sessions = self.sessions.lock();
        if !sessions.contains_key(&key) {
            let own = || sessions.iter().filter(|(other, _)| other.0 == key.0);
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
        let (session, used) = sessions.entry(key).or_insert_with(|| (new(), Instant::now()));
        *used = Instant::now();
        Ok(session.clone())
    }
}

async fn admit(request: &Incoming) -> Result<(Credential, Key), Problem> {
    let (credential, gate) = (request.credential(&[Role::Agent]).await?, request.app.gate.clone());
    let shown = credential.clone();
    request.app.work(move || shown.confirm(&gate)).await??;
    if !request.app.gate.settings().upstreams.contains_key(&request.id) {
        return Err(Problem::new(StatusCode::NOT_FOUND, "no upstream has that name"));
    }
    let key =
        (credential.id, request.id.clone(), request.header(SESSION).unwrap_or_default().into());
    Ok((credential, key))
}

async fn post(mut request: Incoming) -> Answer {
    let ((credential, mut key), app) = (admit(&request).await?, request.app.clone());
    let message = match message::read(&request.bytes(app.gate.settings().server.body_bytes).await?)
    {
        Ok(message) => message,
        Err(refusal) => return Ok(whole(StatusCode::BAD_REQUEST, &refusal)),
    };
    let (method, params) = (message.text("method"), message.part("params"));
    let is_modern =
        params.part("_meta").has(META_VERSION) || request.header(headers::VERSION) == Some(MODERN);
    let agrees = match request.header(headers::VERSION) {
        Some(version) if !is_modern && !LEGACY.contains(&version) => {
            Err(error(INVALID_REQUEST, "the gate does not speak this revision"))
        }
        _ if !message.has("method") => Ok(()),
        _ => headers::check(
            &request.head.headers,
            &headers::of_request(&method, &params),
            is_modern && message.has("id"),
        ),
    };
    if let Err(refusal) = agrees {
        return Ok(whole(StatusCode::BAD_REQUEST, &response(message.raw("id"), &Err(refusal))));
    }
    let new = || {
        let identity = Identity::new(format!("mcp/{}", request.id), [Role::Executor]);
        let settings = app.gate.settings().upstreams.get(&request.id).cloned().unwrap_or_default();
        Session::new(Connection::local(&app.gate, identity, Some(&app.site.origin)), settings)
    };
    let begins_session = method == "initialize" && !is_modern;
    let session = if is_modern || begins_session || key.2.is_empty() {
        key.2 =
            if begins_session { format!("{:032x}", rand::random::<u128>()) } else { String::new() };
        app.upstreams.open(key.clone(), new)?
    } else {
        app.upstreams.existing(&key)?
    };
    let ((out, mut answers), shown, gate) =
        (mpsc::channel(16), credential.clone(), app.gate.clone());
    let origin = Origin {
        caller: credential.identity.agent().unwrap_or_default(),
        out,
        headers: Some(request.head.headers.clone()),
        still_holds: Some(Arc::new(move || matches!(shown.confirm(&gate), Ok(Ok(()))))),
    };
    // Stateless clients share a session, and so may share ids. They cancel by closing the stream.
    let is_shared_notice = key.2.is_empty() && !message.has("id");
    let task = (!is_shared_notice).then(|| session.receive(&message, origin)).flatten();
    let Some(task) = task else { return Ok(StatusCode::ACCEPTED.into_response()) };
    let cancels = CancelOnDrop(is_modern.then_some(task));
    let Some(first) = answers.recv().await else { return Ok(StatusCode::ACCEPTED.into_response()) };
    if first.has("method") {
        let rest = stream::poll_fn(move |context| answers.poll_recv(context));
        return Ok(events(&request, stream::iter([first]).chain(rest), (credential, cancels)));
    }
    let status = match first.part("error").get("code") {
        Some(METHOD_NOT_FOUND) if is_modern => StatusCode::NOT_FOUND,
        Some(HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION | INVALID_PARAMS)
            if key.2.is_empty() =>
        {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    };
    let mut response = whole(status, &first);
    if let (true, Ok(id)) = (begins_session && first.has("result"), HeaderValue::try_from(key.2)) {
        response.headers_mut().insert(SESSION, id);
    }
    Ok(response)
}

struct CancelOnDrop(Option<AbortHandle>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.as_ref().map(AbortHandle::abort);
    }
}

fn whole(status: StatusCode, message: &Object) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], message.to_line()).into_response()
}

/// `held` lives for as long as the stream does.
fn events(
    request: &Incoming,
    messages: impl Stream<Item = Object> + Send + 'static,
    held: impl Send + 'static,
) -> Response {
    let events =
        messages.take_until(request.app.stopping.clone().cancelled_owned()).map(move |message| {
            let _held = &held;
            Ok::<_, Infallible>(Event::default().data(message.to_line()))
        });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
