//! `serve`.

mod first_run;
pub(crate) mod log;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use first_run::{FirstRun, section};
use oncegate::{Actor, Error, Gate, PolicySource};
use oncegate_server::{Scope, Server};
use serde_json::json;

use crate::address_space;
use crate::options::{GlobalOptions, ORIGIN_FILE, account};
use crate::output::{Output, Status};

#[derive(Args)]
pub(crate) struct Serve {
    /// An address and a port; by default 127.0.0.1:8470
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

pub(crate) fn run(options: &GlobalOptions, serve: &Serve, out: Output) -> Result<Status> {
    options.require_local()?;
    let settings = options.settings()?;
    let _log = log::start(&settings.server.log_level)?;
    let watched = settings.watched_layers().into_iter().map(|(layer, file, module)| {
        let module = module.map(|module| options.dir.join(module));
        oncegate_server::read_watched(&options.dir.join(file), module.as_deref(), &settings.limits)
            .map(|source| source.in_layer(layer))
    });
    let watched = watched.collect::<Result<Vec<_>, _>>()?.into_iter().next();
    // A database that others share must not get the example policy from a replica that starts early.
    let is_own_ledger = settings.ledger.url.reveal().starts_with("sqlite:");
    let first_policy = watched.or_else(|| is_own_ledger.then(PolicySource::example));
    let address = serve.listen.clone().unwrap_or_else(|| settings.server.listen.clone());
    let builder = Gate::builder().settings(settings);
    let gate = match first_policy {
        Some(policy) => builder.open_or_init(&options.dir, &policy)?,
        None => match builder.open(&options.dir) {
            Err(Error::NoGate(_)) => bail!(
                "the database holds no gate yet; make one with `oncegate init --policy FILE`, or \
                 set `server.watch_policy`"
            ),
            opened => opened?,
        },
    };
    let gate = gate.acting_as(Actor::operator(&account()));
    let server = Server::bind(&gate, &options.dir, &address, Scope::Everything)?;
    let runtime = address_space::runtime()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let _announced = Announced::new(&options.dir, server.origin());
    // Said once the policy is compiled, so that the first request does not wait for that.
    _ = gate.active_policy().inspect_err(|error| tracing::error!(event = "policy_fault", %error));
    greet(&gate, &server, &options.dir, out)?;
    tracing::info!(event = "listening", url = server.url());
    runtime.block_on(server.run(stop))?;
    runtime.shutdown_timeout(std::time::Duration::from_secs(3));
    Ok(Status::Success)
}

fn greet(gate: &Gate, server: &Server, dir: &Path, out: Output) -> Result<Status> {
    let warnings = super::state::warnings(&gate.admin().status()?);
    for warning in &warnings {
        tracing::warn!(event = "status_warning", warning);
    }
    let mut first = FirstRun::default();
    let first_lines = if out.json || io::stdout().is_terminal() {
        first = FirstRun::make(gate, server)?;
        first.lines()
    } else {
        FirstRun::make_in_file(gate, server, dir)?
    };
    let keys = BTreeMap::from_iter(first.keys.iter().map(|(identity, key)| (&identity.name, key)));
    let greeting = json!({
        "warnings": warnings,
        "url": server.url(),
        "pages": server.origin(),
        "keys": keys,
        "curl": first.curl,
        "invitation": first.invitation,
    });
    let heading = vec![
        format!("Oncegate is listening on {}", server.url()),
        format!("Approvals are at {}", server.origin()),
    ];
    out.show(&greeting, || [heading, section("Warning:", warnings), first_lines].concat())
}

pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()> + use<>> {
    let (mut interrupt, mut terminate) = cfg_select! {
        unix => {{
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        }}
        _ => { (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?) }
    };
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

/// Lets other commands print links to this server, for as long as it lives.
struct Announced(PathBuf, String);

impl Announced {
    fn new(dir: &Path, origin: &str) -> Self {
        // A replica's directory may be read-only; its settings then name the origin.
        _ = std::fs::write(dir.join(ORIGIN_FILE), origin);
        Self(dir.join(ORIGIN_FILE), origin.into())
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        if std::fs::read_to_string(&self.0).is_ok_and(|origin| origin == self.1) {
            _ = std::fs::remove_file(&self.0);
        }
    }
}
