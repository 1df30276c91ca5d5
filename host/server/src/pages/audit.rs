//! Searching the audit log.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use oncegate::audit::Search;
use oncegate::{Code, Gate, Record, Time};
use serde_json::{Value, json};

use super::arguments::{Row, plain_rows};
use super::{Page, Visit};

const PAGE: u16 = 50;
/// After this, the page says how far it has looked.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn audit(visit: &Visit) -> Page {
    let form = visit.form();
    let mut search = match read(&form) {
        Ok(search) => search,
        Err(fault) => {
            return Ok(("audit.html", json!({"form": form, "codes": Code::OWN, "fault": fault})));
        }
    };
    let (began, mut records) = (Instant::now(), Vec::new());
    while search.before.is_some() && records.is_empty() && began.elapsed() < PATIENCE {
        let found = visit.gate.search_audit(&search)?;
        (records, search.before) = (found.items, found.next);
    }
    let older = search.before.map(|seq| visit.query_with("before", seq));
    let records = Vec::from_iter(records.into_iter().map(|own| record(&visit.gate, own)));
    Ok((
        "audit.html",
        json!({"form": form, "codes": Code::OWN, "records": records, "older": older, "reached": search.before}),
    ))
}

fn read(form: &BTreeMap<String, String>) -> Result<Search, &'static str> {
    let given = |name: &str| form.get(name).cloned();
    let day = |name: &str| {
        given(name)
            .map(|day| format!("{day}T00:00:00Z").parse::<Time>())
            .transpose()
            .map_err(|_| "A day is written as 2026-01-05.")
    };
    let mut search = Search::default();
    (search.user, search.agent, search.tool) = (given("user"), given("agent"), given("tool"));
    (search.approver, search.text) = (given("approver"), given("text"));
    search.code = given("code").map(|code| code.to_uppercase().as_str().into());
    search.intent = given("intent")
        .map(|id| id.to_lowercase().parse())
        .transpose()
        .map_err(|_| "The intent id is malformed.")?;
    search.task = given("task")
        .map(|id| id.to_lowercase().parse())
        .transpose()
        .map_err(|_| "The task id is malformed.")?;
    (search.since, search.until) = (day("from")?, day("to")?.map(|day| day.plus_seconds(86_400)));
    search.before = Some(given("before").and_then(|seq| seq.parse().ok()).unwrap_or(u64::MAX));
    search.limit = NonZeroU16::new(PAGE);
    Ok(search)
}

fn record(gate: &Gate, mut record: Record) -> Value {
    let intent = record.intent_id.and_then(|id| gate.intent(id).ok());
    let (summary, state) = intent.map(|intent| (intent.summary, intent.state)).unzip();
    // An intent that was spent at once keeps no summary, and one that was refused does not exist.
    let summary = summary.filter(|summary| !summary.is_empty()).or(record
        .personal
        .arguments
        .as_ref()
        .map(|text| format!("{:.100}", text.as_str())));
    let has_secrets = record.replayable == Some(false);
    let shown = plain_rows(record.personal.arguments.take().as_ref(), has_secrets);
    let approved = record
        .personal
        .approved_arguments
        .take()
        .map(|approved| plain_rows(Some(&approved), has_secrets));
    let approved = approved.filter(|_| !shown.is_empty());
    let mut sides = BTreeMap::<&str, [Option<&Row>; 2]>::new();
    for (is_shown, row) in
        approved.iter().flatten().map(|row| (false, row)).chain(shown.iter().map(|row| (true, row)))
    {
        let [before, after] = sides.entry(&row.path).or_default();
        *(if is_shown { after } else { before }) = Some(row);
    }
    let compared = sides.iter().filter(|_| approved.is_some()).map(|(path, [approved, shown])| {
        let differs = approved != shown || record.personal.fields.iter().any(|field| field == path);
        json!({"path": path, "approved": approved, "shown": shown, "differs": differs})
    });
    json!({"compared": compared.collect::<Vec<_>>(), "arguments": shown, "summary": summary, "state": state, "record": record})
}
