//! The commands about a gate as a whole.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use oncegate::view::{self, Balance};
use oncegate::{Algorithm, Gate, PolicySource};
use oncegate_api::wire::{Nothing, Paging};
use oncegate_api::{self as api, Connection};

use super::presets::{self, Preset};
use crate::options::GlobalOptions;
use crate::output::{Output, Status, details, note, table};

#[derive(Args)]
pub(crate) struct Init {
    /// The first policy; by default the example refund desk
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A component to use instead of the built-in module
    #[arg(long, value_name = "FILE", requires = "policy")]
    module: Option<PathBuf>,
    /// A policy that is built in, instead of a file
    #[arg(long, conflicts_with = "policy")]
    preset: Option<Preset>,
    /// The project's folder, for a preset; by default the current one
    #[arg(long, value_name = "DIR", requires = "preset")]
    root: Option<PathBuf>,
    /// How tokens are signed: ES256, RS256, EdDSA or HS256
    #[arg(long, default_value_t)]
    algorithm: Algorithm,
}

#[derive(Subcommand)]
pub(crate) enum StateCommand {
    /// Refuse every tool that does more than read, and void their open intents
    Freeze,
    /// Undo a freeze
    Thaw,
    /// Show the active policy and the read-only switch
    Status,
    /// Show what has been spent of each budget
    Budgets,
}

#[derive(Subcommand)]
pub(crate) enum LedgerCommand {
    /// Copy a stopped gate's whole ledger to an empty one; the keys stay in the directory
    Copy {
        /// The ledger to fill: sqlite:PATH from the gate's directory, postgres://... or redis://...
        #[arg(long, value_name = "URL")]
        to: String,
        /// The ledger to read; by default the gate's own
        #[arg(long, value_name = "URL")]
        from: Option<String>,
    },
}

pub(crate) fn ledger(
    options: &GlobalOptions,
    LedgerCommand::Copy { to, from }: &LedgerCommand,
    out: Output,
) -> Result<Status> {
    options.require_local()?;
    let settings = options.settings()?;
    let records = Gate::copy_ledger(
        from.as_deref().unwrap_or(settings.ledger.url.reveal()),
        to,
        &options.dir,
    )?;
    out.show(&serde_json::json!({"records": records}), || {
        vec![format!("copied the ledger, with {records} audit records")]
    })
}

pub(crate) fn init(options: &GlobalOptions, init: &Init, out: Output) -> Result<Status> {
    options.require_local()?;
    let settings = options.settings()?;
    let preset =
        init.preset.map(|preset| preset.fill(init.root.as_deref(), &options.dir)).transpose()?;
    let source = match (&init.policy, &preset) {
        (Some(file), _) => PolicySource::read(file, init.module.as_deref(), &settings.limits)?,
        (None, Some(text)) => PolicySource::new(text),
        (None, None) => PolicySource::example(),
    };
    let gate =
        Gate::builder().settings(settings).algorithm(init.algorithm).init(&options.dir, &source)?;
    if let Some(text) = preset {
        presets::furnish(&options.dir, &text)?;
        note("next: `oncegate hook install claude`, or codex, gemini or copilot");
    }
    note(&gate.active_policy()?.warnings.to_string());
    let status = gate.status()?;
    out.show(&status, || {
        [vec![format!("made a gate in {}", options.dir.display())], describe(&status)].concat()
    })
}

pub(crate) fn run(gate: &Connection, command: &StateCommand, out: Output) -> Result<Status> {
    let (heading, status) = match command {
        StateCommand::Freeze => ("frozen", gate.send::<api::Freeze>("", Nothing {})?),
        StateCommand::Thaw => ("thawed", gate.send::<api::Thaw>("", Nothing {})?),
        StateCommand::Status => {
            let status = gate.send::<api::GetStatus>("", Nothing {})?;
            if let Err(cause) = gate.send::<api::GetPolicy>("active", Nothing {}) {
                note(&format!(
                    "warning: every call is refused, since the active policy does not load: {cause}"
                ));
            }
            ("the gate", status)
        }
        StateCommand::Budgets => {
            let balances = super::all_pages(|after| {
                gate.send::<api::ListBudgets>("", Paging { after, limit: 1000.try_into().ok() })
            })?;
            return out.show(&balances, || describe_balances(&balances));
        }
    };
    out.show(&status, || [vec![heading.into()], describe(&status)].concat())
}

fn describe(status: &view::Status) -> Vec<String> {
    let mut lines = details([
        ("policy", Some(status.policy_version.to_string())),
        (
            "read-only",
            Some(if status.frozen { "yes: only tools that read may run" } else { "no" }.into()),
        ),
        ("issuer", Some(status.issuer.clone())),
        ("audit records", Some(status.audit_records.to_string())),
    ]);
    lines.extend(warnings(status).into_iter().map(|warning| format!("warning: {warning}")));
    lines
}

/// After a change to a policy or to people, which has succeeded whether or not this does.
pub(super) fn warn_of_short_quorums(gate: &Connection) {
    for short in gate
        .send::<api::GetStatus>("", Nothing {})
        .into_iter()
        .flat_map(|status| status.short_quorums)
    {
        note(&format!("warning: {short}"));
    }
}

/// What an operator should look at.
pub(super) fn warnings(status: &view::Status) -> Vec<String> {
    let mut warnings = Vec::new();
    if status.outdated_module {
        let warning = "the active policy runs an older built-in module, which lacks later fixes; move it to the current one with `oncegate policy upgrade`";
        warnings.push(warning.into());
    }
    for view::FutureCharge { budget, owner, amount, unit, until, .. } in &status.future_charges {
        warnings.push(format!("{amount} {unit} charged to the budget `{budget}` of {owner} is dated in the future, up to {until:.0}, and counts until then; a clock was or is wrong"));
    }
    warnings.extend(status.short_quorums.iter().map(ToString::to_string));
    warnings
}

fn describe_balances(balances: &[Balance]) -> Vec<String> {
    if balances.is_empty() {
        return vec!["no budget of the active policy has been charged".into()];
    }
    let rows = balances.iter().map(
        |Balance { budget, owner, owner_key, unit, spent, limit, remaining, window, .. }| {
            let owner = owner.clone().unwrap_or_else(|| owner_key.to_string());
            [
                budget.clone(),
                owner,
                spent.to_string(),
                limit.to_string(),
                format!("{remaining} {unit} {window}"),
            ]
        },
    );
    table([["BUDGET", "OWNER", "SPENT", "LIMIT", "LEFT"].map(Into::into)].into_iter().chain(rows))
}
