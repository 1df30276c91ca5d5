//! An upstream behind Streamable HTTP.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use http::{HeaderMap, Method, StatusCode, header};
use oncegate_api::explain;
use reqwest::{RequestBuilder, Response};
use tokio_util::task::AbortOnDropHandle;

use crate::fetching::{TOO_LONG, client, fixed_headers, whole_body};
use crate::headers::{self, Mirrored};
use crate::inbox::{Event, Inbox, Unsent};
use crate::message::{INVALID_REQUEST, MESSAGE_BYTES_MAX, Object};
use crate::oauth::{Account, Challenge};

/// How often in a row a stream may break without an event.
const RESUMES_MAX: usize = 3;

pub(crate) struct Http {
    client: reqwest::Client,
    url: url::Url,
    fixed_headers: HeaderMap,
    account: Arc<Account>,
    session: OnceLock<String>,
    /// Once a handshake has settled it.
    pub(crate) version: OnceLock<String>,
    /// What to do about it, once it has refused the gate's token.
    pub(crate) wants_sign_in: OnceLock<String>,
    inbox: Arc<Inbox>,
}

/// How far a stream of events has come.
struct Position {
    last_id: Option<String>,
    pause: Duration,
}

impl Http {
    pub(crate) fn new(account: &Arc<Account>, inbox: Arc<Inbox>) -> Result<Self, String> {
        let (url, fixed_headers) = (account.url()?, fixed_headers(&account.settings)?);
        let (session, version, wants_sign_in) = Default::default();
        Ok(Self {
            client: client()?,
            url,
            fixed_headers,
            account: account.clone(),
            session,
            version,
            wants_sign_in,
            inbox,
        })
    }

    pub(crate) async fn post(
        self: Arc<Self>,
        body: String,
        flight: Option<u64>,
        mirrored: Mirrored,
    ) {
        let sent = self.send(Method::POST, |mut request| {
            for (name, value) in
                mirrored.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
            {
                request = request.header(name, headers::encode(value));
            }
            request.header(header::CONTENT_TYPE, "application/json").body(body.clone())
        });
        let end = match sent.await {
            Ok(response) if matches!(response.status().as_u16(), 400 | 404 | 429) => {
                self.turned_away(response, flight).await
            }
            Ok(response) => Event::Failed(self.read_answer(response, flight).await),
            Err(end) => end,
        };
        // This changes nothing for a request that has had its answer.
        if let Some(flight) = flight {
            self.inbox.end(flight, end);
        }
    }

    /// Takes what the upstream says outside any request, until the task is dropped.
    pub(crate) fn listen(self: Arc<Self>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut position = Position { last_id: None, pause: Duration::from_secs(1) };
            while let Some(response) = self.get(&position).await {
                _ = self.read(response, None, &mut position).await;
                tokio::time::sleep(position.pause.max(Duration::from_millis(100))).await;
            }
        }))
    }

    pub(crate) fn end_session(self: Arc<Self>) {
        if let (Some(_), Ok(runtime)) = (self.session.get(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                _ = self
                    .send(Method::DELETE, |request| request.timeout(Duration::from_secs(2)))
                    .await;
            });
        }
    }

    /// INVARIANT: it goes a second time only after a 401, with a token that is new.
    async fn send(
        &self,
        method: Method,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Event> {
        let unsent = |fault| Event::Unsent(Unsent { fault, retry_after: None });
        let refused = |advice: String| {
            _ = self.wants_sign_in.set(advice.clone());
            unsent(advice)
        };
        let (mut token, mut may_renew) = (self.account.token().await.map_err(unsent)?, true);
        loop {
            let mut request = self
                .client
                .request(method.clone(), self.url.clone())
                .headers(self.fixed_headers.clone());
            request = request.header(header::ACCEPT, "application/json, text/event-stream");
            for (name, value) in
                [(headers::SESSION, &self.session), (headers::VERSION, &self.version)]
            {
                if let Some(value) = value.get() {
                    request = request.header(name, value);
                }
            }
            if let Some(token) = &token {
                request = request.bearer_auth(token);
            }
            let response = finish(request).send().await.map_err(|error| {
                let (is_unsent, fault) =
                    (error.is_connect(), format!("cannot be reached: {}", explain(error)));
                if is_unsent { unsent(fault) } else { Event::Failed(fault) }
            })?;
            let challenge = Challenge::of(response.headers());
            match response.status() {
                StatusCode::UNAUTHORIZED if std::mem::take(&mut may_renew) => {
                    token = Some(self.account.renew(token, challenge).await.map_err(refused)?)
                }
                StatusCode::UNAUTHORIZED => return Err(refused(self.account.advice())),
                StatusCode::FORBIDDEN if challenge.lacks_scope => {
                    return Err(refused(self.account.note_wanted_scope(challenge).await));
                }
                _ => return Ok(response),
            }
        }
    }

    /// These statuses come before anything has run, unless they carry an answer of the request's own.
    async fn turned_away(&self, response: Response, flight: Option<u64>) -> Event {
        let status = response.status();
        let retry_after = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let message: Object =
            serde_json::from_slice(&whole_body(response).await.unwrap_or_default())
                .unwrap_or_default();
        let code = message.part("error").get("code");
        if message.is_response()
            && message.get("id") == flight
            && !matches!(code, Some(INVALID_REQUEST | -32001))
        {
            // Some servers say this of a lost session, and others of a tool that has failed.
            if code == Some(-32000) && self.session.get().is_some() {
                _ = self.inbox.ended.set("has ended its session".into());
            }
            return Event::Answered(message.reply());
        }
        let retry_after = match status {
            StatusCode::TOO_MANY_REQUESTS => Some(Duration::from_secs(retry_after.unwrap_or(1))),
            _ if self.session.get().is_some() && flight.is_some() => {
                // Other requests that are under way get their own answers.
                _ = self.inbox.ended.set("has ended its session".into());
                Some(Duration::ZERO)
            }
            _ => None,
        };
        Event::Unsent(Unsent {
            fault: format!("turned the request away (HTTP {status})"),
            retry_after,
        })
    }

    /// Returns why there was no answer, in case there was none.
    async fn read_answer(&self, response: Response, flight: Option<u64>) -> String {
        let (status, mut position) =
            (response.status(), Position { last_id: None, pause: Duration::from_millis(200) });
        let (mut read, mut idle) = (self.read(response, flight, &mut position).await, 0);
        let is_open = || flight.is_some_and(|id| self.inbox.flights.lock().contains_key(&id));
        // Only the older revisions can resume a stream, which runs nothing again.
        while is_open()
            && position.last_id.is_some()
            && self.version.get().is_some()
            && idle < RESUMES_MAX
        {
            tokio::time::sleep(position.pause).await;
            let before = position.last_id.clone();
            if let Some(response) = self.get(&position).await {
                read = self.read(response, flight, &mut position).await;
            }
            idle = if position.last_id == before { idle + 1 } else { 0 };
        }
        read.map_or_else(
            |cause| format!("cannot be reached: {cause}"),
            |()| format!("sent no answer (HTTP {status})"),
        )
    }

    async fn get(&self, position: &Position) -> Option<Response> {
        let resume = |request: RequestBuilder| match &position.last_id {
            Some(id) => request.header("last-event-id", id),
            None => request,
        };
        self.send(Method::GET, resume).await.ok().filter(|response| response.status().is_success())
    }

    async fn read(
        &self,
        response: Response,
        flight: Option<u64>,
        position: &mut Position,
    ) -> Result<(), String> {
        let header = |name| response.headers().get(name)?.to_str().ok();
        if response.status().is_success()
            && let Some(session) = header(headers::SESSION)
        {
            _ = self.session.set(session.into());
        }
        let media_type = header("content-type").unwrap_or_default();
        if media_type.starts_with("application/json") && flight.is_some() {
            self.inbox.receive(&String::from_utf8_lossy(&whole_body(response).await?), flight);
        } else if media_type.starts_with("text/event-stream") {
            let mut bytes = 0;
            let body = response.bytes_stream().map(|chunk| {
                let chunk = chunk.map_err(explain)?;
                // Each blank line ends an event, and so a message.
                bytes = if chunk.ends_with(b"\n\n") || chunk.ends_with(b"\n\r\n") {
                    0
                } else {
                    bytes + chunk.len()
                };
                if bytes > MESSAGE_BYTES_MAX { Err(TOO_LONG.to_owned()) } else { Ok(chunk) }
            });
            let mut events = body.eventsource();
            while let Some(event) = events.next().await {
                let event = event.map_err(|error| error.to_string())?;
                position.pause = event.retry.unwrap_or(position.pause);
                if !event.id.is_empty() {
                    position.last_id = Some(event.id);
                }
                if event.event == "message" {
                    self.inbox.receive(&event.data, flight);
                }
            }
        }
        Ok(())
    }
}
