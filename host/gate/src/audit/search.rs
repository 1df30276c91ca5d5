//! Finding records.

use std::num::NonZeroU16;

use oncegate_core::{Code, IntentId, Record, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::PAGE;
use crate::base::Result;
use crate::gate::Gate;

/// How many records one search looks at, so that a rare match holds up no server.
const LOOK_MAX: u64 = 50_000;
const BYTES_MAX: usize = 8 << 20;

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
        const WINDOW: u64 = 100;
        let limit = search.limit.map_or(100, |limit| PAGE.min(limit.get().into()));
        let length = self.brief_status()?.audit_records;
        // What has not been looked at is above `low`, up to and including `high`.
        let (mut low, mut high) = (
            search.after.unwrap_or(0),
            search.before.map_or(length, |b| length.min(b.saturating_sub(1))),
        );
        let (mut items, mut bytes, mut looked) = (Vec::new(), 0, 0);
        while low < high {
            let size = WINDOW.min(high - low);
            let start = if search.before.is_some() { high - size } else { low };
            let mut window = Vec::new();
            while let wanted @ 1.. = size as usize - window.len() {
                let page = self.audit(start + window.len() as u64, wanted)?;
                if page.is_empty() {
                    break;
                }
                window.extend(page);
            }
            if search.before.is_some() {
                window.reverse();
                high -= size;
            } else {
                low += size;
            }
            for record in window {
                let seq = record.seq;
                if search.fits(&record) {
                    bytes +=
                        record.personal.arguments.as_ref().map_or(0, |text| text.as_str().len());
                    items.push(record);
                }
                looked += 1;
                if items.len() == limit || bytes > BYTES_MAX || looked == LOOK_MAX {
                    let is_last = seq == if search.before.is_some() { low + 1 } else { high };
                    return Ok(Found { items, next: (!is_last).then_some(seq) });
                }
            }
        }
        Ok(Found { items, next: None })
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
