//! The commands that change or list a gate's policies.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use oncegate::view::Swap;
use oncegate::{Gate, PolicySource};
use serde_json::json;

use crate::output::{Output, Status, note, table};

#[derive(Subcommand)]
pub(crate) enum PolicyCommand {
    /// Store a policy in the gate; one that does not load changes nothing
    Push {
        /// The configuration
        file: PathBuf,
        /// A component to use instead of the built-in module
        #[arg(long, value_name = "FILE")]
        module: Option<PathBuf>,
        /// Make it the active policy too
        #[arg(long)]
        activate: bool,
    },
    /// Make a stored policy the active one
    Activate {
        /// Its version, or the start of it
        version: String,
    },
    /// Go back to the policy that was active before
    Rollback,
    /// List the stored policies
    List,
}

pub(crate) fn run(gate: &Gate, command: &PolicyCommand, out: Output) -> Result<Status> {
    match command {
        PolicyCommand::Push { file, module, activate } => {
            let policy = gate.push_policy(&PolicySource::read(
                file,
                module.as_deref(),
                &gate.settings().limits,
            )?)?;
            note(&policy.warnings.to_string());
            let version = policy.version;
            let swap = activate.then(|| gate.activate_policy(version)).transpose()?;
            out.show(&json!({"policy_version": version, "active": gate.status()?.policy_version == version}), || match &swap {
                Some(swap) => describe(swap),
                None => vec![format!("stored {version}"), format!("activate it with: oncegate policy activate {version:.12}")],
            })
        }
        PolicyCommand::Activate { version } => {
            let swap = gate.activate_policy(gate.find_policy(version)?)?;
            out.show(&swap, || describe(&swap))
        }
        PolicyCommand::Rollback => {
            let swap = gate.rollback_policy()?;
            out.show(&swap, || describe(&swap))
        }
        PolicyCommand::List => {
            let policies = gate.policies()?;
            out.show(&policies, || {
                table(policies.iter().map(|policy| {
                    let active = if policy.active { "active" } else { "" };
                    [
                        policy.policy_version.to_string(),
                        format!("{:.0}", policy.pushed_at),
                        policy.name.clone(),
                        active.into(),
                    ]
                }))
            })
        }
    }
}

fn describe(swap: &Swap) -> Vec<String> {
    let replaced = swap.previous_version.filter(|previous| *previous != swap.policy_version);
    let replaced = replaced.map(|previous| format!("it replaces {previous:.12}"));
    [format!("activated {}", swap.policy_version)].into_iter().chain(replaced).collect()
}
