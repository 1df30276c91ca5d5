//! Each MCP server in the settings, at `/mcp/NAME`, behind the gate's own authentication.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use oncegate::{Digest, Role};
use oncegate_api::Problem;
use oncegate_executor::{Memory, Reservation};
use oncegate_mcp::hosted::{self, Client, Key, SESSION_HEADER};
use serde_json::json;

use crate::App;
use crate::identity::Credential;
use crate::memory::Reserved;
use crate::routes::{Answer, Incoming, Routes};

/// Room in a message for all but a call's arguments.
const ENVELOPE_BYTES: usize = 64 << 10;

/// One message's claim on the server's memory.
struct MessageMemory {
    app: Arc<App>,
    credential: Digest,
    _body: Reserved,
}

impl Memory for MessageMemory {
    fn reserve<'m>(&'m self, json: &'m [u8]) -> BoxFuture<'m, Result<Reservation, Problem>> {
        Box::pin(async move {
            let reserved = self.app.reserve_working(self.credential, json).await?;
            Ok(Box::new(reserved) as Reservation)
        })
    }
}

pub(crate) fn mount(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/mcp/{id}", |request| protected(request, post));
    routes.add(Method::GET, "/mcp/{id}", |request| {
        protected(request, async |request: Incoming| {
            let (credential, key) = admit(&request).await?;
            Ok(events(&request, request.app.upstreams.notices(&key)?, credential))
        })
    });
    routes.add(Method::DELETE, "/mcp/{id}", |request| {
        protected(request, async |request: Incoming| {
            let (_, key) = admit(&request).await?;
            request.app.upstreams.end(&key)?;
            Ok(StatusCode::NO_CONTENT.into_response())
        })
    });
    routes.add(Method::GET, "/.well-known/oauth-protected-resource/mcp/{id}", metadata);
}

async fn metadata(request: Incoming) -> Answer {
    let identity = &request.app.gate.settings().identity;
    let origin = protected_origin(&request)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no such server takes OAuth tokens"))?;
    let mut metadata = json!({
        "resource": resource(origin, &request),
        "authorization_servers": [identity.issuer],
        "bearer_methods_supported": ["header"],
    });
    let scopes = identity.server_scopes.get(&request.id).unwrap_or(&identity.scopes);
    if let Some(members) = metadata.as_object_mut().filter(|_| !scopes.is_empty()) {
        members.insert("scopes_supported".into(), json!(scopes));
    }
    crate::routes::json(StatusCode::OK, &metadata)
}

/// Tells a client that is refused where to learn how to sign in (RFC 9728).
async fn protected<F: Future<Output = Answer>>(
    request: Incoming,
    handle: impl FnOnce(Incoming) -> F,
) -> Answer {
    let challenge = protected_origin(&request).map(|origin| {
        let metadata =
            resource(&format!("{origin}/.well-known/oauth-protected-resource"), &request);
        HeaderValue::try_from(format!("Bearer resource_metadata=\"{metadata}\""))
    });
    match (handle(request).await, challenge) {
        (Err(problem), Some(Ok(challenge))) if problem.status() == StatusCode::UNAUTHORIZED => {
            let mut response = crate::routes::problem_response(&problem);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
            Ok(response)
        }
        (answer, _) => answer,
    }
}

/// The origin that the client has used, if the request is for a server that takes OAuth tokens.
fn protected_origin(request: &Incoming) -> Option<&String> {
    let settings = request.app.gate.settings();
    settings.identity.jwks_url.as_ref().and(settings.upstreams.get(&request.id))?;
    Some(request.own_origin())
}

fn resource(origin: &str, request: &Incoming) -> String {
    format!("{origin}/mcp/{}", request.head.uri.path().rsplit('/').next().unwrap_or_default())
}

async fn admit(request: &Incoming) -> Result<(Credential, Key), Problem> {
    let urls = request.app.origins().map(|origin| resource(origin, request));
    let audience = request.app.gate.settings().identity.server_audiences.get(&request.id);
    let resources = Vec::from_iter(urls.chain(audience.cloned()));
    let credential = request.credential_for(&[Role::Agent], &resources).await?;
    let shown = credential.clone();
    let place = request.app.place()?;
    request.app.with_gate(move |gate| (shown.confirm(gate), place).0).await?;
    let key = request.app.upstreams.key(
        credential.id,
        credential.identity.task,
        &request.id,
        &request.head.headers,
    )?;
    Ok((credential, key))
}

async fn post(mut request: Incoming) -> Answer {
    let ((credential, key), app) = (admit(&request).await?, request.app.clone());
    let (body, kept) = request.body(credential.id, request.body_limit()).await?;
    // The proxy parses a whole message, where the gate would refuse large arguments unread.
    let most = app.gate.settings().limits.arguments_bytes;
    if body.len() > most.saturating_add(ENVELOPE_BYTES) && !app.can_parse(&body) {
        let detail = format!(
            "the message is larger than {most} bytes (`limits.arguments_bytes`), and has too many \
             values to parse (`server.working_bytes`)"
        );
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    let (shown, gate) = (credential.clone(), app.gate.clone());
    let client = Client {
        caller: credential.identity.agent().unwrap_or_default(),
        credential: credential.label(),
        task: credential.identity.task,
        still_holds: Arc::new(move || shown.confirm(&gate).is_ok()),
        memory: Arc::new(MessageMemory {
            app: app.clone(),
            credential: credential.id,
            _body: kept,
        }),
    };
    Ok(match app.upstreams.post(key, client, &request.head.headers, body).await? {
        hosted::Answer::Accepted => StatusCode::ACCEPTED.into_response(),
        hosted::Answer::Events(messages) => events(&request, messages, credential),
        hosted::Answer::Whole { status, json, session } => {
            let mut response =
                (status, [(header::CONTENT_TYPE, "application/json")], json).into_response();
            if let Some(Ok(id)) = session.map(HeaderValue::try_from) {
                response.headers_mut().insert(SESSION_HEADER, id);
            }
            response
        }
    })
}

/// The credential keeps its place for as long as the stream lasts.
fn events(request: &Incoming, messages: BoxStream<'static, String>, held: Credential) -> Response {
    let stopping = request.app.stopping.clone().cancelled_owned();
    let events = messages.take_until(stopping).map(move |message| {
        let _held = &held;
        Ok::<_, Infallible>(Event::default().data(message))
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
