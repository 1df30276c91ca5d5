//! The commands that change or list a gate's policies.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Subcommand;
use oncegate::view::{Declared, Swap};
use oncegate_api as api;
use oncegate_api::wire::{Activation, Nothing, Paging, Upload};

use crate::options::{Files, GlobalOptions};
use crate::output::{Output, Status, details, note, table};

#[derive(Subcommand)]
pub(crate) enum PolicyCommand {
    /// Store a policy in the gate; one that does not load changes nothing
    Push {
        #[command(flatten)]
        files: Files,
        /// Drop the module of your own that the gate runs, for the built-in one
        #[arg(long, conflicts_with = "module")]
        built_in: bool,
        /// Make it the active policy too
        #[arg(long)]
        activate: bool,
        /// Activate it only if this version is the active one
        #[arg(long, value_name = "VERSION", requires = "activate")]
        replaces: Option<String>,
    },
    /// Make a stored policy the active one
    Activate {
        /// Its version, or the start of it
        version: String,
        /// Go ahead only if this version is the active one
        #[arg(long, value_name = "VERSION")]
        replaces: Option<String>,
    },
    /// Go back to the policy that was active before
    Rollback,
    /// List the stored policies
    List,
    /// Print a stored policy's configuration
    Show {
        /// Its version, or the start of it
        #[arg(default_value = "active")]
        version: String,
    },
}

pub(crate) fn run(options: &GlobalOptions, command: &PolicyCommand, out: Output) -> Result<Status> {
    let gate = options.connect()?;
    match command {
        PolicyCommand::Push { files, built_in, activate, replaces } => {
            let source = files.read(&options.settings()?.limits)?;
            let pack = source.pack().map(|(pack, _)| BASE64_STANDARD.encode(pack));
            let upload = Upload {
                config: pack.is_none().then(|| source.config().into()),
                module: source
                    .custom_module()
                    .filter(|_| pack.is_none())
                    .map(|module| BASE64_STANDARD.encode(module)),
                name: Some(files.file.display().to_string()),
                pack,
                built_in: *built_in || files.module.is_some() && source.custom_module().is_none(),
                activate: *activate,
                replaces: replaces.clone(),
            };
            let pushed = gate.send::<api::PushPolicy>("", upload)?;
            note(&pushed.warnings.to_string());
            if pushed.swap.is_some() {
                super::state::warn_of_short_quorums(&gate);
            }
            super::grants::warn_of_ending(&pushed.ends_grants, pushed.swap.is_some());
            let version = pushed.policy_version;
            out.show(&pushed, || match &pushed.swap {
                Some(swap) => describe(swap),
                None => vec![
                    format!("stored {version}"),
                    format!("activate it with: oncegate policy activate {version:.12}"),
                ],
            })
        }
        PolicyCommand::Activate { version, replaces } => {
            let swap =
                gate.send::<api::Activate>(version, Activation { replaces: replaces.clone() })?;
            super::state::warn_of_short_quorums(&gate);
            out.show(&swap, || describe(&swap))
        }
        PolicyCommand::Rollback => {
            let swap = gate.send::<api::Rollback>("", Nothing {})?;
            out.show(&swap, || describe(&swap))
        }
        PolicyCommand::Show { version } => {
            let version = gate.send::<api::GetPolicy>(version, Nothing {})?.policy_version;
            let config = gate.send::<api::GetPolicyFiles>(&version.to_string(), Nothing {})?.config;
            out.show_file(
                &serde_json::json!({"policy_version": version, "config": config}),
                &config,
            )
        }
        PolicyCommand::List => {
            let policies = super::all_pages(|after| {
                gate.send::<api::ListPolicies>("", Paging { after, limit: None })
            })?;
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
    let replaced = replaced.map(|previous| format!(", which replaces {previous:.12}"));
    let heading = format!("activated {}{}", swap.policy_version, replaced.unwrap_or_default());
    [vec![heading], describe_declared(&swap.declared)].concat()
}

pub(super) fn describe_declared(declared: &Declared) -> Vec<String> {
    let names = |names: &[String]| (!names.is_empty()).then(|| names.join(", "));
    details([
        ("tools added", names(&declared.tools_added)),
        ("tools removed", names(&declared.tools_removed)),
        ("tools changed", names(&declared.tools_changed)),
        ("budgets added", names(&declared.budgets_added)),
        ("budgets removed", names(&declared.budgets_removed)),
        ("budgets changed", names(&declared.budgets_changed)),
    ])
}
