//! Finding records.

use std::num::NonZeroU16;

use oncegate_core::{Code, IntentId, Record, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Entry, PAGE};
use crate::base::Result;
use crate::gate::Gate;

/// How many records one search looks at, so that a rare match holds up no server.
const LOOK_MAX: u64 = 50_000;
const BYTES_MAX: usize = 4 << 20;
const WINDOW: u64 = 100;

/// Which records to find. All that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Search {
    /// At or after this time.
    pub since: Option<Time>,
    /// Before this time.
    pub until: Option<Time>,
    /// On this user's behalf.
    pub user: Option<String>,
    /// By this agent, or by this person.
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

impl Gate {
    /// Up to `limit` audit records with a `seq` above `after`; fewer if they are large, and none
    /// only at the end of the log.
    pub fn audit(&self, after: u64, limit: usize) -> Result<Vec<Record>> {
        self.shared.ledger.read(|txn| txn.entries(after, limit))?.iter().map(super::parse).collect()
    }

    /// One page of the records that fit `search`.
    pub fn search_audit(&self, search: &Search) -> Result<Found> {
        let limit = search.limit.map_or(100, |limit| PAGE.min(limit.get().into()));
        let length = self.brief_status()?.audit_records;
        // What has not been looked at is above `low`, up to and including `high`.
        let mut low = search.after.unwrap_or(0);
        let mut high = search.before.map_or(length, |before| length.min(before.saturating_sub(1)));
        let is_backward = search.before.is_some();
        let (mut items, mut bytes, mut looked) = (Vec::new(), 0, 0);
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
                let record = super::parse(&entry)?;
                if search.fits(&record) {
                    bytes += entry.record.len() + entry.personal.len();
                    items.push(record);
                }
                looked += 1;
                if items.len() == limit || bytes > BYTES_MAX || looked == LOOK_MAX {
                    return Ok(Found { items, next: (low < high).then_some(entry.seq) });
                }
            }
        }
        Ok(Found { items, next: None })
    }

    /// The first few entries above `low`, up to `high`.
    fn entries_between(&self, low: u64, high: u64) -> Result<Vec<Entry>> {
        Ok(self.shared.ledger.read(|txn| txn.entries(low, WINDOW.min(high - low) as usize))?)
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
    fn fits(&self, record: &Record) -> bool {
        fn same<T: PartialEq>(wanted: &Option<T>, actual: &Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        self.since.is_none_or(|since| record.ts >= since)
            && self.until.is_none_or(|until| record.ts < until)
            && same(&self.user, &record.personal.acting_on_behalf_of)
            && same(&self.agent, &record.personal.actor)
            && same(&self.tool, &record.tool)
            && same(&self.code, &record.reason_code)
            && same(&self.intent, &record.intent_id)
    }
}

/// A derived reader would pass the arguments' numbers through `f64`.
fn records<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Record>, D::Error> {
    let texts = Vec::<Box<RawValue>>::deserialize(deserializer)?;
    texts
        .iter()
        .map(|text| Record::from_json(text.get()).map_err(serde::de::Error::custom))
        .collect()
}
