//! Requests for one of `[apis]`. The gate ends the connection itself, and each request is a call.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use super::authority::Authority;
use super::head::{self, Head};
use super::place::Place;
use super::terms::Terms;
use crate::api::Refused;
use crate::{Agent, Body};

/// How a request names its API.
pub(super) enum Route {
    /// It has come to the API's base URL inside.
    Own { name: String, url: String },
    /// It was meant for this host, which several APIs may share.
    Host(Place),
}

pub(super) async fn in_hosts_place(
    terms: &Terms,
    authority: &Authority,
    head: Head,
    mut stream: TcpStream,
) -> io::Result<()> {
    if head.is_tunnel {
        head::accept_tunnel(&mut stream).await?;
    }
    let (reader, writer) = stream.into_split();
    let stream = tokio::io::join(Cursor::new(head.onward).chain(reader), writer);
    let has_tls =
        head.is_tunnel && terms.apis_at(&head.place).any(|(_, url)| url.scheme() == "https");
    if has_tls {
        let stream = authority.acceptor_for(&head.place.host)?.accept(stream).await?;
        serve(terms, Route::Host(head.place), stream).await;
    } else {
        serve(terms, Route::Host(head.place), stream).await;
    }
    Ok(())
}

pub(super) async fn serve(
    terms: &Terms,
    route: Route,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) {
    let route = &route;
    let service = hyper::service::service_fn(|request| async move {
        let response = answer(terms, route, request).await;
        Ok::<_, Infallible>(response.map(|body| StreamBody::new(body.map_ok(Frame::data))))
    });
    _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn answer(terms: &Terms, route: &Route, request: Request<Incoming>) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let found = match route {
        Route::Own { name, url } => Some((name.clone(), url.clone(), target)),
        Route::Host(place) => {
            let fitting = terms.apis_at(place).filter_map(|(name, url)| {
                let rest = target
                    .strip_prefix(url.path().trim_end_matches('/'))
                    .filter(|rest| rest.starts_with('/'))?;
                Some((name.to_owned(), url.as_str().trim_end_matches('/').to_owned(), rest))
            });
            fitting.min_by_key(|(_, _, rest)| rest.len())
        }
    };
    let Some((name, base_url, Ok(uri))) = found.map(|(name, url, rest)| (name, url, rest.parse()))
    else {
        return refusal(
            StatusCode::FORBIDDEN,
            "Oncegate: this path is in none of the gate's APIs\n",
        );
    };
    head.uri = uri;
    let Ok(body) = Limited::new(body, terms.gate.settings().server.body_bytes).collect().await
    else {
        return refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            "Oncegate: the body is cut short, or is past `server.body_bytes`\n",
        );
    };
    let request = Request::from_parts(head, body.to_bytes());
    let agent = Agent {
        caller: terms.caller.clone(),
        task: terms.task.to_string(),
        actor: oncegate::Actor::default().with_credential("run"),
        still_holds: Arc::new(|| Ok(())),
        pages: (terms.pages)(),
        base_url,
    };
    let response = terms.apis.answer(&name, agent, request).await;
    if let Some(Refused(reason)) = response.extensions().get() {
        (terms.on_refusal)(&format!("a request to the API `{name}` was refused. {reason}"));
    }
    response
}

fn refusal(status: StatusCode, words: &'static str) -> Response<Body> {
    let mut response = Response::new(stream::iter([Ok(Bytes::from(words))]).boxed());
    *response.status_mut() = status;
    response
}
