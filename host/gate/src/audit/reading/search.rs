//! Finding records.

mod calls;

use std::num::NonZeroU16;

use oncegate_core::arguments::DEPTH_MAX;
use oncegate_core::{Code, Event, IntentId, Record, TaskId, Time};
use oncegate_json::Value as Json;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::audit::{Entry, PAGE};
use crate::base::Result;
use crate::gate::Audit;

/// How many records one search looks at, so that a rare match holds up no server.
const LOOK_MAX: u64 = 50_000;
const BYTES_MAX: usize = 4 << 20;
const WINDOW: u64 = 100;

/// Which records to find. All that is given must hold. Names and text match in any letter case.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Search {
    /// At or after this time.
    pub since: Option<Time>,
    /// Before this time.
    pub until: Option<Time>,
    /// On this user's behalf, or a freeze of them.
    pub user: Option<String>,
    /// By this agent or this person, or a freeze of this agent.
    pub agent: Option<String>,
    /// About this tool.
    pub tool: Option<String>,
    /// With this reason code.
    pub code: Option<Code>,
    /// About this intent.
    pub intent: Option<IntentId>,
    /// With a `seq` above this.
    pub after: Option<u64>,
    /// With a `seq` below this. The newest then come first.
    pub before: Option<u64>,
    /// At most 1000; by default 100.
    pub limit: Option<NonZeroU16>,
    /// In this task.
    pub task: Option<TaskId>,
    /// Answered by this person, or run on their approval.
    pub approver: Option<String>,
    /// With this text in its arguments, attributes, context, target, title, note or refusal.
    pub text: Option<String>,
    /// With an argument that has exactly this value.
    pub value: Option<String>,
    /// Of this operation.
    pub event: Option<Event>,
    /// About this grant, or run under it.
    pub grant: Option<IntentId>,
    /// About an intent whose id starts with this.
    pub intent_start: Option<String>,
    /// In a task whose id starts with this.
    pub task_start: Option<String>,
}

/// A part of what a search finds. It may be empty even though more follows.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Found {
    /// In the order that was asked for.
    #[serde(deserialize_with = "records")]
    #[schemars(with = "Vec<Record>")]
    pub items: Vec<Record>,
    /// Give it as `after`, or as `before` if that was given, to go on. Absent at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

impl Audit {
    /// Up to `limit` audit records with a `seq` above `after`; fewer if they are large, and none
    /// only at the end of the log.
    pub fn records(&self, after: u64, limit: usize) -> Result<Vec<Record>> {
        self.log_entries(after, limit)?.iter().map(crate::audit::parse).collect()
    }

    /// One page of the records that fit `search`.
    pub fn search_audit(&self, search: &Search) -> Result<Found> {
        let limit = search.limit.map_or(100, |limit| PAGE.min(limit.get().into()));
        let length = self.admin().brief_status()?.audit_records;
        let high = search.before.map_or(length, |before| length.min(before.saturating_sub(1)));
        let (search, is_backward) = (search.in_lower_case(), search.before.is_some());
        let word = search.ids().chain(search.user.clone()).next();
        let low = search.after.unwrap_or(0);
        let mut stretches = if word.is_none() && search.since.or(search.until).is_some() {
            self.stretches_in_time(search.since, search.until, low, high, is_backward)?
        } else {
            self.stretches(word.as_deref(), low, high, is_backward)?
        };
        if !is_backward {
            stretches.found.reverse();
        }
        let (needles, mut items, mut bytes, mut looked) = (search.needles(), Vec::new(), 0, 0);
        // What has not been looked at of a stretch is above `low`, up to and including `high`.
        while let Some((mut low, mut high)) = stretches.found.pop() {
            while low < high {
                let window = if is_backward {
                    self.last_entries(low, high)?
                } else {
                    self.entries_between(low, high)?
                };
                if window.is_empty() {
                    break;
                }
                for entry in window {
                    if is_backward {
                        high = entry.seq.saturating_sub(1)
                    } else {
                        low = entry.seq
                    }
                    if search.may_fit_in_time(&entry)
                        && holds_all(&entry, &needles)
                        && let record = crate::audit::parse(&entry)?
                        && search.fits(&record)
                    {
                        bytes += entry.record.len() + entry.personal.len();
                        items.push(record);
                    }
                    looked += 1;
                    if items.len() == limit || bytes > BYTES_MAX || looked == LOOK_MAX {
                        let goes_on =
                            low < high || !stretches.found.is_empty() || stretches.next.is_some();
                        return Ok(Found { items, next: goes_on.then_some(entry.seq) });
                    }
                }
            }
        }
        Ok(Found { items, next: stretches.next })
    }

    /// The first few entries above `low`, up to `high`.
    fn entries_between(&self, low: u64, high: u64) -> Result<Vec<Entry>> {
        self.log_entries(low, WINDOW.min(high - low) as usize)
    }

    /// The last few of them, the newest first. A read gives fewer where they are large, and the
    /// older ones are then left for the next.
    fn last_entries(&self, low: u64, high: u64) -> Result<Vec<Entry>> {
        let (mut reached, mut entries) = (low.max(high.saturating_sub(WINDOW)), Vec::new());
        while reached < high {
            let next = self.entries_between(reached, high)?;
            let Some(last) = next.last() else { break };
            (reached, entries) = (last.seq, next);
        }
        entries.reverse();
        Ok(entries)
    }
}

impl Search {
    /// The names and text that it gives.
    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { user, agent, tool, approver, text, value, intent_start, task_start, .. } = self;
        [user, agent, tool, approver, text, value, intent_start, task_start].into_iter().flatten()
    }

    fn in_lower_case(&self) -> Self {
        let mut search = self.clone();
        search.texts().for_each(|text| *text = text.to_lowercase());
        search
    }

    fn ids(&self) -> impl Iterator<Item = String> {
        self.intent.map(|id| id.to_string()).into_iter().chain(self.task.map(|id| id.to_string()))
    }

    /// What a stored record must hold as it is written here, so that few need parsing.
    fn needles(&self) -> Vec<String> {
        let mut search = self.clone();
        let texts = search.texts().map(std::mem::take);
        let others = self
            .ids()
            .chain(self.event.map(|event| event.to_string()))
            .chain(self.grant.map(|id| id.to_string()))
            .chain(self.code.as_ref().map(ToString::to_string))
            .map(|text| text.to_lowercase());
        let is_plain = |text: &String| {
            text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte))
        };
        texts.chain(others).filter(is_plain).collect()
    }

    /// Reads only the record's time, so that few need parsing.
    fn may_fit_in_time(&self, entry: &Entry) -> bool {
        let time = || entry.record.split_once(r#""ts":""#)?.1.split_once('"')?.0.parse().ok();
        self.since.or(self.until).is_none() || time().is_none_or(|time| self.has_time(time))
    }

    fn has_time(&self, time: Time) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    /// Its own names and text are in lower case.
    fn fits(&self, record: &Record) -> bool {
        fn same<T: PartialEq>(wanted: &Option<T>, actual: &Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        let names = |wanted: &Option<String>, actual: &Option<String>| {
            wanted.is_none() || *wanted == actual.as_deref().map(str::to_lowercase)
        };
        let personal = &record.personal;
        let has_answered = |name: &String| {
            matches!(record.event, Event::Approve | Event::Reject)
                && names(&self.approver, &personal.actor)
                || personal.approvers.iter().any(|approval| approval.name.to_lowercase() == *name)
        };
        let is_subject = |wanted: &Option<String>, scope: &str| {
            record.scope.as_deref() == Some(scope) && names(wanted, &personal.subject)
        };
        let starts = |wanted: &Option<String>, id: Option<String>| {
            wanted.as_ref().is_none_or(|start| id.is_some_and(|id| id.starts_with(start)))
        };
        self.has_time(record.ts)
            && (names(&self.user, &personal.acting_on_behalf_of) || is_subject(&self.user, "user"))
            && (names(&self.agent, &personal.actor) || is_subject(&self.agent, "agent"))
            && (names(&self.tool, &record.tool) || is_subject(&self.tool, "tool"))
            && same(&self.event, &Some(record.event))
            && same(&self.grant, &record.grant_id)
            && starts(&self.intent_start, record.intent_id.map(|id| id.to_string()))
            && starts(&self.task_start, record.task_id.map(|id| id.to_string()))
            && self.value.as_ref().is_none_or(|value| has_value(record, value))
            && same(&self.code, &record.reason_code)
            && same(&self.intent, &record.intent_id)
            && same(&self.task, &record.task_id)
            && self.approver.as_ref().is_none_or(has_answered)
            && self.text.as_ref().is_none_or(|text| mentions(record, text))
    }
}

fn holds_all(entry: &Entry, needles: &[String]) -> bool {
    let text = if needles.is_empty() {
        String::new()
    } else {
        [&*entry.record, &entry.personal].concat().to_lowercase()
    };
    needles.iter().all(|needle| text.contains(needle))
}

fn mentions(record: &Record, lower_case: &str) -> bool {
    let personal = &record.personal;
    let escaped = serde_json::Value::from(lower_case).to_string();
    let escaped = escaped.get(1..escaped.len() - 1).unwrap_or_default();
    let json = [&personal.arguments, &personal.approved_arguments]
        .into_iter()
        .flatten()
        .map(|text| text.as_str());
    let texts = [
        &personal.raw_arguments,
        &personal.target,
        &personal.title,
        &personal.note,
        &personal.message,
        &record.rule,
        &record.entry,
        &personal.subject,
        &personal.call_id,
    ];
    let texts = texts
        .into_iter()
        .flatten()
        .chain(personal.context.values())
        .chain(personal.attributes.values())
        .map(String::as_str);
    json.chain(texts)
        .map(str::to_lowercase)
        .any(|text| text.contains(lower_case) || text.contains(escaped))
}

fn has_value(record: &Record, lower_case: &str) -> bool {
    fn holds(value: &Json<'_>, lower_case: &str) -> bool {
        match value {
            Json::Object(members) => members.iter().any(|(_, member)| holds(member, lower_case)),
            Json::List(items) => items.iter().any(|item| holds(item, lower_case)),
            _ => value.to_plain_text().to_lowercase() == lower_case,
        }
    }
    record.personal.arguments.as_ref().is_some_and(|text| {
        oncegate_json::parse_in_order(text.as_str(), DEPTH_MAX)
            .is_ok_and(|arguments| holds(&arguments, lower_case))
    })
}

/// A derived reader would pass the arguments' numbers through `f64`.
fn records<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Record>, D::Error> {
    let texts = Vec::<Box<RawValue>>::deserialize(deserializer)?;
    texts
        .iter()
        .map(|text| Record::from_json(text.get()).map_err(serde::de::Error::custom))
        .collect()
}
