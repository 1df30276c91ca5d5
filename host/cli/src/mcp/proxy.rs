//! `mcp`: the proxy on standard input and output, which carry nothing but the protocol.

use anyhow::Result;
use clap::Args;
use oncegate::settings::McpFeature;
use oncegate::{Caller, Identity, Role, TaskId};
use oncegate_api::{self as api, Connection};
use oncegate_mcp::oauth::Account;

use crate::address_space;
use crate::commands::serve::{log, stop_signal};
use crate::options::{GlobalOptions, McpServer, UserContext, account};
use crate::output::Status;

#[derive(Args)]
pub(super) struct Proxy {
    /// The person on whose behalf the agent acts; by default this account's name
    #[arg(long)]
    user: Option<String>,
    /// The agent's name; by default mcp
    #[arg(long)]
    agent: Option<String>,
    /// The task that the calls belong to; by default the user's and agent's standing task
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    #[command(flatten)]
    context: UserContext,
    /// Let through more than tools: resources, prompts, completions, logging, roots or sampling
    #[arg(long, value_name = "FEATURE", value_delimiter = ',', value_parser = feature)]
    pass: Vec<McpFeature>,
    /// Hide and refuse a changed tool even if the settings say otherwise
    #[arg(long)]
    withhold_changed_tools: bool,
    /// The server's name for approvers, such as staging; an approval is good only there
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Hold a call for this long while it waits for a person, if the client cannot open links
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
    #[command(flatten)]
    server: McpServer,
}

pub(super) fn run(options: &GlobalOptions, proxy: &Proxy) -> Result<Status> {
    let settings = options.settings()?;
    let _log = log::start(&settings.server.log_level)?;
    let mut upstream = proxy.server.settings(&settings)?;
    upstream.pass.extend(&proxy.pass);
    upstream.wait_seconds = proxy.wait.unwrap_or(upstream.wait_seconds);
    // These variables are the ones that the client has chosen for this server.
    upstream.inherit_env.get_or_insert(true);
    upstream.withhold_changed_tools |= proxy.withhold_changed_tools;
    let mut caller = Caller::new(
        proxy.user.clone().unwrap_or_else(account),
        proxy.agent.as_deref().unwrap_or("mcp"),
    )
    .permissions(&proxy.context.permissions);
    caller.attributes = proxy.context.attributes()?;
    caller.permissions.iter().try_for_each(|permission| oncegate::check_permission(permission))?;

    let runtime = address_space::runtime()?;
    let gate = match options.server {
        Some(_) => options.connect()?,
        None => {
            let gate = options.open()?;
            let origin =
                crate::commands::local_pages::start(&gate, &options.dir, runtime.handle())?;
            tracing::info!(
                event = "listening",
                pages = origin,
                invite = "oncegate person invite NAME"
            );
            Connection::local(&gate, Identity::new("mcp", [Role::Executor]), Some(&origin))
        }
    };
    gate.send::<api::GetStatus>("", api::wire::Nothing {})?;
    if let Some(id) = proxy.task {
        let task = gate.send::<api::GetTask>(&id.to_string(), api::wire::Nothing {})?;
        caller.user = proxy.user.clone().unwrap_or(task.user);
        caller.agent = proxy.agent.clone().unwrap_or(task.agent);
        if caller.permissions.is_empty() {
            caller.permissions = task.permissions;
        }
    }
    if caller.permissions.is_empty() {
        caller.permissions.push("*:*".into());
    }

    let named = proxy.target.clone().or_else(|| proxy.server.upstream.clone());
    let target = named.unwrap_or_else(|| oncegate_mcp::default_target(&gate, &upstream));
    tracing::info!(event = "proxying", server = target);
    let name = proxy.server.upstream.as_deref().unwrap_or_default();
    let upstream = Account::new(name, upstream, gate.gate(), &caller.user);
    let task = proxy.task.map(|id| id.to_string());
    let served = runtime.block_on(async {
        let stop = stop_signal()?;
        tokio::select! {
            served = oncegate_mcp::serve_stdio(gate.clone(), caller, task, upstream, target, settings.server.body_bytes) => served,
            () = stop => Ok(()),
        }
    });
    runtime.block_on(oncegate_mcp::stop_upstreams());
    // A thread may still be waiting for standard input.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    Ok(served.map(|()| Status::Success)?)
}

fn feature(name: &str) -> Result<McpFeature, serde_json::Error> {
    serde_json::from_value(name.into())
}
