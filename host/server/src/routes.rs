//! The one way to mount a route, and what every request goes through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;
use oncegate::Digest;
use oncegate::settings::without_values;
use oncegate_api::{PROBLEM_MEDIA_TYPE, Problem};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::App;
use crate::connections::Connection;
use crate::lane::Lane;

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
    /// Its route's own threads, if that is a brake.
    pub(crate) brake: Option<Lane>,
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

    /// Whatever has not been added is refused, and a browser is told so with `page`.
    pub(crate) fn finish(self, page: fn() -> Answer) -> Router {
        let refuse = |status, detail| {
            async move |request: Request| {
                let accepted =
                    request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
                let is_browser = request.method() == Method::GET
                    && accepted.is_some_and(|types| types.starts_with("text/html"));
                drop(Unread(request.into_body()));
                let answer = if is_browser { page() } else { Err(Problem::new(status, detail)) };
                answer.unwrap_or_else(|problem| problem_response(&problem))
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
        self.mount(method, path, None, handle);
    }

    /// A route that is needed most when the gate is flooded, and so is never shed. Each has its own
    /// threads, so that a freeze does not wait behind long revokes.
    pub(crate) fn add_brake<F: Future<Output = Answer> + Send + 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        handle: impl Fn(Incoming) -> F + Clone + Send + Sync + 'static,
    ) {
        self.mount(method, path, Some(Lane::new()), handle);
    }

    fn mount<F: Future<Output = Answer> + Send + 'static>(
        &mut self,
        method: Method,
        path: &'static str,
        brake: Option<Lane>,
        handle: impl Fn(Incoming) -> F + Clone + Send + Sync + 'static,
    ) {
        let (app, meter) = (self.app.clone(), Arc::new(self.app.metrics.route(&method, path)));
        let handler = async move |request: Request| {
            let start = Instant::now();
            let request = Incoming::new(app, request, path, brake);
            let answer = async { handle(request.await?).await }.await;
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
    async fn new(
        app: Arc<App>,
        request: Request,
        path: &str,
        brake: Option<Lane>,
    ) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        let body = Unread(body);
        let connection = head.extensions.get::<Arc<Connection>>();
        if brake.is_none() && connection.is_some_and(|connection| connection.is_spare) {
            let detail = "the gate has too many connections (`server.connections`)";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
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
        Ok(Self { app, head, id, brake, body: body.into() })
    }

    pub(crate) fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// The one of the gate's origins that the client has used.
    pub(crate) fn own_origin(&self) -> &String {
        let host = format!("//{}", self.header(header::HOST).unwrap_or_default());
        self.app.origins().find(|origin| origin.ends_with(&host)).unwrap_or(&self.app.site.origin)
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let query = axum::extract::Query::try_from_uri(&self.head.uri);
        query.map(|query| query.0).map_err(|error| malformed(&error.body_text()))
    }

    /// From now on its connection is `credential`'s, and no longer the first to be closed.
    pub(crate) fn prove(&self, credential: Digest) {
        if let Some(connection) = self.head.extensions.get::<Arc<Connection>>() {
            connection.prove(credential);
        }
    }

    pub(crate) fn take_body(&mut self) -> Body {
        std::mem::take(&mut self.body.get_mut().0)
    }

    /// For a body that will not be read after all.
    pub(crate) fn put_back(&mut self, body: Body) {
        self.body.get_mut().0 = body;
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
