//! `serve`, and what it shows on its first run.

pub(crate) mod log;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use oncegate::{Actor, Gate, Identity, PolicySource, Role};
use oncegate_server::{Scope, Server};
use serde_json::json;

use crate::address_space;
use crate::options::{GlobalOptions, ORIGIN_FILE, account};
use crate::output::{Output, Status, table};

const EXAMPLE_CALL: &str = r#"{"tool": "create_refund", "arguments": {"order_id": "0018", "amount": 18, "currency": "CNY"}}"#;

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
    let watched = settings.server.watch_policy.as_ref().map(|file| {
        let module = settings.server.watch_module.as_ref().map(|module| options.dir.join(module));
        oncegate_server::read_watched(&options.dir.join(file), module.as_deref(), &settings.limits)
    });
    let first_policy = watched.transpose()?.unwrap_or_else(PolicySource::example);
    let address = serve.listen.clone().unwrap_or_else(|| settings.server.listen.clone());
    let gate = Gate::builder().settings(settings).open_or_init(&options.dir, &first_policy)?;
    let gate = gate.acting_as(Actor::operator(&account()));
    let server = Server::bind(&gate, &options.dir, &address, Scope::Everything)?;
    let runtime = address_space::runtime()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let _announced = Announced::new(&options.dir, server.origin());
    // Said once the policy is compiled, so that the first request does not wait for that.
    _ = gate.active_policy().inspect_err(|error| tracing::error!(event = "policy_fault", %error));
    greet(&gate, &server, out)?;
    tracing::info!(event = "listening", url = server.url());
    runtime.block_on(server.run(stop))?;
    runtime.shutdown_timeout(std::time::Duration::from_secs(3));
    Ok(Status::Success)
}

fn greet(gate: &Gate, server: &Server, out: Output) -> Result<Status> {
    let (url, identity) = (server.url(), &gate.settings().identity);
    let mut keys = Vec::new();
    if identity.jwks_url.is_none() && identity.workloads.is_empty() && gate.keys()?.is_empty() {
        let mut agent = Identity::new("agent", [Role::Agent]);
        (agent.user, agent.permissions) = (Some(account()), vec!["*:*".into()]);
        let operator = Identity::new("operator", [Role::Operator, Role::Auditor]);
        for identity in [operator, Identity::new("app", [Role::Issuer, Role::Executor]), agent] {
            keys.push((gate.add_key(&identity, None)?.key, identity));
        }
    }
    let is_example =
        !keys.is_empty() && gate.status()?.policy_version == PolicySource::example().version();
    let curl = match &keys[..] {
        [.., (agent, _)] if is_example => Some(format!(
            "curl {url}/v1/propose -H 'Authorization: Bearer {agent}' -d '{EXAMPLE_CALL}'"
        )),
        [(operator, _), ..] => {
            Some(format!("curl {url}/v1/status -H 'Authorization: Bearer {operator}'"))
        }
        [] => None,
    };
    let invitation = first_invitation(gate, server.origin())?;
    let by_name: std::collections::BTreeMap<_, _> =
        keys.iter().map(|(key, identity)| (&identity.name, key)).collect();
    let warnings = super::state::warnings(&gate.status()?);
    for warning in &warnings {
        tracing::warn!(event = "status_warning", warning);
    }
    let greeting = json!({"warnings": warnings, "url": url, "pages": server.origin(), "keys": by_name, "curl": curl, "invitation": invitation});
    out.show(&greeting, || {
        let mut lines = vec![
            format!("Oncegate is listening on {url}"),
            format!("Approvals are at {}", server.origin()),
        ];
        let mut section = |title: &str, body: Vec<String>| {
            lines.extend(
                (!body.is_empty())
                    .then(|| [vec![String::new(), title.into()], body].concat())
                    .into_iter()
                    .flatten(),
            );
        };
        let rows = keys.iter().map(|(key, identity)| {
            let roles: Vec<_> = identity.roles.iter().map(|role| role.as_str()).collect();
            [format!("  {}", roles.join(", ")), key.clone()]
        });
        section("First keys, shown only this once:", table(rows));
        section(
            "Create your passkey, to approve calls (the link works once):",
            invitation.iter().map(|link| format!("  {link}")).collect(),
        );
        section("Warning:", warnings.iter().map(|warning| format!("  {warning}")).collect());
        section("Try it:", curl.iter().map(|line| format!("  {line}")).collect());
        lines
    })
}

/// A link for whoever runs the gate, while nobody has been invited.
fn first_invitation(gate: &Gate, origin: &str) -> Result<Option<String>> {
    let owner = Identity::new(account(), [Role::Approver, Role::Operator, Role::Auditor]);
    let invitation = gate.people()?.is_empty().then(|| gate.invite(&owner)).transpose()?;
    Ok(invitation.map(|invitation| format!("{origin}/enrol#{}", invitation.code)))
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
