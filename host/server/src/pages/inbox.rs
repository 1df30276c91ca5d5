//! The inbox: requests by task, and within a task one table for each tool.

use oncegate::IntentState;
use oncegate::view::Intent;
use oncegate::{IntentId, Result};
use oncegate_api::visible_to;
use serde_json::{Value, json};

use super::request::{asked_rows, reasons};
use super::table::{Request, grouped, table};
use super::words::Words;
use super::{Page, Visit};

const PAGE_MAX: usize = 50;
/// How many requests are read, to search them and to count those that a page leaves out.
const READ_MAX: usize = 1000;
/// A larger call is read on its own page, since nobody may approve what they were not shown.
const TABLE_BYTES_MAX: usize = 8 << 10;
const TABLE_ROWS_MAX: usize = 40;

/// The waiting requests, split at the edges of one page.
struct Waiting {
    shown: Vec<Intent>,
    elsewhere: Vec<Intent>,
    /// Where the next page starts.
    next: Option<IntentId>,
    has_seen_all: bool,
}

pub(super) fn inbox(visit: &Visit) -> Page {
    let search = visit.form().remove("q");
    let after = visit.parsed("after", "a request's id")?;
    let Waiting { mut shown, elsewhere, next, has_seen_all } =
        waiting(visit, after, search.as_deref().map(Words::new))?;
    visit.gate.add_forecasts(&mut shown)?;
    let count = shown.len();
    let requests = shown.into_iter().map(|intent| {
        let is_small =
            intent.arguments.as_ref().is_some_and(|text| text.as_str().len() <= TABLE_BYTES_MAX);
        let rows = is_small.then(|| asked_rows(visit, &intent));
        Request {
            rows: rows.filter(|rows| rows.len() <= TABLE_ROWS_MAX),
            reasons: reasons(visit, &intent),
            intent,
        }
    });
    let tasks = grouped(requests, |one, other| is_same_task(&one.intent, &other.intent));
    let page = json!({
        "tasks": Vec::from_iter(tasks.into_iter().map(|requests| task(visit, requests, &elsewhere))),
        "count": count,
        "search": search,
        "is_first": after.is_none(),
        "has_seen_all": has_seen_all,
        "later": next.map(|id| visit.query_with("after", id)),
    });
    Ok(("inbox.html", page))
}

fn waiting(visit: &Visit, after: Option<IntentId>, words: Option<Words>) -> Result<Waiting> {
    let mut filter = visible_to(&visit.person.identity);
    filter.state = Some(IntentState::Pending);
    let (intents, next) = visit.gate.intent_page(&filter, after, READ_MAX)?;
    let mut waiting =
        Waiting { shown: Vec::new(), elsewhere: Vec::new(), next, has_seen_all: next.is_none() };
    if let Some(after) = after {
        let (earlier, unread) = visit.gate.intent_page(&filter, None, READ_MAX)?;
        waiting.elsewhere.extend(earlier.into_iter().filter(|intent| intent.intent_id <= after));
        waiting.has_seen_all &= unread.is_none_or(|id| id >= after);
    }
    let fits = |intent: &Intent| {
        let has_all = |words: &Words| {
            words.are_in(intent, &asked_rows(visit, intent), &reasons(visit, intent))
        };
        words.as_ref().is_none_or(has_all)
    };
    let mut intents = intents.into_iter();
    for intent in intents.by_ref() {
        if !fits(&intent) {
            waiting.elsewhere.push(intent);
        } else if waiting.shown.len() < PAGE_MAX {
            waiting.shown.push(intent);
        } else {
            waiting.next = waiting.shown.last().map(|last| last.intent_id);
            waiting.elsewhere.push(intent);
            break;
        }
    }
    waiting.elsewhere.extend(intents);
    Ok(waiting)
}

fn is_same_task(one: &Intent, other: &Intent) -> bool {
    one.task_id == other.task_id && one.user == other.user && one.agent == other.agent
}

fn is_same_tool(one: &Intent, other: &Intent) -> bool {
    one.tool == other.tool && one.target == other.target
}

fn task(visit: &Visit, requests: Vec<Request>, elsewhere: &[Intent]) -> Value {
    let Some(first) = requests.first().map(|request| request.intent.clone()) else {
        return Value::Null;
    };
    let tables = grouped(requests, |one, other| {
        is_same_tool(&one.intent, &other.intent) && one.rows.is_some() == other.rows.is_some()
    });
    let tables = tables.iter().map(|requests| {
        let belongs = |other: &&Intent| {
            is_same_task(&first, other)
                && requests.first().is_some_and(|own| is_same_tool(&own.intent, other))
        };
        table(visit, requests, elsewhere.iter().filter(belongs).count())
    });
    json!({
        "title": first.task_title,
        "user": first.user,
        "agent": first.agent,
        "tables": Vec::from_iter(tables),
    })
}
