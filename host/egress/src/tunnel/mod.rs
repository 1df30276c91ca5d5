//! The proxy of a confined program. A connection is a call of the tool `connect`, and then a tunnel
//! that the gate does not read. A host that is one of `[apis]` gets none: each request to it is a call.

mod authority;
mod brakes;
mod connections;
mod head;
mod place;
mod stand_in;
mod terms;

use std::sync::Arc;
use std::time::Duration;

use authority::Authority;
use connections::{Connections, Failure, Leave};
use head::Head;
use http::StatusCode;
pub use place::{Place, is_private};
pub use terms::{OnPending, Terms};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

/// Each takes two open files, and the gate needs some for itself.
const CONNECTIONS_MAX: usize = 384;

/// One run's proxy.
pub struct Proxy {
    connections: Connections,
    /// Only if there are APIs.
    authority: Option<Authority>,
    room: Arc<Semaphore>,
}

impl Proxy {
    /// It closes its tunnels at a freeze or a revoke, for as long as the runtime lasts.
    pub fn start(terms: Terms) -> oncegate::Result<Arc<Self>> {
        let authority = (!terms.gate.settings().apis.is_empty()).then(Authority::new).transpose();
        let authority =
            authority.map_err(|error| oncegate::Error::Unavailable(error.to_string()))?;
        let room = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        let proxy = Arc::new(Self { connections: Connections::new(terms)?, authority, room });
        let following = proxy.clone();
        tokio::spawn(async move { following.connections.follow_brakes().await });
        Ok(proxy)
    }

    /// The certificate that programs inside must trust for the APIs' hosts, in PEM.
    pub fn authority(&self) -> Option<String> {
        self.authority.as_ref().map(Authority::pem)
    }

    /// Takes requests as an HTTP proxy does.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        self.accept(listener, async |proxy, stream| proxy.answer(stream).await).await;
    }

    /// Takes each connection as one to `place`.
    pub async fn forward(self: Arc<Self>, place: Place, listener: TcpListener) {
        let each = move |proxy: Arc<Self>, stream| {
            let place = place.clone();
            async move {
                if let Ok((server, leave)) = proxy.open(&place).await {
                    carry(stream, server, &leave).await;
                }
            }
        };
        self.accept(listener, each).await;
    }

    /// Takes requests for the API `name`, whose base URL inside is `url`.
    pub async fn serve_api(self: Arc<Self>, name: String, url: String, listener: TcpListener) {
        let each = move |proxy: Arc<Self>, stream| {
            let route = stand_in::Route::Own { name: name.clone(), url: url.clone() };
            async move { stand_in::serve(&proxy.connections.terms, route, stream).await }
        };
        self.accept(listener, each).await;
    }

    async fn accept<Work>(
        self: Arc<Self>,
        listener: TcpListener,
        each: impl Fn(Arc<Self>, TcpStream) -> Work,
    ) where
        Work: Future<Output = ()> + Send + 'static,
    {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = self.room.clone().acquire_owned().await else { return };
            _ = stream.set_nodelay(true);
            let work = each(self.clone(), stream);
            tokio::spawn(async move {
                work.await;
                drop(place);
            });
        }
    }

    async fn answer(&self, mut stream: TcpStream) {
        let head = match Head::read(&mut stream).await {
            Ok(head) => head,
            Err(fault) => return head::refuse(stream, StatusCode::BAD_REQUEST, fault).await,
        };
        let terms = &self.connections.terms;
        if let Some(authority) = self.authority.as_ref().filter(|_| terms.is_api(&head.place)) {
            _ = stand_in::in_hosts_place(terms, authority, head, stream).await;
            return;
        }
        match self.open(&head.place).await {
            Ok((mut server, leave)) => {
                if head.is_tunnel {
                    _ = head::accept_tunnel(&mut stream).await;
                }
                _ = server.write_all(&head.onward).await;
                carry(stream, server, &leave).await;
            }
            Err(Failure::Refused(reason)) => {
                head::refuse(stream, StatusCode::FORBIDDEN, &reason).await
            }
            Err(Failure::Unreachable(reason)) => {
                head::refuse(stream, StatusCode::BAD_GATEWAY, &reason).await
            }
        }
    }

    async fn open(&self, place: &Place) -> Result<(TcpStream, Leave), Failure> {
        let opened = self.connections.open(place).await;
        if let Err(Failure::Refused(reason)) = &opened {
            (self.connections.terms.on_refusal)(reason);
        }
        opened
    }
}

async fn carry(mut program: TcpStream, mut server: TcpStream, leave: &Leave) {
    _ = server.set_nodelay(true);
    tokio::select! {
        biased;
        () = leave.withdrawn() => {}
        _ = tokio::io::copy_bidirectional(&mut program, &mut server) => {}
    }
}
