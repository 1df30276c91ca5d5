//! Takes connections, within limits on their number, their headers and their pace.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::Response;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use oncegate_api::Problem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::App;
use crate::connections::{Connection, SPARES_MAX};
use crate::identity::Peer;
use crate::routes::problem_response;

const DRAIN: Duration = Duration::from_secs(10);
/// How long an idle connection stays open after the stop. A load balancer may just have sent a call
/// on it, which it could not send again.
const GRACE: Duration = Duration::from_millis(300);
/// A client that has been silent this long after its last answer has nothing more on its way.
const LINGER: Duration = Duration::from_secs(2);
/// An answer up to this size is bounded by the number of connections alone.
const SMALL_ANSWER_BYTES: u64 = 16 << 10;
/// A crowd that connects at once must not push an operator's connection out of the system's queue.
const BACKLOG: i32 = 4096;

/// What the requests of one connection share.
struct Link {
    app: Arc<App>,
    router: TowerToHyperService<Router>,
    connection: Arc<Connection>,
}

pub(crate) async fn run(
    listener: TcpListener,
    app: &Arc<App>,
    router: Router,
    stop: impl Future<Output = ()>,
) {
    _ = socket2::SockRef::from(&listener).listen(BACKLOG);
    // An evicted connection keeps its socket until its task has run, which accepting could outpace.
    let sockets_max = app.gate.settings().server.connections.saturating_add(SPARES_MAX + 1);
    let sockets = Arc::new(Semaphore::new(sockets_max));
    let (tasks, mut stop) = (TaskTracker::new(), pin!(stop));
    let serve = |socket, stream| {
        let (connection, was_full) = app.connections.add();
        if was_full {
            app.metrics.shed("connections");
        }
        let Some(connection) = connection else { return };
        let router = TowerToHyperService::new(router.clone());
        let link = Link { app: app.clone(), router, connection };
        tasks.spawn(async move {
            link.connection.evicted.run_until_cancelled(link.open(stream)).await;
            drop(socket);
        });
    };
    loop {
        let next = async { (sockets.clone().acquire_owned().await, listener.accept().await) };
        tokio::select! {
            () = &mut stop => break,
            (socket, accepted) = next => match accepted {
                Ok((stream, _)) => serve(socket.ok(), stream),
                Err(error) => {
                    tracing::error!(event = "accept_failed", %error);
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    for stream in queued(listener).unwrap_or_default() {
        serve(sockets.clone().try_acquire_owned().ok(), stream);
    }
    tracing::info!(event = "stopping");
    app.stopping.cancel();
    tasks.close();
    _ = timeout(DRAIN, tasks.wait()).await;
}

/// Closes the listener, after taking the connections that wait in the system's queue and would be reset.
fn queued(listener: TcpListener) -> std::io::Result<Vec<TcpStream>> {
    let listener = listener.into_std()?;
    let waiting = listener.incoming().take(BACKLOG as usize).map_while(Result::ok);
    waiting
        .map(|stream| stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)))
        .collect()
}

impl Link {
    async fn open(&self, stream: TcpStream) {
        let patience = self.app.patience();
        _ = stream.set_nodelay(true);
        // A client that stops reading its answer would otherwise keep its place for ever.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(patience));
        match &self.app.tls {
            None => self.serve(stream, None).await,
            Some(tls) => match timeout(patience, tls.accept(stream)).await {
                Ok(Ok((stream, peer))) => self.serve(stream, peer).await,
                Ok(Err(error)) => tracing::debug!(event = "handshake_failed", %error),
                Err(_) => tracing::debug!(event = "handshake_too_slow"),
            },
        }
    }

    async fn serve(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin, peer: Option<Peer>) {
        const HYPER_BUFFER_MIN: usize = 8192;
        let (app, patience) = (&self.app, self.app.patience());
        let service = service_fn(|request| self.answer(request, peer.clone()));
        let mut http = http1::Builder::new();
        // Far past the limit, hyper itself answers 431, with no body.
        http.timer(TokioTimer::new())
            .header_read_timeout(patience)
            .keep_alive(!self.connection.is_spare)
            .max_buf_size(HYPER_BUFFER_MIN + 2 * app.gate.settings().server.header_bytes);
        let ended = {
            let mut served = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            let stopping = app.stopping.child_token();
            let grace = async {
                stopping.cancelled().await;
                tokio::time::sleep(GRACE).await;
            };
            tokio::select! {
                biased;
                ended = served.as_mut() => ended,
                () = grace => {
                    served.as_mut().graceful_shutdown();
                    served.await
                }
            }
        };
        if let Err(error) = ended {
            tracing::debug!(event = "connection_ended", %error);
            if !error.is_parse() {
                return;
            }
        }
        app.stopping.run_until_cancelled(timeout(patience, linger(stream))).await;
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        peer: Option<Peer>,
    ) -> Result<Response, Infallible> {
        let most = self.app.gate.settings().server.header_bytes;
        let headers =
            request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
        if headers.sum::<usize>() > most {
            let detail =
                format!("the headers are larger than {most} bytes (`server.header_bytes`)");
            let problem = Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, detail);
            return Ok(problem_response(&problem));
        }
        request.extensions_mut().insert(self.connection.clone());
        if let Some(peer) = peer {
            request.extensions_mut().insert(peer);
        }
        self.connection.begin_request();
        let mut response = self.router.call(request).await?;
        self.connection.end_request();
        if self.app.stopping.is_cancelled() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(self.count_until_sent(response).await)
    }

    async fn count_until_sent(&self, response: Response) -> Response {
        if response.body().size_hint().exact().is_none_or(|bytes| bytes <= SMALL_ANSWER_BYTES) {
            return response;
        }
        let (head, body) = response.into_parts();
        // A body of a known size is already in memory, so this neither waits nor fails.
        let answer = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let (answer, was_full) = self.app.connections.hold_answer(&self.connection, answer);
        if was_full {
            self.app.metrics.shed("answer_bytes");
        }
        Response::from_parts(head, Body::from(answer))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.app.connections.remove(&self.connection);
    }
}

/// Throws away what the client still sends. Closing with a request unread would reset the
/// connection, and the client would see a broken pipe instead of its refusal.
async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    _ = stream.shutdown().await;
    let mut discarded = vec![0; 16 << 10];
    while let Ok(Ok(1..)) = timeout(LINGER, stream.read(&mut discarded)).await {}
}
