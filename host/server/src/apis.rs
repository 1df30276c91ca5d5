//! Each HTTP API in the settings, at `/api/NAME/`, behind the gate's own authentication.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;
use oncegate::{Role, STANDING_TASK};
use oncegate_api::Problem;
use oncegate_egress::{Agent, problem_response};

use crate::routes::{Answer, Incoming, Routes};

const METHODS: [Method; 7] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::OPTIONS,
];

pub(crate) fn mount(routes: &mut Routes<'_>) {
    for method in METHODS {
        routes.add(method, "/api/{*id}", async |request: Incoming| {
            let answer = relay(request).await;
            answer.or_else(|problem| Ok(problem_response(&problem).map(Body::from_stream)))
        });
    }
}

async fn relay(mut request: Incoming) -> Answer {
    let app = request.app.clone();
    let (name, uri) = name_and_rest(&request.head.uri)?;
    if let Some(bearer) = as_bearer(&request.head.headers) {
        request.head.headers.insert(header::AUTHORIZATION, bearer);
    }
    let origin = request.own_origin().to_owned();
    let base_url = format!("{origin}/api/{name}");
    let credential =
        request.credential_for(&[Role::Agent], std::slice::from_ref(&base_url)).await?;
    let (body, _kept) = request.body(credential.id, request.body_limit()).await?;
    let _working = app.reserve_working(credential.id, &body).await?;

    let shown = credential.clone();
    let gate = app.gate.clone();
    let agent = Agent {
        caller: credential.identity.agent().unwrap_or_default(),
        task: credential.identity.task.map_or(STANDING_TASK.into(), |task| task.to_string()),
        actor: credential.actor(),
        still_holds: Arc::new(move || shown.confirm(&gate)),
        pages: Some(app.site.origin.clone()),
        base_url,
    };
    let mut sent = Request::new(body.into());
    *sent.method_mut() = request.head.method.clone();
    *sent.uri_mut() = uri;
    *sent.headers_mut() = std::mem::take(&mut request.head.headers);
    let response = app.apis.answer(&name, agent, sent).await;
    // The credential keeps its place for as long as the answer lasts.
    Ok(response.map(|body| Body::from_stream(body.inspect(move |_| _ = &credential))))
}

/// The path is left encoded, since an encoded slash is not one between segments.
fn name_and_rest(uri: &Uri) -> Result<(String, Uri), Problem> {
    let path = uri.path().strip_prefix("/api/").unwrap_or_default();
    let (name, rest) = path.split_once('/').unwrap_or((path, ""));
    Ok((name.into(), parse_path(&format!("/{rest}?{}", uri.query().unwrap_or_default()))?))
}

/// Where a request is answered that has come to the API's own address.
pub(crate) fn under_name(api: &str, uri: &Uri) -> Result<Uri, Problem> {
    let path = uri.path().strip_prefix('/').unwrap_or(uri.path());
    parse_path(&format!("/api/{api}/{path}?{}", uri.query().unwrap_or_default()))
}

fn parse_path(path: &str) -> Result<Uri, Problem> {
    path.parse().map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the path is malformed"))
}

/// The agent's key, if an SDK has put it elsewhere than after `Bearer`.
fn as_bearer(headers: &HeaderMap) -> Option<HeaderValue> {
    let key = match Vec::from_iter(headers.get_all(header::AUTHORIZATION))[..] {
        [] => headers.get("x-api-key")?.to_str().ok()?.to_owned(),
        [value] => match value.to_str().ok()?.split_once(' ')? {
            (scheme, key) if scheme.eq_ignore_ascii_case("token") => key.to_owned(),
            (scheme, pair) if scheme.eq_ignore_ascii_case("basic") => {
                let pair = String::from_utf8(BASE64_STANDARD.decode(pair.trim()).ok()?).ok()?;
                pair.split(':').next()?.to_owned()
            }
            _ => return None,
        },
        _ => return None,
    };
    HeaderValue::try_from(format!("Bearer {key}")).ok()
}
