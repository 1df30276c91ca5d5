//! The commands about a gate as a whole.

use anyhow::Result;
use clap::{Args, Subcommand};
use oncegate::audit::Search;
use oncegate::{Gate, Problem, view};
use oncegate_api::wire::{Nothing, Switch};
use oncegate_api::{self as api, Connection};

use crate::options::GlobalOptions;
use crate::output::{Output, Status, details, note};

#[derive(Subcommand)]
pub(crate) enum StateCommand {
    /// Refuse every tool that does more than read, and void their open intents
    Freeze(Scope),
    /// Lift the freeze of this very scope
    Thaw(Scope),
    /// Show the active policy and the read-only switch
    Status,
}

#[derive(Args)]
pub(crate) struct Scope {
    /// Only this agent's calls
    #[arg(long, value_name = "NAME", group = "only")]
    agent: Option<String>,
    /// Only this user's calls
    #[arg(long, value_name = "NAME", group = "only")]
    user: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME", group = "only")]
    tool: Option<String>,
    /// For the log and the status
    #[arg(long)]
    reason: Option<String>,
}

impl Scope {
    fn to_switch(&self) -> Switch {
        Switch {
            agent: self.agent.clone(),
            user: self.user.clone(),
            tool: self.tool.clone(),
            reason: self.reason.clone(),
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum LedgerCommand {
    /// Copy a stopped gate's whole ledger to an empty one, and freeze the old; the keys stay in the directory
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
        vec![
            format!("copied the ledger, with {records} audit records"),
            "the old one is frozen; set `ledger.url` to the copy, and then delete the old one"
                .into(),
        ]
    })
}

pub(crate) fn run(gate: &Connection, command: &StateCommand, out: Output) -> Result<Status> {
    let (heading, status) = match command {
        StateCommand::Freeze(scope) => {
            let status = gate.send::<api::Freeze>("", scope.to_switch())?;
            warn_of_unknown_name(gate, scope);
            ("frozen", status)
        }
        StateCommand::Thaw(scope) => {
            let status = gate.send::<api::Thaw>("", scope.to_switch())?;
            let others = "lifted that freeze, but other freezes still hold";
            (if status.freezes.is_empty() { "thawed" } else { others }, status)
        }
        StateCommand::Status => {
            let status = gate.send::<api::GetStatus>("", Nothing {})?;
            if let Err(cause) = gate.send::<api::GetPolicy>("active", Nothing {}) {
                note(&format!(
                    "warning: every call is refused, since the active policy does not load: {cause}"
                ));
            }
            ("the gate", status)
        }
    };
    out.show(&status, || [vec![heading.into()], describe(&status)].concat())
}

pub(crate) fn describe(status: &view::Status) -> Vec<String> {
    let mut lines = details([
        ("version", Some(status.version.clone())),
        ("policy", Some(status.policy_version.to_string())),
        (
            "read-only",
            Some(
                match (status.frozen, status.freezes.is_empty()) {
                    (true, _) => "yes: only tools that read may run",
                    (false, true) => "no",
                    (false, false) => "for some",
                }
                .into(),
            ),
        ),
        ("issuer", Some(status.issuer.clone())),
        ("audit records", Some(status.audit_records.to_string())),
    ]);
    if status.layers.values().ne([&status.policy_version]) {
        lines
            .extend(status.layers.iter().map(|(name, version)| format!("layer {name}: {version}")));
    }
    for freeze in &status.freezes {
        let whom = freeze.name.as_deref().unwrap_or(if freeze.scope == "all" {
            "calls"
        } else {
            "(erased)"
        });
        let by = freeze.by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
        let reason = freeze.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        lines.push(format!("frozen: {} {whom}, since {:.0}{by}{reason}", freeze.scope, freeze.at));
    }
    if status.freeze_count > status.freezes.len() as u64 {
        lines.push(format!(
            "{} freezes are on, of which {} are shown",
            status.freeze_count,
            status.freezes.len()
        ));
    }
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
    for Problem { file, line, message, help, .. } in &status.broken_rules {
        let line = line.map(|line| format!("line {line} of ")).unwrap_or_default();
        let help = help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        warnings.push(format!("{line}{file} no longer loads, so its tools ask until you mend it and push it: {message}{help}"));
    }
    for view::FutureCharge { budget, owner, amount, unit, until, .. } in &status.future_charges {
        warnings.push(format!("{amount} {unit} charged to the budget `{budget}` of {owner} is dated in the future, up to {until:.0}, and counts until then; a clock was or is wrong"));
    }
    for layer in &status.absent_layers {
        warnings.push(format!("the settings have `[layers.{layer}]`, and no such layer is active"));
    }
    warnings.extend(status.short_quorums.iter().map(ToString::to_string));
    warnings
}

/// A freeze of a mistyped name stops nothing. It has been made whether or not this check works.
fn warn_of_unknown_name(gate: &Connection, Scope { agent, user, .. }: &Scope) {
    let Some(name) = agent.as_ref().or(user.as_ref()) else { return };
    let mut search = Search::default();
    search.agent.clone_from(agent);
    search.user.clone_from(user);
    search.before = Some(u64::MAX);
    let Ok(found) = gate.send::<api::ListAudit>("", search) else { return };
    if found.items.iter().all(|record| record.tool.is_none()) {
        note(&format!("warning: no recent call has the name `{name}`; check its spelling"));
    }
}
