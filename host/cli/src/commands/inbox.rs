//! `inbox`: the approval pages alone, for a gate that only hooks use.

use std::path::Path;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use oncegate::Gate;
use oncegate::IntentState;
use oncegate::view::IntentFilter;

use super::local_pages;
use super::serve::stop_signal;
use crate::address_space;
use crate::options::{GlobalOptions, ORIGIN_FILE, PAGES_FILE};
use crate::output::{Output, Status};

/// Long enough to read what came of an answer.
const IDLE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub(crate) struct Inbox {
    /// End once no request has waited for ten minutes, or the gate's directory is gone
    #[arg(long)]
    until_idle: bool,
}

pub(crate) fn run(options: &GlobalOptions, inbox: &Inbox, out: Output) -> Result<Status> {
    let (gate, runtime) = (options.open()?, address_space::runtime()?);
    let origin = local_pages::start(&gate, &options.dir, runtime.handle())?;
    out.show(&serde_json::json!({"url": origin}), || vec![format!("the inbox is at {origin}")])?;
    if inbox.until_idle {
        wait_until_idle(&gate, &options.dir);
    } else {
        runtime.block_on(async {
            stop_signal()?.await;
            anyhow::Ok(())
        })?;
    }
    runtime.shutdown_background();
    Ok(Status::Success)
}

fn wait_until_idle(gate: &Gate, dir: &Path) {
    let (mut filter, mut needed_at) = (IntentFilter::default(), Instant::now());
    filter.state = Some(IntentState::Pending);
    while needed_at.elapsed() < IDLE && dir.join(PAGES_FILE).exists() {
        std::thread::sleep(Duration::from_secs(1));
        if gate.intent_page(&filter, None, 1).is_ok_and(|(waiting, _)| !waiting.is_empty()) {
            needed_at = Instant::now();
        }
    }
}

/// Starts an inbox, unless something serves the pages already.
pub(crate) fn start_if_absent(options: &GlobalOptions) -> Result<()> {
    let is_served = local_pages::are_served(&options.dir) || options.dir.join(ORIGIN_FILE).exists();
    if is_served { Ok(()) } else { start(options) }
}

/// It ends with this process. Another process would inherit the hook's pipes, for which a client waits.
#[cfg(windows)]
fn start(options: &GlobalOptions) -> Result<()> {
    let runtime = Box::leak(Box::new(address_space::runtime()?));
    local_pages::start(&options.open()?, &options.dir, runtime.handle()).map(drop)
}

/// It outlives this process.
#[cfg(unix)]
fn start(options: &GlobalOptions) -> Result<()> {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    const START: Duration = Duration::from_secs(2);
    let pages = options.dir.join(PAGES_FILE);
    let mut inbox = Command::new(std::env::current_exe()?);
    inbox.args(["inbox", "--until-idle", "--dir"]).arg(std::path::absolute(&options.dir)?);
    inbox.envs(options.ledger.iter().map(|url| ("ONCEGATE_LEDGER_URL", url)));
    // A client waits until nobody holds the hook's pipes, and may end its whole group.
    inbox.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    inbox.current_dir("/").spawn()?;
    let started = Instant::now();
    while started.elapsed() < START && !pages.metadata().is_ok_and(|file| file.len() > 0) {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
