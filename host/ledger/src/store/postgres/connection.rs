//! Reaching a Postgres server, and waiting for its answers.

use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Fuse, FusedFuture, select, select_ok};
use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::remote::{require_setting, too_slow};
use crate::store::tls;
use crate::{Error, Options, Result};

/// Watches the sockets. Callers wait on their own threads, whether or not those have a runtime.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
});

type Answer<T> = std::result::Result<T, tokio_postgres::Error>;

pub(super) struct Server {
    /// Tried all at once.
    hosts: Vec<Config>,
    tls: Option<MakeRustlsConnect>,
    options: Options,
}

pub(super) struct Connection {
    client: Client,
    /// Polled by whoever waits, after their requests, so that those leave together.
    socket: Fuse<BoxFuture<'static, Answer<()>>>,
    pub(super) timeout: Duration,
    /// What the server's clock last said, and when that was heard.
    heard_time: Option<(SystemTime, Instant)>,
}

impl Server {
    pub(super) fn new(url: &str, options: &Options) -> Result<Self> {
        let (url, root, any_name) = without_libpq_options(url);
        let mut config = parse(&url)?;
        let is_local = is_local(&config);
        // `prefer`, the default, would let whoever is on the path choose plain text.
        if config.get_ssl_mode() == SslMode::Prefer {
            config.ssl_mode(if is_local && root.is_none() && options.root_certificate.is_none() {
                SslMode::Disable
            } else {
                SslMode::Require
            });
        }
        let tls = match config.get_ssl_mode() {
            SslMode::Disable => None,
            _ => Some(tls::client(
                root.as_ref().or(options.root_certificate.as_ref()).map(PathBuf::as_path),
                any_name,
            )?),
        };
        // The driver tries hosts in order, so one that is silent would hide the primary for good.
        let hosts = match config.get_target_session_attrs() {
            TargetSessionAttrs::ReadWrite => {
                let alone = |url: &String| Ok(parse(url)?.ssl_mode(config.get_ssl_mode()).clone());
                for_each_host(&url).iter().map(alone).collect::<Result<_>>()?
            }
            _ => vec![config],
        };
        Ok(Self { hosts, tls: tls.map(MakeRustlsConnect::new), options: options.clone() })
    }

    pub(super) fn connect(&self, timeout: Duration) -> Result<Connection> {
        let reach = async |host: &Config| {
            Ok(match &self.tls {
                Some(tls) => {
                    let (client, socket) = host.connect(tls.clone()).await?;
                    (client, socket.boxed())
                }
                None => {
                    let (client, socket) = host.connect(tokio_postgres::NoTls).await?;
                    (client, socket.boxed())
                }
            })
        };
        let first = select_ok(self.hosts.iter().map(|host| Box::pin(reach(host))));
        let ((client, socket), _) = wait(timeout, first)?;
        let mut connection =
            Connection { client, socket: socket.fuse(), timeout, heard_time: None };
        let found = connection.values("SHOW synchronous_commit; SHOW fsync")?;
        let [commit, fsync] = &found[..] else {
            return Err(crate::damaged("a setting is missing"));
        };
        let durable = ["on", "local", "remote_write", "remote_apply"];
        require_setting(&self.options, "synchronous_commit", commit, &durable)?;
        require_setting(&self.options, "fsync", fsync, &["on"])?;
        Ok(connection)
    }
}

fn parse(url: &str) -> Result<Config> {
    url.parse().map_err(|error| {
        Error::Incompatible(format!("`ledger.url` is not a Postgres URL: {}", explain(&error)))
    })
}

/// The URL with each one of its hosts alone.
fn for_each_host(url: &str) -> Vec<String> {
    let start = url.find('@').map(|at| at + 1).or(url.find("://").map(|at| at + 3));
    let (login, rest) = url.split_at(start.unwrap_or(0));
    let (hosts, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    hosts.split(',').map(|host| [login, host, rest].concat()).collect()
}

/// The URL as the driver takes it, its `sslrootcert`, and whether its `sslmode` is `verify-ca`.
fn without_libpq_options(url: &str) -> (String, Option<PathBuf>, bool) {
    let Some((place, query)) = url.rsplit_once('?') else { return (url.into(), None, false) };
    let (mut kept, mut root, mut any_name) = (Vec::new(), None, false);
    for pair in query.split('&') {
        match pair.split_once('=') {
            Some(("sslrootcert", "system")) => {}
            Some(("sslrootcert", path)) => {
                root = Some(percent_decode_str(path).decode_utf8_lossy().as_ref().into())
            }
            Some(("sslmode", mode @ ("verify-ca" | "verify-full"))) => {
                any_name = mode == "verify-ca";
                kept.push("sslmode=require");
            }
            _ => kept.push(pair),
        }
    }
    (format!("{place}?{}", kept.join("&")), root, any_name)
}

impl Connection {
    pub(super) fn ask<T>(
        &mut self,
        timeout: Duration,
        ask: impl AsyncFnOnce(&Client) -> Answer<T>,
    ) -> Result<T> {
        let Self { client, socket, .. } = self;
        wait(timeout, async {
            match select(pin!(ask(client)), socket).await {
                Either::Left((answer, _)) => answer,
                Either::Right((ended, asking)) => ended.and(asking.await),
            }
        })
    }

    pub(super) fn note_server_time(&mut self, time: SystemTime) {
        self.heard_time = Some((time, Instant::now()));
    }

    /// What the server's clock says now, or a little less.
    pub(super) fn server_time(&self) -> Option<SystemTime> {
        self.heard_time.map(|(time, heard)| time + heard.elapsed())
    }

    /// Whether the server is known to have closed it.
    pub(super) fn is_closed(&mut self) -> bool {
        _ = (&mut self.socket).now_or_never();
        self.socket.is_terminated()
    }

    /// The first column of each row of each statement.
    pub(super) fn values(&mut self, sql: &str) -> Result<Vec<String>> {
        let messages = self.ask(self.timeout, async |client| client.simple_query(sql).await)?;
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(Into::into),
            _ => None,
        };
        Ok(messages.iter().filter_map(first).collect())
    }

    pub(super) fn number(&mut self, sql: &str) -> Result<u64> {
        let last = self.values(sql)?.pop().and_then(|value| value.parse().ok());
        last.ok_or_else(|| crate::damaged("a number is missing"))
    }
}

/// A `hostaddr` is connected to in place of its host's name.
fn is_local(config: &Config) -> bool {
    let is_local_name = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local_name)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn wait<T>(timeout: Duration, work: impl Future<Output = Answer<T>>) -> Result<T> {
    let _inside = RUNTIME.as_ref().map_err(|error| Error::Unavailable(error.to_string()))?.enter();
    // A caller inside a task of its own runtime must not have that task's budget run out here.
    let work = tokio::task::unconstrained(tokio::time::timeout(timeout, work));
    Ok(pollster::block_on(work).map_err(|_| too_slow())??)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Unavailable(explain(&error))
    }
}

/// Without the server's detail, which may quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

#[test]
fn a_server_is_local_only_if_its_address_is() {
    let is_at_home = |place| is_local(&parse(&format!("postgres://u@{place}")).unwrap());
    assert!(is_at_home("localhost/db") && is_at_home("localhost/db?hostaddr=127.0.0.1"));
    assert!(!is_at_home("db.test/db") && !is_at_home("localhost/db?hostaddr=192.0.2.1"));
}
