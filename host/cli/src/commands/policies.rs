//! The commands that change or list a gate's policies.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Subcommand;
use oncegate::MAIN_LAYER;
use oncegate::audit::Source;
use oncegate::view::{Declared, Swap};
use oncegate_api::wire::{Activation, Nothing, Paging, Upload, WhichLayer};
use oncegate_api::{self as api, Connection};
use oncegate_diff::Diff;
use serde::Serialize;

use super::diff::version_named;
use crate::options::{Files, GlobalOptions};
use crate::output::{Output, Status, details, note, table};

#[derive(Subcommand)]
pub(crate) enum PolicyCommand {
    /// Store a policy in the gate; one that does not load changes nothing
    Push {
        #[command(flatten)]
        files: Files,
        /// The layer of the policy that it is for
        #[arg(long, value_name = "NAME", default_value = MAIN_LAYER)]
        layer: String,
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
    /// Make a stored policy the active one of its layer
    Activate {
        /// Its version, or the start of it
        version: String,
        /// By default the layer that it was pushed for
        #[arg(long, value_name = "NAME")]
        layer: Option<String>,
        /// Go ahead only if this version is the active one
        #[arg(long, value_name = "VERSION")]
        replaces: Option<String>,
    },
    /// Go back to the policy that was active before
    Rollback {
        /// The layer that goes back
        #[arg(long, value_name = "NAME", default_value = MAIN_LAYER)]
        layer: String,
    },
    /// Take a layer out of the active policy; a rollback brings it back
    Remove {
        /// Its name
        #[arg(long, value_name = "NAME")]
        layer: String,
    },
    /// List the stored policies
    List,
    /// Print a stored policy's configuration
    Show {
        /// Its version, or the start of it
        #[arg(default_value = "active")]
        version: String,
        /// The layer whose active policy to print
        #[arg(long, value_name = "NAME", default_value = MAIN_LAYER, conflicts_with = "version")]
        layer: String,
    },
}

pub(crate) fn run(options: &GlobalOptions, command: &PolicyCommand, out: Output) -> Result<Status> {
    let gate = options.connect()?;
    match command {
        PolicyCommand::Push { files, layer, built_in, activate, replaces } => {
            let source = files.read(&options.settings()?.limits)?;
            let pack = source.pack().map(|(pack, _)| BASE64_STANDARD.encode(pack));
            let upload = Upload {
                config: pack.is_none().then(|| source.config().into()),
                module: source
                    .custom_module()
                    .filter(|_| pack.is_none())
                    .map(|module| BASE64_STANDARD.encode(module)),
                name: Some(files.file.display().to_string()),
                layer: Some(layer.clone()),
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
            if let Some(swap) = &pushed.swap {
                return show_swap(options, &gate, &pushed, swap, out);
            }
            let version = pushed.policy_version;
            let option =
                if layer == MAIN_LAYER { String::new() } else { format!(" --layer {layer}") };
            out.show(&pushed, || {
                vec![
                    format!("stored {version}"),
                    format!("activate it with: oncegate policy activate {version:.12}{option}"),
                ]
            })
        }
        PolicyCommand::Activate { version, layer, replaces } => {
            let terms = Activation { replaces: replaces.clone(), layer: layer.clone() };
            let swap = gate.send::<api::Activate>(version, terms)?;
            super::state::warn_of_short_quorums(&gate);
            show_swap(options, &gate, &swap, &swap, out)
        }
        PolicyCommand::Rollback { layer } => {
            let swap = gate.send::<api::Rollback>("", WhichLayer { layer: Some(layer.clone()) })?;
            show_swap(options, &gate, &swap, &swap, out)
        }
        PolicyCommand::Remove { layer } => {
            let swap = gate.send::<api::RemoveLayer>(layer, Nothing {})?;
            show_swap(options, &gate, &swap, &swap, out)
        }
        PolicyCommand::Show { version, layer } => {
            let version = version_named(&gate, version, layer)?;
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
                    // A key starts with its name and a hash.
                    let signer = policy
                        .signer
                        .as_ref()
                        .map(|key| Vec::from_iter(key.split('+').take(2)).join("+"));
                    let active = if policy.active { "active" } else { "" };
                    [
                        policy.policy_version.to_string(),
                        format!("{:.0}", policy.pushed_at),
                        policy.layer.clone(),
                        policy.name.clone(),
                        signer.map(|name| format!("signed by {name}")).unwrap_or_default(),
                        active.into(),
                    ]
                }))
            })
        }
    }
}

/// Prints `answer`, with what `policy diff` says of the layer that has changed.
fn show_swap(
    options: &GlobalOptions,
    gate: &Connection,
    answer: &impl Serialize,
    swap: &Swap,
    out: Output,
) -> Result<Status> {
    #[derive(Serialize)]
    struct Compared<'c, Answer> {
        #[serde(flatten)]
        answer: &'c Answer,
        #[serde(flatten)]
        diff: Option<&'c Diff>,
    }

    // The swap has been made whether or not this works.
    let diff = compare(options, gate, swap)
        .inspect_err(|error| note(&format!("the two cannot be compared: {error}")));
    out.show(&Compared { answer, diff: diff.as_ref().ok() }, || {
        let differences = diff.as_ref().map(super::diff::describe).unwrap_or_default();
        [vec![heading(swap)], describe_declared(&swap.declared), differences].concat()
    })
}

fn compare(options: &GlobalOptions, gate: &Connection, swap: &Swap) -> Result<Diff> {
    let old = swap
        .previous_version
        .map(|version| gate.layers_of(version))
        .transpose()?
        .unwrap_or_default();
    let new = gate.layers_of(swap.policy_version)?;
    let [before, after] =
        [&old, &new].map(|layers| layers.iter().find(|layer| layer.layer() == swap.layer));
    let mut diff = Diff::between(before, after);
    // An old policy that no longer loads has no answers to show.
    _ = diff.add_examples(&old, &new, &options.author_settings()?);
    Ok(diff)
}

fn heading(swap: &Swap) -> String {
    let Some(version) = swap.layer_version else {
        return format!("removed the layer {}", swap.layer);
    };
    let layer = if swap.layer == MAIN_LAYER {
        String::new()
    } else {
        format!(" in the layer {}", swap.layer)
    };
    let replaced = swap.previous_layer_version.filter(|previous| *previous != version);
    let replaced = replaced.map(|previous| format!(", which replaces {previous:.12}"));
    format!("activated {version}{layer}{}", replaced.unwrap_or_default())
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
