//! `policy upgrade`: the active configuration, on this release's built-in module.

use anyhow::{Result, ensure};
use clap::Args;
use oncegate::audit::Source;
use oncegate::{PolicySource, Time};
use serde_json::json;

use super::backtest::{describe, predict};
use crate::options::{GlobalOptions, time};
use crate::output::{Output, Status, note};

#[derive(Args)]
pub(crate) struct Upgrade {
    /// Only show the backtest
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if the backtest finds calls that would newly be allowed
    #[arg(long, conflicts_with = "dry_run")]
    yes: bool,
    /// Backtest only calls from this time on, such as 7d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
}

pub(crate) fn run(options: &GlobalOptions, upgrade: &Upgrade, out: Output) -> Result<Status> {
    let gate = options.open()?;
    let status = gate.status()?;
    let (active, source) = (status.policy_version, gate.policy_source(status.policy_version)?);
    if source.custom_module().is_none() {
        let answer = json!({"policy_version": active, "upgraded": false});
        return out.show(&answer, || {
            vec!["the active policy already runs the current built-in module".into()]
        });
    }
    ensure!(
        status.outdated_module,
        "the active policy runs a module of your own; build it again with this release's SDK, and push it"
    );
    ensure!(
        gate.settings().policy.publishers.is_empty(),
        "this gate takes only signed packs (`policy.publishers`); make the pack again with this release, and push it"
    );
    let entry = gate.policies()?.into_iter().find(|policy| policy.policy_version == active);
    let candidate = PolicySource::new(source.config())
        .named(&entry.map(|entry| entry.name).unwrap_or_default());

    let prediction = predict(
        gate.backtest(&candidate, upgrade.since)?,
        Some(gate.brief_status()?.audit_records),
    )?;
    let goes_ahead = !upgrade.dry_run && (upgrade.yes || prediction.newly_allowed == 0);
    let outcome = if goes_ahead {
        let policy = gate.push_policy(&candidate)?;
        note(&policy.warnings.to_string());
        gate.replace_policy(active, policy.version)?;
        format!("activated {}; `oncegate policy rollback` goes back", policy.version)
    } else if upgrade.dry_run {
        "nothing was changed".into()
    } else {
        "nothing was changed, since calls would newly be allowed; if that is right, add --yes"
            .into()
    };
    let version = if goes_ahead { candidate.version() } else { active };
    let answer = json!({"policy_version": version, "upgraded": goes_ahead, "backtest": prediction});
    out.show(&answer, || [describe(&prediction), vec![outcome]].concat())?;
    Ok(Status::passed(goes_ahead || upgrade.dry_run))
}
