//! The one way to mount a route, and what every request goes through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use oncegate::settings::without_values;
use oncegate_api::{PROBLEM_MEDIA_TYPE, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::App;

pub(crate) type Answer = Result<Response, Problem>;

const HEADERS: [(header::HeaderName, &str); 2] =
    [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];

pub(crate) struct Routes<'a> {
    app: &'a Arc<App>,
    router: Router,
}

/// A request whose body has not been read yet.
pub(crate) struct Incoming {
    pub(crate) app: Arc<App>,
    pub(crate) head: Parts,
    /// The path's one parameter, if it has one.
    pub(crate) id: String,
    /// The lock is never taken; it only lets a request be shared across an `await`.
    body: parking_lot::Mutex<Unread>,
}

/// A body that is read to its end even if the request is refused first. Otherwise the connection
/// would close unannounced, under the client's next request.
struct Unread(Body);

impl Drop for Unread {
    fn drop(&mut self) {
        const BYTES_MAX: usize = 4 << 20;
        if !self.0.is_end_stream() {
            let mut body = Limited::new(std::mem::take(&mut self.0), BYTES_MAX);
            let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(Duration::from_secs(2), drain));
        }
    }
}

impl<'a> Routes<'a> {
    pub(crate) fn new(app: &'a Arc<App>) -> Self {
        Self { app, router: Router::new() }
    }

    /// Whatever has not been added is refused.
    pub(crate) fn finish(self) -> Router {
        let refuse = |status, detail| {
            async move |request: Request| {
                drop(Unread(request.into_body()));
                problem_response(&Problem::new(status, detail))
            }
        };
        let no_route = refuse(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json");
        let no_method = refuse(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method");
        self.router.fallback(no_route).method_not_allowed_fallback(no_method)
    }

    pub(crate) fn add<F: Future<Output = Answer> + Send + 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        handle: impl Fn(Incoming) -> F + Clone + Send + Sync + 'static,
    ) {
        let (app, meter) = (self.app.clone(), self.app.metrics.route(&method, path));
        let handler = async move |request: Request| {
            let start = Instant::now();
            let answer = async { handle(Incoming::new(app, request, path).await?).await }.await;
            let mut response = answer.unwrap_or_else(|problem| problem_response(&problem));
            for (name, value) in HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            meter.observe(response.status(), start.elapsed());
            response
        };
        let filter = MethodFilter::try_from(method).unwrap_or(MethodFilter::POST);
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handler));
    }
}

impl Incoming {
    async fn new(app: Arc<App>, request: Request, path: &str) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        let body = Unread(body);
        // Browsers send cookies and client certificates to whatever any page asks for.
        let is_own = |origin: &HeaderValue| *origin == app.site.origin || *origin == app.url;
        if !head.headers.get_all(header::ORIGIN).iter().all(is_own) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "requests from another site are refused",
            ));
        }
        let mut id = String::new();
        if path.contains('{') {
            let parsed = Path::from_request_parts(&mut head, &()).await;
            Path(id) =
                parsed.map_err(|_| Problem::new(StatusCode::NOT_FOUND, "the path is not UTF-8"))?;
        }
        Ok(Self { app, head, id, body: body.into() })
    }

    pub(crate) fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let query = axum::extract::Query::try_from_uri(&self.head.uri);
        query.map(|query| query.0).map_err(|error| malformed(&error.body_text()))
    }

    pub(crate) async fn bytes(&mut self, most: usize) -> Result<Bytes, Problem> {
        let too_large = || {
            let detail = format!("the body is larger than this route's limit of {most} bytes");
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
        };
        let body = std::mem::take(&mut self.body.get_mut().0);
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        // A large body, which only an operator may send, gets as long again for each 4 MiB.
        let seconds = u64::from(self.app.gate.settings().server.client_timeout_seconds);
        let patience = Duration::from_secs(seconds * (1 + (body.size_hint().lower() >> 22)));
        match tokio::time::timeout(patience, axum::body::to_bytes(body, most)).await {
            Ok(Ok(bytes)) => Ok(bytes),
            Ok(Err(error)) => Err(match error.into_inner().is::<LengthLimitError>() {
                true => too_large(),
                false => malformed("the body broke off"),
            }),
            Err(_) => Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body took too long to arrive (`server.client_timeout_seconds`)",
            )),
        }
    }

    /// No body at all reads as `{}`.
    pub(crate) async fn json<T: DeserializeOwned>(&mut self, most: usize) -> Result<T, Problem> {
        let bytes = self.bytes(most).await?;
        match bytes.trim_ascii_start() {
            [] => serde_json::from_str("{}"),
            object @ [b'{', ..] => serde_json::from_slice(object),
            // serde would read a list as the fields in their order.
            _ => return Err(malformed("the body must be a JSON object")),
        }
        .map_err(|error| malformed(&format!("the body does not fit this route: {error}")))
    }
}

pub(crate) fn malformed(detail: &str) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, format!("{:.500}", without_values(detail)))
}

pub(crate) fn json(status: StatusCode, value: &impl Serialize) -> Answer {
    let body = serde_json::to_vec(value);
    let body =
        body.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok((status, [(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(crate) fn problem_response(problem: &Problem) -> Response {
    let body = serde_json::to_string(problem).unwrap_or_default();
    let mut response =
        (problem.status(), [(header::CONTENT_TYPE, PROBLEM_MEDIA_TYPE)], body).into_response();
    let (name, value) = match problem.status {
        401 => (header::WWW_AUTHENTICATE, "Bearer"),
        408 | 413 | 431 => (header::CONNECTION, "close"),
        429 | 503 => (header::RETRY_AFTER, "1"),
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
