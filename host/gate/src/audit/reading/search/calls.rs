//! All the records of some calls, in one pass over the log.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Event, IntentId, Record};

use crate::audit::parse;
use crate::base::{Error, Result};
use crate::gate::Audit;

const LOOK_MAX: usize = 50_000;
const BYTES_MAX: usize = 8 << 20;

impl Audit {
    /// Each intent's records, in the log's order. It fails sooner than give a part of them.
    #[doc(hidden)]
    pub fn records_of(&self, ids: &BTreeSet<IntentId>) -> Result<BTreeMap<IntentId, Vec<Record>>> {
        let too_many = || Error::TooLarge("these calls have too many records to read".into());
        let length = self.admin().brief_status()?.audit_records;
        let names = Vec::from_iter(ids.iter().map(ToString::to_string));
        let mut stretches = BTreeSet::new();
        let mut has_unread = false;
        for name in &names {
            let own = self.stretches(Some(name), 0, length, true)?;
            has_unread |= own.next.is_some();
            stretches.extend(own.found);
        }
        let archived = self.archive_extent()?.map_or(0, |(_, length)| length);
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        let mut unopened = ids.clone();
        let (mut looked, mut bytes) = (0, 0);
        let mut reached = length;
        let mut by_end = Vec::from_iter(stretches);
        by_end.sort_by_key(|(_, end)| std::cmp::Reverse(*end));
        for (start, end) in by_end {
            reached = reached.min(end);
            while start < reached && !unopened.is_empty() {
                // The archive is read only if a call began there.
                let low = if reached > archived { start.max(archived) } else { start };
                let window = self.last_entries(low, reached)?;
                reached = window.last().map_or(start, |oldest| oldest.seq.saturating_sub(1));
                looked += window.len();
                let mut opened = Vec::new();
                for entry in window {
                    if names.iter().any(|name| entry.record.contains(name))
                        && let record = parse(&entry)?
                        && let Some(id) = record.intent_id.filter(|id| ids.contains(id))
                    {
                        bytes += entry.record.len() + entry.personal.len();
                        opened.extend(opens(id, &record).then_some(id));
                        calls.entry(id).or_default().push(record);
                    }
                }
                unopened.retain(|id| !opened.contains(id));
                if looked > LOOK_MAX || bytes > BYTES_MAX {
                    return Err(too_many());
                }
            }
        }
        if has_unread && !unopened.is_empty() {
            return Err(too_many());
        }
        calls.values_mut().for_each(|records| records.reverse());
        Ok(calls)
    }
}

/// An intent's id holds the time of its first record.
fn opens(id: IntentId, record: &Record) -> bool {
    record.ts == id.time()
        && matches!(record.event, Event::Propose | Event::Issue | Event::Authorize)
}
