//! Oncegate's HTTP server: the API, identity, pages and webhooks. All are thin: only the gate decides.
//!
//! This crate is a part of the `oncegate` command. Its interfaces are the routes, not these types.

mod admission;
mod apis;
mod body;
mod connections;
mod hosted;
mod housekeeping;
mod identity;
mod lane;
mod listen;
mod memory;
mod metrics;
mod operations;
mod pages;
mod probes;
mod routes;
mod tls;
mod watch;
mod webhooks;

pub use webhooks::start_following;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use oncegate::{Error, Gate, Result, Site};
use oncegate_executor::blocking;
use oncegate_mcp::hosted::Hosted;
use tokio_util::sync::CancellationToken;

use listen::Listener;
pub use watch::read_watched;

/// Which routes a server has.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// All of them, and all that the settings ask for besides.
    Everything,
    /// The approval pages and the webhooks that announce them, for an MCP proxy on a laptop.
    Pages,
}

/// A server that has its ports and has checked its settings.
pub struct Server {
    listeners: Vec<Listener>,
    app: Arc<App>,
    webhooks: Vec<webhooks::Sender>,
    watches: Vec<watch::PolicyWatch>,
}

/// What all requests share.
struct App {
    gate: Gate,
    scope: Scope,
    /// Where relative paths in the settings start.
    dir: PathBuf,
    site: Site,
    /// Tells this gate from others on the same host.
    fingerprint: oncegate::Digest,
    /// The origin of the socket itself, which `site` may hide behind a name or a proxy.
    url: String,
    tls: Option<tls::Tls>,
    identities: identity::Identities,
    connections: connections::Connections,
    admission: admission::Admission,
    metrics: metrics::Metrics,
    upstreams: Hosted,
    apis: oncegate_egress::Apis,
    stopping: CancellationToken,
}

impl Server {
    /// Listens on `address`. Beyond loopback, that needs TLS here or in a proxy.
    pub fn bind(gate: &Gate, dir: &Path, address: &str, scope: Scope) -> Result<Self> {
        let settings = gate.settings();
        let is_whole = scope == Scope::Everything;
        let tls = if is_whole { tls::Tls::load(settings, dir)? } else { None };
        if settings.audit.archive_to.is_some() && settings.audit.archive_after_seconds.is_none() {
            return Err(Error::Invalid(
                "`audit.archive_to` needs `audit.archive_after_seconds`".into(),
            ));
        }
        let has_tls = tls.is_some() || settings.server.behind_tls_proxy;
        let listener = Listener::bind(address, has_tls, None)?;
        let address = listener.address;
        let mut listeners = vec![listener];
        for (name, api) in settings.apis.iter().filter(|_| is_whole) {
            if let Some(own) = &api.listen {
                let listener = Listener::bind(own, has_tls, Some(name));
                let blame = |error| Error::Invalid(format!("`apis.{name}.listen`: {error}"));
                listeners.push(listener.map_err(blame)?);
            }
        }

        let scheme = if tls.is_some() { "https" } else { "http" };
        let public_url = settings.server.public_url.as_deref().filter(|_| is_whole);
        let site = site(public_url, scheme, address)?;
        let app = Arc::new(App {
            gate: gate.clone(),
            scope,
            dir: dir.into(),
            fingerprint: oncegate::Digest::of(gate.admin().brief_status()?.issuer),
            url: format!("{scheme}://{address}"),
            tls,
            identities: identity::Identities::new(settings, &site.origin)?,
            connections: connections::Connections::new(&settings.server),
            admission: admission::Admission::new(&settings.server),
            metrics: metrics::Metrics::new(),
            apis: oncegate_egress::Apis::new(gate)?,
            upstreams: Hosted::new(gate, &site.origin)?,
            site,
            stopping: CancellationToken::new(),
        });

        let meter = app.metrics.decisions.clone();
        gate.observe(move |operation, tool, decision| meter.count(operation, tool, decision));

        Ok(Self {
            listeners,
            webhooks: webhooks::Sender::all(&app)?,
            watches: if is_whole { watch::PolicyWatch::start(gate, dir)? } else { Vec::new() },
            app,
        })
    }

    /// Where it listens, as a URL.
    pub fn url(&self) -> &str {
        &self.app.url
    }

    /// Where people reach its pages.
    pub fn origin(&self) -> &str {
        &self.app.site.origin
    }

    /// Serves until `stop` is ready, and then finishes the requests that it has begun.
    pub async fn run(self, stop: impl Future<Output = ()>) -> std::io::Result<()> {
        let Self { listeners, app, webhooks, watches } = self;
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn(housekeeping::run(app.clone()));
        tasks.spawn(housekeeping::compile_ahead(app.clone()));
        if app.scope == Scope::Everything {
            tasks.spawn(housekeeping::keep_log(app.clone()));
            tasks.spawn(housekeeping::prune(app.clone()));
        }
        tasks.extend(webhooks.into_iter().map(webhooks::Sender::run));
        tasks.extend(watches.into_iter().map(|watch| watch.run(app.clone())));
        let checks = tokio::spawn(identity::keep_checking(app.clone()));
        listen::run(listeners, &app, router(&app), stop).await?;
        _ = checks.await;
        app.upstreams.close();
        let used = app.identities.uses.take_new();
        // Only `key list` shows these, so a ledger that is away is no failure.
        _ = app.with_gate(move |gate| gate.admin().note_keys_used(&used)).await;
        if app.scope == Scope::Everything {
            oncegate_mcp::stop_upstreams().await;
        }
        Ok(())
    }
}

fn router(app: &Arc<App>) -> axum::Router {
    let mut routes = routes::Routes::new(app);
    pages::mount(&mut routes);
    if app.scope == Scope::Everything {
        oncegate_api::each_operation(&mut routes);
        probes::mount(&mut routes);
        hosted::mount(&mut routes);
        apis::mount(&mut routes);
    }
    routes.finish(pages::not_found)
}

/// Passkeys work on `localhost` but never on an IP address.
fn site(public_url: Option<&str>, scheme: &str, address: SocketAddr) -> Result<Site> {
    let local = format!("{scheme}://localhost:{}", address.port());
    let url = url::Url::parse(public_url.unwrap_or(&local)).ok();
    let url = url.filter(|url| url.path() == "/" && matches!(url.scheme(), "http" | "https"));
    let site =
        url.and_then(|url| Some(Site::new(url.origin().ascii_serialization(), url.host_str()?)));
    site.ok_or_else(|| {
        Error::Invalid(
            "`server.public_url` must be an origin, such as https://gate.example.com".into(),
        )
    })
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(cause.to_string())
}

/// For identity providers and webhooks. It is made at its first use, since reading the system's
/// roots is much of a start. A redirect could carry a message somewhere that nobody named.
fn http_client() -> std::result::Result<&'static reqwest::Client, String> {
    static CLIENT: LazyLock<std::result::Result<reqwest::Client, String>> = LazyLock::new(|| {
        reqwest::Client::builder()
            .proxy(oncegate::https_only_proxy())
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(oncegate_api::explain)
    });
    CLIENT.as_ref().map_err(Clone::clone)
}

impl App {
    /// Without a public URL, a client on this host may use the gate's name or its address.
    fn origins(&self) -> impl Iterator<Item = &String> {
        [&self.site.origin]
            .into_iter()
            .chain(self.gate.settings().server.public_url.is_none().then_some(&self.url))
    }

    /// How long a client may keep the server waiting, and the server a client that needs room.
    fn patience(&self) -> Duration {
        Duration::from_secs(self.gate.settings().server.client_timeout_seconds.into())
    }

    async fn with_gate<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Gate) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let gate = self.gate.clone();
        blocking(move || work(&gate)).await
    }
}
