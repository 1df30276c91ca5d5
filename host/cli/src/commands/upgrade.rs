//! `policy upgrade`. Opening the gate has already moved its policy, so this shows what that changed.

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::audit::Source;
use oncegate::{MAIN_LAYER, Time};
use serde_json::json;

use super::backtest::{describe, predict};
use crate::options::{GlobalOptions, time};
use crate::output::{Output, Status, note};

#[derive(Args)]
pub(crate) struct Upgrade {
    /// Backtest only calls from this time on, such as 7d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Scripts may pass these, which change nothing.
    #[arg(long, alias = "yes", hide = true)]
    dry_run: bool,
}

pub(crate) fn run(options: &GlobalOptions, upgrade: &Upgrade, out: Output) -> Result<Status> {
    let gate = options.open()?;
    let status = gate.admin().status()?;
    let source = gate
        .policy_source(*status.layers.get(MAIN_LAYER).context("the policy has no main layer")?)?;
    ensure!(
        source.custom_module().is_none(),
        "the active policy does not run this release's built-in module; if the module is your own, build it again with this release's SDK, and push it"
    );
    for warning in super::state::warnings(&status) {
        note(&format!("warning: {warning}"));
    }
    let prediction =
        predict(gate.audit().backtest(&source, upgrade.since)?, Some(status.audit_records))?;
    let answer = json!({"policy_version": status.policy_version, "backtest": prediction});
    let heading = "the active policy already runs the current built-in module".into();
    out.show(&answer, || [vec![heading], describe(&prediction)].concat())
}
