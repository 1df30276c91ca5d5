//! `mcp`: the proxy on standard input and output, which carry nothing but the protocol.

use anyhow::{Context as _, Result};
use clap::Args;
use oncegate::settings::{McpFeature, Upstream};
use oncegate::{Caller, Identity, Role, Settings};
use oncegate_server::{Connection, Scope, Server, api, mcp};

use super::serve::{Announced, log_as_json, stop_signal};
use super::{Context, account};
use crate::arguments::Cli;
use crate::output::Status;

#[derive(Args)]
pub(crate) struct Mcp {
    /// The person on whose behalf the agent acts; by default this account's name
    #[arg(long)]
    user: Option<String>,
    /// The agent's name
    #[arg(long, default_value = "mcp")]
    agent: String,
    #[command(flatten)]
    context: Context,
    /// Let through more than tools: resources, prompts, completions, logging, roots or sampling
    #[arg(long, value_name = "FEATURE", value_delimiter = ',', value_parser = feature)]
    pass: Vec<McpFeature>,
    /// Hide and refuse a tool whose definition is not the one that the policy records
    #[arg(long)]
    withhold_changed_tools: bool,
    #[command(flatten)]
    target: Target,
}

/// An MCP server.
#[derive(Args)]
#[group(id = "mcp_server", required = true, multiple = false)]
pub(crate) struct Target {
    /// The MCP server that the settings describe under [upstreams.NAME]
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// An MCP server's Streamable HTTP endpoint
    #[arg(long)]
    url: Option<String>,
    /// An MCP server's command and its arguments
    #[arg(last = true)]
    command: Vec<String>,
}

impl Target {
    pub(crate) fn settings(&self, settings: &Settings) -> Result<Upstream> {
        if let Some(name) = &self.upstream {
            return settings
                .upstreams
                .get(name)
                .cloned()
                .with_context(|| format!("the settings have no [upstreams.{name}]"));
        }
        let mut upstream = Upstream::default();
        (upstream.command, upstream.url) = (self.command.clone(), self.url.clone().map(Into::into));
        Ok(upstream)
    }
}

pub(crate) fn run(cli: &Cli, proxy: &Mcp) -> Result<Status> {
    let settings = cli.settings()?;
    log_as_json(&settings.server.log_level)?;
    let mut upstream = proxy.target.settings(&settings)?;
    upstream.pass.extend(&proxy.pass);
    upstream.withhold_changed_tools |= proxy.withhold_changed_tools;
    let mut caller = Caller::new(proxy.user.clone().unwrap_or_else(account), &proxy.agent)
        .permissions(&proxy.context.permissions);
    caller.attributes = proxy.context.attributes()?;
    caller.permissions.iter().try_for_each(|permission| oncegate::check_permission(permission))?;
    if caller.permissions.is_empty() {
        caller.permissions.push("*:*".into());
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let (gate, _announced) = match cli.server {
        Some(_) => (cli.connect()?, None),
        None => {
            let gate = cli.open()?;
            // Any free port, since several proxies may share one gate. A passkey works on all.
            let pages = Server::bind(&gate, &cli.dir, "127.0.0.1:0", Scope::Pages)?;
            let (origin, executor) =
                (pages.origin().to_owned(), Identity::new("mcp", [Role::Executor]));
            tracing::info!(
                event = "listening",
                pages = origin,
                invite = "oncegate person invite NAME"
            );
            runtime.spawn(pages.run(std::future::pending()));
            (
                Connection::local(&gate, executor, Some(&origin)),
                Some(Announced::new(&cli.dir, &origin)),
            )
        }
    };
    gate.send::<api::GetStatus>("", api::wire::Nothing {})?;
    let served = runtime.block_on(async {
        let stop = stop_signal()?;
        tokio::select! {
            served = mcp::serve_stdio(gate.clone(), caller, upstream, settings.server.body_bytes) => served,
            () = stop => Ok(()),
        }
    });
    // A thread may still be waiting for standard input.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    Ok(served.map(|()| Status::Success)?)
}

fn feature(name: &str) -> Result<McpFeature, serde_json::Error> {
    serde_json::from_value(name.into())
}
