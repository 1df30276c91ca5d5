//! `oncegate hook CLIENT`: one event from standard input, for a gate that is local or served.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use oncegate::{Decision, Identity, Role};
use oncegate_api::Connection;
use oncegate_hook::{Client, EVENT_BYTES_MAX, Terms};
use tokio_util::sync::CancellationToken;

use super::state_folder;
use crate::commands::inbox;
use crate::commands::serve::stop_signal;
use crate::options::{GlobalOptions, UserContext, account};
use crate::output::Status;
use crate::user_gate;

const PARENT_POLL: Duration = Duration::from_millis(200);

#[derive(Args, Clone)]
pub(crate) struct Flags {
    /// How long a call waits for a person before it is refused with the link
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    wait: u32,
    /// Skip the client's own permission prompt for a call that the gate allows
    #[arg(long)]
    skip_prompts: bool,
    /// Have every request answered in the gate, and none in Claude Code's own prompt
    #[arg(long)]
    ask_in_gate: bool,
    /// The person on whose behalf the agent acts; by default this account's name
    #[arg(long)]
    user: Option<String>,
    /// The agent's name; by default the client's
    #[arg(long)]
    agent: Option<String>,
    /// Where the calls run, for approvers; by default the client's name
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// With --server, a file that holds an executor's key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    context: UserContext,
}

/// An error ends the process with the status at which each client stops.
pub(super) fn answer(options: &GlobalOptions, client: Client, flags: &Flags) -> Result<Status> {
    let options = user_gate::find(options)?;
    let terms = flags.terms(&options)?;
    let key_file = flags.key_file.clone();
    let read = || Ok(oncegate::read_text(Path::new("-"), EVENT_BYTES_MAX, "an event")?);
    let connect = move |is_prompt| connect(&options, key_file.as_deref(), is_prompt);
    let reply = oncegate_hook::respond(client, &terms, read, connect);
    _ = std::io::stderr().write_all(reply.stderr.as_bytes());
    let is_printed = std::io::stdout().write_all(reply.stdout.as_bytes()).is_ok();
    Ok(if is_printed && reply.status == 0 { Status::Success } else { Status::Error })
}

impl Flags {
    fn terms(&self, options: &GlobalOptions) -> Result<Terms> {
        let notes = if options.server.is_some() { state_folder()? } else { options.dir.clone() };
        let attributes = self.context.attributes()?;
        ensure!(
            !attributes.contains_key("confined"),
            "only `oncegate run` states the attribute `confined`"
        );
        let stated = &self.context.permissions;
        let entry = std::env::var("CLAUDE_CODE_ENTRYPOINT").unwrap_or_default();
        let options = options.clone();
        let interrupted = CancellationToken::new();
        let parent = parent_id();
        let watching = Once::new();
        Ok(Terms {
            user: self.user.clone().unwrap_or_else(account),
            agent: self.agent.clone(),
            target: self.target.clone(),
            permissions: if stated.is_empty() { vec!["*:*".into()] } else { stated.clone() },
            attributes,
            notes,
            wait: Duration::from_secs(self.wait.into()),
            skip_prompts: self.skip_prompts,
            // Under `claude -p` or the SDK, nobody would see the prompt.
            may_ask_in_client: !self.ask_in_gate && !entry.starts_with("sdk"),
            interrupted: interrupted.clone(),
            on_pending: Arc::new(move |gate, request| {
                watching.call_once(|| _ = watch_for_interruption(interrupted.clone(), parent));
                announce(&options, gate, request);
            }),
        })
    }
}

fn connect(
    options: &GlobalOptions,
    key_file: Option<&Path>,
    is_prompt: bool,
) -> Result<Connection> {
    if options.server.is_some() {
        let key = key_file.map(|file| oncegate::read_text(file, 64 << 10, "a key")).transpose()?;
        return Ok(GlobalOptions { key: key.or(options.key.clone()), ..options.clone() }.connect()?);
    }
    let gate = options.open()?;
    if is_prompt {
        oncegate_server::start_following(&gate)?;
    }
    Ok(Connection::local(&gate, Identity::new("hook", [Role::Executor]), None))
}

/// Sees to it that a request has a page, whose server also sends the notices.
fn announce(options: &GlobalOptions, connection: &Connection, request: &mut Decision) {
    if let (Some(gate), Some(id)) = (connection.gate(), request.intent_id) {
        // The request can still be answered in a terminal.
        _ = inbox::start_if_absent(options);
        let origin = options.pages_origin(gate);
        request.approval_url = origin.map(|origin| oncegate_api::request_url(&origin, id));
    }
}

/// A client that is interrupted signals the hook, or only ends the shell that started it.
fn watch_for_interruption(interrupted: CancellationToken, parent: Option<u32>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = {
        let _entered = runtime.enter();
        stop_signal()?
    };
    let orphaned = async move {
        while parent_id() == parent {
            tokio::time::sleep(PARENT_POLL).await;
        }
    };
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            tokio::select! { () = signal => {}, () = orphaned => {} }
        });
        interrupted.cancel();
    })?;
    Ok(())
}

fn parent_id() -> Option<u32> {
    cfg_select! {
        unix => { Some(std::os::unix::process::parent_id()) }
        _ => { None }
    }
}
