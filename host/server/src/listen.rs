//! Takes connections, within limits on their number, their headers and their pace.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use oncegate_api::{PROBLEM_MEDIA_TYPE, Problem};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::App;
use crate::identity::Peer;
use crate::routes::problem_response;

const DRAIN: Duration = Duration::from_secs(10);
/// Connections past the limit that are told so at once. Any more are just closed.
const REFUSALS_MAX: usize = 32;

pub(crate) async fn run(
    listener: TcpListener,
    app: &Arc<App>,
    router: Router,
    stop: impl Future<Output = ()>,
) {
    let room = Arc::new(Semaphore::new(app.gate.settings().server.connections));
    let (refusals, open) = (Arc::new(Semaphore::new(REFUSALS_MAX)), GracefulShutdown::new());
    let mut stop = std::pin::pin!(stop);
    loop {
        let stream = tokio::select! {
            () = &mut stop => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::error!(event = "accept_failed", %error);
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            },
        };
        if let Ok(place) = room.clone().try_acquire_owned() {
            let served = connection(stream, app.clone(), router.clone(), open.watcher());
            tokio::spawn(async move { (served.await, place) });
            continue;
        }
        app.metrics.shed("connections");
        if let (Ok(place), None) = (refusals.clone().try_acquire_owned(), &app.tls) {
            tokio::spawn(
                async move { (timeout(Duration::from_secs(1), refuse(stream)).await, place) },
            );
        }
    }
    drop(listener);
    tracing::info!(event = "stopping");
    app.stopping.cancel();
    _ = timeout(DRAIN, open.shutdown()).await;
}

async fn connection(stream: TcpStream, app: Arc<App>, router: Router, watcher: Watcher) {
    let patience = Duration::from_secs(app.gate.settings().server.client_timeout_seconds.into());
    _ = stream.set_nodelay(true);
    // A client that stops reading its answer would otherwise keep its place for ever.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(patience));
    match &app.tls {
        None => serve(stream, None, patience, &app, router, watcher).await,
        Some(tls) => match timeout(patience, tls.accept(stream)).await {
            Ok(Ok((stream, peer))) => serve(stream, peer, patience, &app, router, watcher).await,
            Ok(Err(error)) => tracing::debug!(event = "handshake_failed", %error),
            Err(_) => tracing::debug!(event = "handshake_too_slow"),
        },
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Option<Peer>,
    patience: Duration,
    app: &App,
    router: Router,
    watcher: Watcher,
) {
    const HYPER_BUFFER_MIN: usize = 8192;
    let (router, most) =
        (TowerToHyperService::new(router), app.gate.settings().server.header_bytes);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        if let Some(peer) = &peer {
            request.extensions_mut().insert(peer.clone());
        }
        let headers =
            request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
        let answer = (headers.sum::<usize>() <= most).then(|| router.call(request));
        async move {
            let Some(answer) = answer else {
                let detail =
                    format!("the headers are larger than {most} bytes (`server.header_bytes`)");
                let problem = Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, detail);
                return Ok(problem_response(&problem));
            };
            answer.await
        }
    });
    let mut http = http1::Builder::new();
    // Far past the limit, hyper itself answers 431, with no body.
    http.timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(HYPER_BUFFER_MIN + 4 * most);
    if let Err(error) = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await {
        tracing::debug!(event = "connection_ended", %error);
    }
}

async fn refuse(mut stream: TcpStream) -> std::io::Result<u64> {
    let detail = "the gate has too many connections (`server.connections`)";
    let body = serde_json::to_string(&Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))?;
    let head = format!(
        "connection: close\r\ncontent-type: {}\r\ncontent-length: {}",
        PROBLEM_MEDIA_TYPE,
        body.len()
    );
    stream
        .write_all(format!("HTTP/1.1 503 Service Unavailable\r\n{head}\r\n\r\n{body}").as_bytes())
        .await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
