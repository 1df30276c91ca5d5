//! Takes connections, within limits on their number, their headers and their pace.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::Response;
use futures_util::future::select_all;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use oncegate::Error;
use oncegate_api::Problem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::App;
use crate::apis::under_name;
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

/// A port that has been taken.
pub(crate) struct Listener {
    socket: std::net::TcpListener,
    pub(crate) address: SocketAddr,
    /// The API that it serves at its root. It then serves nothing else.
    api: Option<Arc<str>>,
}

/// What the requests of one connection share.
struct Link {
    app: Arc<App>,
    router: TowerToHyperService<Router>,
    connection: Arc<Connection>,
    api: Option<Arc<str>>,
}

impl Listener {
    /// `has_tls` says whether credentials are encrypted on their way, by this server or by a proxy.
    pub(crate) fn bind(address: &str, has_tls: bool, api: Option<&str>) -> oncegate::Result<Self> {
        let unusable = |cause| Error::Invalid(format!("cannot listen on {address}: {cause}"));
        let addresses: Vec<_> = address.to_socket_addrs().map_err(unusable)?.collect();
        if !has_tls && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(Error::Invalid(format!(
                "{address} is beyond loopback, where credentials need TLS; set \
                 `server.tls_certificate` and `server.tls_key`, or `server.behind_tls_proxy = true`"
            )));
        }
        let socket = std::net::TcpListener::bind(&addresses[..]).map_err(unusable)?;
        socket.set_nonblocking(true).map_err(unusable)?;
        _ = socket2::SockRef::from(&socket).listen(BACKLOG);
        let address = socket.local_addr().map_err(unusable)?;
        Ok(Self { socket, address, api: api.map(Into::into) })
    }
}

pub(crate) async fn run(
    listeners: Vec<Listener>,
    app: &Arc<App>,
    router: Router,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut ports = Vec::new();
    for Listener { socket, api, .. } in listeners {
        ports.push((TcpListener::from_std(socket)?, api));
    }
    // An evicted connection keeps its socket until its task has run, which accepting could outpace.
    let sockets_max = app.gate.settings().server.connections.saturating_add(SPARES_MAX + 1);
    let sockets = Arc::new(Semaphore::new(sockets_max));
    let (tasks, mut stop) = (TaskTracker::new(), pin!(stop));
    let serve = |socket, stream, api| {
        let (connection, was_full) = app.connections.add();
        if was_full {
            app.metrics.shed("connections");
        }
        let Some(connection) = connection else { return };
        let router = TowerToHyperService::new(router.clone());
        let link = Link { app: app.clone(), router, connection, api };
        tasks.spawn(async move {
            link.connection.evicted.run_until_cancelled(link.open(stream)).await;
            drop(socket);
        });
    };
    loop {
        // The first that is ready wins, so they take turns at being first.
        ports.rotate_left(1);
        let next = async {
            let socket = sockets.clone().acquire_owned().await;
            let accepting = ports.iter().map(|(port, _)| Box::pin(port.accept()));
            let (accepted, index, _) = select_all(accepting).await;
            (socket, accepted, ports.get(index).and_then(|(_, api)| api.clone()))
        };
        tokio::select! {
            () = &mut stop => break,
            (socket, accepted, api) = next => match accepted {
                Ok((stream, _)) => serve(socket.ok(), stream, api),
                Err(error) => {
                    tracing::error!(event = "accept_failed", %error);
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    for (port, api) in ports {
        for stream in queued(port).unwrap_or_default() {
            serve(sockets.clone().try_acquire_owned().ok(), stream, api.clone());
        }
    }
    tracing::info!(event = "stopping");
    app.stopping.cancel();
    tasks.close();
    _ = timeout(DRAIN, tasks.wait()).await;
    Ok(())
}

/// Closes the listener, after taking the connections that wait in the system's queue and would be reset.
fn queued(listener: TcpListener) -> io::Result<Vec<TcpStream>> {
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
        if let Some(api) = &self.api {
            match under_name(api, request.uri()) {
                Ok(uri) => *request.uri_mut() = uri,
                Err(problem) => return Ok(problem_response(&problem)),
            }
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
