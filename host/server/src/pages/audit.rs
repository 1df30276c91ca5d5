//! Searching the audit log.

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use oncegate::audit::Search;
use oncegate::{Code, Error, Event, Gate, Record, Result, Time};
use serde_json::json;

use super::story::tell;
use super::{Page, Visit};

const PAGE: u16 = 50;
/// After this, the page says how far it has looked.
const PATIENCE: Duration = Duration::from_secs(3);

/// Those on offer. The address may name any other.
const EVENTS: [Event; 14] = [
    Event::Propose,
    Event::Authorize,
    Event::Approve,
    Event::Reject,
    Event::Redeem,
    Event::Settle,
    Event::Revoke,
    Event::GrantRevoke,
    Event::Freeze,
    Event::Thaw,
    Event::PolicyActivate,
    Event::KeyAdd,
    Event::PersonInvite,
    Event::Erase,
];

#[derive(Default)]
struct Results {
    /// The newest first.
    records: Vec<Record>,
    /// Records below this one have not been looked at.
    reached: Option<u64>,
    /// Why the search went no further.
    fault: Option<Error>,
}

pub(super) fn audit(visit: &Visit) -> Page {
    let form = visit.form();
    let mut exact = Results::default();
    let mut results = match read(visit) {
        Ok(search) => {
            if search.text.is_some() && !form.contains_key("before") {
                let mut by_value = search.clone();
                by_value.value.clone_from(&search.text);
                exact = find(&visit.gate, by_value);
            }
            find(&visit.gate, search)
        }
        Err(fault) => Results { fault: Some(fault), ..Results::default() },
    };
    let has_exact = !exact.records.is_empty();
    results.records.retain(|record| exact.records.iter().all(|own| own.seq != record.seq));
    exact.records.append(&mut results.records);
    let page = json!({
        "codes": Code::OWN,
        "events": EVENTS,
        "found": tell(&visit.gate, &exact.records),
        "has_exact": has_exact,
        "older": results.reached.map(|seq| visit.query_with("before", seq)),
        "reached": results.reached,
        "fault": results.fault.map(|fault| fault.to_string()),
        "form": form,
    });
    Ok(("audit.html", page))
}

fn find(gate: &Gate, search: Search) -> Results {
    let mut results = Results::default();
    if let Err(fault) = fill(&mut results, gate, search) {
        let message = format!("The search stopped early: {fault}");
        (results.reached, results.fault) = (None, Some(Error::Unavailable(message)));
    }
    results
}

/// The ledger is searched apart from the archive, so that a missing file hides no recent record.
fn fill(results: &mut Results, gate: &Gate, mut search: Search) -> Result<()> {
    let archived = gate.audit().archive_extent()?.map_or(0, |(_, length)| length);
    let began = Instant::now();
    results.reached = search.before;
    while let Some(before) = results.reached
        && let Some(room) = NonZeroU16::new(PAGE.saturating_sub(results.records.len() as u16))
        && began.elapsed() < PATIENCE
    {
        search.before = Some(before);
        search.after = Some(archived).filter(|archived| *archived > 0 && before > archived + 1);
        search.limit = Some(room);
        let found = gate.audit().search_audit(&search)?;
        results.records.extend(found.items);
        results.reached = found.next.or(search.after.map(|archived| archived + 1));
        if found.next.is_some() && !results.records.is_empty() {
            break;
        }
    }
    Ok(())
}

fn read(visit: &Visit) -> Result<Search> {
    let mut form = visit.form();
    let mut search = Search::default();
    search.user = form.remove("user");
    search.agent = form.remove("agent");
    search.tool = form.remove("tool");
    search.approver = form.remove("approver");
    search.text = form.remove("text");
    search.code = form.remove("code").map(|code| code.to_uppercase().as_str().into());
    search.event = visit.parsed("event", "an event, such as `freeze`")?;
    // A whole id is in the log's index, and the start of one is not.
    if let Some(id) = id_start("intent", form.remove("intent"))? {
        search.intent = id.parse().ok();
        search.intent_start = Some(id);
    }
    if let Some(id) = id_start("task", form.remove("task"))? {
        search.task = id.parse().ok();
        search.task_start = Some(id);
    }
    search.since = start_of_day(visit, "from")?;
    search.until = start_of_day(visit, "to")?.map(|day| day.plus_seconds(86_400));
    search.before = Some(visit.parsed("before", "a record's number")?.unwrap_or(u64::MAX));
    Ok(search)
}

fn id_start(kind: &str, typed: Option<String>) -> Result<Option<String>> {
    match typed {
        Some(id) if id.len() > 36 || !id.chars().all(|c| c.is_ascii_hexdigit()) => {
            Err(Error::Invalid(format!("The {kind} id is malformed: it has up to 36 hex digits.")))
        }
        id => Ok(id.map(|id| id.to_lowercase())),
    }
}

/// Where the visitor is, if their browser says so, and else in UTC.
fn start_of_day(visit: &Visit, name: &str) -> Result<Option<Time>> {
    let Some(day) = visit.form().remove(name) else { return Ok(None) };
    let start = format!("{day}T00:00:00Z").parse::<Time>();
    let start = start.map_err(|_| Error::Invalid("A day is written as 2026-01-05.".into()))?;
    let minutes: Option<i16> = visit.parsed(&format!("{name}_offset"), "a number of minutes")?;
    Ok(Some(start.plus_seconds(-60 * i64::from(minutes.unwrap_or_default()))))
}
