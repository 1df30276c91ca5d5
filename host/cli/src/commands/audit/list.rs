//! Printing audit records.

use anyhow::Result;
use clap::Args;
use oncegate::audit::Search;
use oncegate::{Event, Identity, IntentId, Record, TaskId, Time, visible};
use oncegate_api::wire::Nothing;
use oncegate_api::{self as api, Connection};

use crate::options::time;
use crate::output::{Output, Status, charge, count, joined, text};

const COLUMNS: [&str; 22] = [
    "seq",
    "ts",
    "event",
    "intent_id",
    "actor",
    "acting_on_behalf_of",
    "tool",
    "risk",
    "decision",
    "reason_code",
    "policy_version",
    "approvers",
    "arguments",
    "note",
    "target",
    "via",
    "credential",
    "rule",
    "entry",
    "field",
    "message",
    "layer",
];

#[derive(Args)]
pub(crate) struct List {
    /// From this time on, such as 2026-01-05 or 24h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// On this user's behalf
    #[arg(long)]
    user: Option<String>,
    /// By this agent, or by this person
    #[arg(long)]
    agent: Option<String>,
    /// About this tool
    #[arg(long)]
    tool: Option<String>,
    /// With this reason code
    #[arg(long)]
    code: Option<String>,
    /// About this intent
    #[arg(long, value_name = "ID")]
    intent: Option<IntentId>,
    /// In this task
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// Answered by this person, or run on their approval
    #[arg(long, value_name = "NAME")]
    approver: Option<String>,
    /// With this text in its arguments, attributes, context, target, title, note or refusal
    #[arg(long)]
    text: Option<String>,
    /// Go on as the log grows; after a break, give the last `seq` as --after
    #[arg(long)]
    follow: bool,
    /// Start past this record
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// Print at most this many
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Print CSV, in which no cell can become a formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub(super) fn run(gate: &Connection, list: &List, out: Output) -> Result<Status> {
    let mut search = Search::default();
    (search.since, search.until, search.intent, search.after) =
        (list.since, list.until, list.intent, list.after);
    (search.user, search.agent, search.tool) =
        (list.user.clone(), list.agent.clone(), list.tool.clone());
    (search.code, search.limit) =
        (list.code.as_ref().map(|code| code.to_uppercase().as_str().into()), 1000.try_into().ok());
    (search.task, search.approver, search.text) =
        (list.task, list.approver.clone(), list.text.clone());
    let mut csv = list.csv.then(|| csv::Writer::from_writer(std::io::stdout()));
    csv.iter_mut().try_for_each(|csv| csv.write_record(COLUMNS))?;
    let mut left = list.limit.unwrap_or(usize::MAX);
    loop {
        // A search that comes to the end has covered at least this much.
        let length = if list.follow {
            gate.send::<api::GetStatus>("", Nothing {})?.audit_records
        } else {
            0
        };
        let found = gate.send::<api::ListAudit>("", search.clone())?;
        for record in found.items.iter().take(left) {
            match &mut csv {
                Some(csv) => csv.write_record(cells(record)).map_err(std::io::Error::from)?,
                None => drop(out.show(record, || vec![describe(record)])?),
            }
        }
        csv.iter_mut().try_for_each(csv::Writer::flush)?;
        left = left.saturating_sub(found.items.len());
        if left == 0 || found.next.is_none() && !list.follow {
            return Ok(Status::Success);
        }
        if found.next.is_none() {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        search.after = found
            .next
            .or(search.after.max(Some(length)).max(found.items.last().map(|last| last.seq)));
    }
}

fn cells(record: &Record) -> [String; COLUMNS.len()] {
    let personal = &record.personal;
    let approvers: Vec<_> =
        personal.approvers.iter().map(|approval| approval.name.as_str()).collect();
    let cells = [
        Some(record.seq.to_string()),
        Some(record.ts.to_string()),
        Some(record.event.to_string()),
        text(&record.intent_id),
        text(&personal.actor),
        text(&personal.acting_on_behalf_of),
        text(&record.tool),
        text(&record.risk),
        text(&record.decision),
        text(&record.reason_code),
        text(&record.policy_version),
        Some(approvers.join(", ")),
        text(&personal.arguments),
        text(&personal.note),
        text(&personal.target),
        text(&personal.via),
        text(&personal.credential),
        text(&record.rule),
        text(&record.entry),
        text(&personal.field),
        text(&personal.message),
        text(&record.layer),
    ];
    cells.map(|cell| {
        let starts_formula = |text: &str| {
            text.trim_start_matches([' ', '"'])
                .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        };
        // Where a spreadsheet splits at semicolons, each of them starts a cell too.
        let cell = visible(cell.as_deref().unwrap_or_default());
        let parts = cell
            .split(';')
            .map(|part| format!("{}{part}", if starts_formula(part) { "'" } else { "" }));
        parts.collect::<Vec<_>>().join(";")
    })
}

pub(super) fn story(intent: IntentId, records: &[Record], checkpoint: &str) -> Vec<String> {
    let mut lines = vec![format!("intent {intent}")];
    for record in records {
        let mut record = record.clone();
        record.intent_id.take_if(|id| *id == intent);
        lines.push(describe(&record));
        let charges = record.charges.iter().map(charge);
        let policy = record.policy_version.map(|version| format!("policy {version:.12}"));
        let needs = record.personal.needs.iter().filter_map(|need| {
            Some(format!("`{}` vouched by record {}", need.field, need.vouched_by?))
        });
        let signed = record.personal.assertion.as_ref().map(|_| "signed with a passkey".into());
        lines.push(format!(
            "{:7}{}",
            "",
            policy
                .into_iter()
                .chain(charges)
                .chain(needs)
                .chain(signed)
                .chain(record.signed_with.map(|seq| format!("signed in record {seq}")))
                .chain(record.grant.map(|terms| format!(
                    "grants {} calls within {} s",
                    terms.calls, terms.seconds
                )))
                .collect::<Vec<_>>()
                .join(", ")
        ));
    }
    let size = checkpoint.lines().nth(1).unwrap_or_default();
    lines.push(format!("each is proved to be in the signed log of {size} records"));
    lines
}

fn describe(record: &Record) -> String {
    let personal = &record.personal;
    let parts = [
        text(&record.decision),
        text(&record.reason_code),
        text(&record.outcome),
        text(&record.tool),
        text(&personal.arguments),
        personal.target.as_ref().map(|target| format!("on {target}")),
        personal.actor.as_ref().map(|actor| format!("by {actor}")),
        personal.acting_on_behalf_of.as_ref().map(|user| format!("for {user}")),
        personal
            .via
            .as_ref()
            .filter(|_| {
                matches!(record.event, Event::Approve | Event::Reject)
                    && personal.via != personal.actor
            })
            .map(|sender| format!("sent by {sender}")),
        personal
            .credential
            .as_ref()
            .filter(|credential| *credential != "directory")
            .map(|credential| format!("with {credential}")),
        personal.approved_tool.as_ref().map(|tool| format!("on a token for {tool}")),
        record
            .scope
            .as_ref()
            .map(|kind| format!("{kind} {}", personal.subject.as_deref().unwrap_or_default())),
        personal.identity.as_ref().map(describe_identity),
        joined(record.adjusted.iter().map(charge), ", "),
        record.until.map(|end| format!("until {end:.0}")),
        (!record.erased_records.is_empty()).then(|| count(record.erased_records.len(), "record")),
        record
            .previous_version
            .filter(|_| record.tool.is_none())
            .map(|version| format!("from {version:.12}")),
        record.intent_id.map(|id| format!("intent {id}")),
        record.grant_id.map(|id| format!("grant {id}")),
        record.replaces.map(|id| format!("in place of {id}")),
        record.replaced_by.map(|id| format!("replaced by {id}")),
        record.task_id.filter(|_| record.tool.is_none()).map(|id| format!("task {id}")),
        record
            .policy_version
            .filter(|_| record.tool.is_none())
            .map(|version| format!("policy {version:.12}")),
        record
            .layer
            .as_ref()
            .filter(|layer| *layer != oncegate::MAIN_LAYER)
            .map(|layer| format!("layer {layer}")),
        record
            .signer
            .as_ref()
            .map(|key| format!("signed by {}", key.split('+').next().unwrap_or(key))),
        personal.erased.map(|_| "(erased)".into()),
        personal.note.as_ref().or(personal.message.as_ref()).map(|note| format!("({note})")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!("{:>5}  {:.0}  {:<9}  {}", record.seq, record.ts, record.event, parts.join(" "))
}

fn describe_identity(identity: &Identity) -> String {
    let roles = identity.roles.iter().map(ToString::to_string);
    let all = roles
        .chain(identity.groups.iter().map(|group| format!("group {group}")))
        .chain(identity.permissions.iter().cloned());
    format!("{}: {}", identity.name, Vec::from_iter(all).join(", "))
}
