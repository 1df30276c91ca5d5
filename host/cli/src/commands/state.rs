//! The commands about a gate as a whole.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use oncegate::view::{self, Balance};
use oncegate::{Algorithm, Gate, PolicySource, Record, Settings};

use crate::arguments::Cli;
use crate::output::{Output, Status, details, note, table, text};

#[derive(Args)]
pub(crate) struct Init {
    /// The first policy; by default the example refund desk
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A component to use instead of the built-in module
    #[arg(long, value_name = "FILE", requires = "policy")]
    module: Option<PathBuf>,
    /// Where the ledger is, such as sqlite:/var/lib/oncegate.sqlite
    #[arg(long, value_name = "URL")]
    ledger: Option<String>,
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
    /// Read the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
}

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print the records, oldest first; with --json, one a line
    List {
        /// Start past this record
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: u64,
        /// Print at most this many
        #[arg(long, value_name = "COUNT")]
        limit: Option<usize>,
    },
}

pub(crate) fn init(cli: &Cli, init: &Init, out: Output) -> Result<Status> {
    let mut settings = Settings::read(&cli.dir)?;
    if let Some(url) = &init.ledger {
        settings.ledger.url.clone_from(url);
    }
    let source = match &init.policy {
        Some(file) => PolicySource::read(file, init.module.as_deref(), &settings.limits)?,
        None => PolicySource::example(),
    };
    let gate =
        Gate::builder().settings(settings).algorithm(init.algorithm).init(&cli.dir, &source)?;
    note(&gate.active_policy()?.warnings.to_string());
    let status = gate.status()?;
    out.show(&status, || {
        [vec![format!("made a gate in {}", cli.dir.display())], describe(&status)].concat()
    })
}

pub(crate) fn run(gate: &Gate, command: &StateCommand, out: Output) -> Result<Status> {
    let show_status = |heading: &str| {
        let status = gate.status()?;
        out.show(&status, || [vec![heading.into()], describe(&status)].concat())
    };
    match command {
        StateCommand::Freeze => {
            gate.freeze().map_err(Into::into).and_then(|()| show_status("frozen"))
        }
        StateCommand::Thaw => gate.thaw().map_err(Into::into).and_then(|()| show_status("thawed")),
        StateCommand::Status => show_status("the gate"),
        StateCommand::Budgets => {
            let balances = gate.balances(None, usize::MAX)?;
            out.show(&balances, || describe_balances(&balances))
        }
        StateCommand::Audit(AuditCommand::List { after, limit }) => {
            let (mut after, mut left) = (*after, limit.unwrap_or(usize::MAX));
            loop {
                let records = gate.audit(after, left.min(1000))?;
                let Some(last) = records.last() else { return Ok(Status::Success) };
                (after, left) = (last.seq, left - records.len());
                for record in &records {
                    out.show(record, || vec![describe_record(record)])?;
                }
            }
        }
    }
}

fn describe(status: &view::Status) -> Vec<String> {
    details([
        ("policy", Some(status.policy_version.to_string())),
        (
            "read-only",
            Some(if status.frozen { "yes: only tools that read may run" } else { "no" }.into()),
        ),
        ("issuer", Some(status.issuer.clone())),
        ("audit records", Some(status.audit_records.to_string())),
    ])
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

fn describe_record(record: &Record) -> String {
    let personal = &record.personal;
    let parts = [
        text(&record.decision),
        text(&record.reason_code),
        text(&record.outcome),
        text(&record.tool),
        text(&personal.arguments),
        personal.actor.as_ref().map(|actor| format!("by {actor}")),
        personal.acting_on_behalf_of.as_ref().map(|user| format!("for {user}")),
        record.intent_id.map(|id| format!("intent {id}")),
        record
            .policy_version
            .filter(|_| record.tool.is_none())
            .map(|version| format!("policy {version:.12}")),
        personal.note.as_ref().map(|note| format!("({note})")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!("{:>5}  {:.0}  {:<9}  {}", record.seq, record.ts, record.event, parts.join(" "))
}
