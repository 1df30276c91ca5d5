//! The values that a task vouches for, as keyed hashes. They lie in a fixed number of buckets, so
//! that a lookup reads one small row, and a long prompt writes few.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{FactKey, Need, Record, Task, TaskId};

use crate::format::Space;
use crate::values::{Bucket, Voucher};
use crate::{Result, Txn};

/// The most facts that one task holds.
pub const FACTS_MAX: u32 = 10_000;
const BUCKETS: u8 = 64;
/// More buckets than this are read in one go.
const READ_SINGLY_MAX: usize = 4;

/// Facts to add to a task.
#[derive(Default)]
pub struct Facts {
    /// In order, since the last may find no room.
    pub keys: Vec<FactKey>,
    /// They come from a tool's result, and so do not outlive a change of the rules.
    pub is_result: bool,
}

/// What came of adding facts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vouched {
    /// How many the task now holds of them.
    pub count: u32,
    /// Whether any found no room.
    pub is_full: bool,
}

type Buckets = BTreeMap<u8, Bucket>;

impl Txn<'_> {
    /// For each need, the record that vouches for it. A person's word comes before a result.
    pub(crate) fn vouchers(&mut self, task: &Task, needs: &[Need]) -> Result<Vec<Option<u64>>> {
        let buckets =
            self.buckets(task, needs.iter().flat_map(|need| &need.met_by).map(bucket_of))?;
        let voucher = |need: &Need| {
            let holders = need.met_by.iter().flat_map(|key| {
                let vouchers =
                    buckets.get(&bucket_of(key)).into_iter().flat_map(|bucket| &bucket.0);
                vouchers.filter(|voucher| voucher.keys.contains(key))
            });
            let live = holders.filter(|voucher| self.still_vouches(task, voucher));
            live.min_by_key(|voucher| voucher.is_result).map(|voucher| voucher.seq)
        };
        Ok(needs.iter().map(voucher).collect())
    }

    /// INVARIANT: the caller adds `record` next, whose number these facts take.
    pub(crate) fn add_facts(
        &mut self,
        task: &mut Task,
        facts: &Facts,
        record: &mut Record,
    ) -> Result<Vouched> {
        if task.facts as usize + facts.keys.len() > FACTS_MAX as usize {
            self.drop_lapsed_facts(task)?;
        }
        let mut buckets = self.buckets(task, facts.keys.iter().map(bucket_of))?;
        let seq = self.next_seq()?;
        let at = self.now;
        let is_result = facts.is_result;
        let (mut vouched, mut added) = (Vouched::default(), BTreeMap::<u8, Vec<FactKey>>::new());
        let alike =
            buckets.values().flat_map(|bucket| &bucket.0).filter(|v| v.is_result == is_result);
        let held = BTreeSet::from_iter(alike.flat_map(|v| &v.keys));
        let mut seen = BTreeSet::new();
        for key in facts.keys.iter().filter(|key| seen.insert(*key)) {
            if !held.contains(key) && task.facts >= FACTS_MAX {
                vouched.is_full = true;
                continue;
            }
            task.facts += u32::from(!held.contains(key));
            vouched.count += 1;
            added.entry(bucket_of(key)).or_default().push(*key);
        }
        for (number, keys) in added {
            // One that is vouched again moves to the new record, and so starts its life again.
            let mut bucket = buckets.remove(&number).unwrap_or_default();
            for earlier in bucket.0.iter_mut().filter(|earlier| earlier.is_result == is_result) {
                earlier.keys.retain(|key| !seen.contains(key));
            }
            bucket.0.retain(|earlier| !earlier.keys.is_empty());
            bucket.0.push(Voucher { seq, at, is_result, keys });
            self.put(Space::Facts, &bucket_id(task.id, number), &bucket)?;
        }
        if vouched.count > 0 {
            record.facts = Some(vouched.count);
            self.put(Space::Task, &task.id.0, task)?;
        }
        Ok(vouched)
    }

    pub(crate) fn forget_facts(&mut self, task: &mut Task) {
        if std::mem::take(&mut task.facts) > 0 {
            (0..BUCKETS).for_each(|number| self.delete(Space::Facts, &bucket_id(task.id, number)));
        }
    }

    /// A standing task never ends by itself, and one that is idle adds no fact that would push out
    /// its lapsed ones. Says whether it had any.
    pub(crate) fn drop_facts_if_idle(&mut self, task: &mut Task) -> Result<bool> {
        let before = task.facts;
        if task.is_standing() && task.used_at.plus_seconds(self.options.fact_seconds) <= self.now {
            self.drop_lapsed_facts(task)?;
        }
        Ok(task.facts < before)
    }

    fn still_vouches(&self, task: &Task, voucher: &Voucher) -> bool {
        let end = voucher.at.plus_seconds(self.options.fact_seconds);
        let has_lapsed = task.is_standing() && !self.now.is_within(voucher.at, end);
        let is_outdated = voucher.is_result && voucher.seq < self.head.task_rules_seq;
        !has_lapsed && !is_outdated
    }

    fn drop_lapsed_facts(&mut self, task: &mut Task) -> Result<()> {
        for (number, Bucket(vouchers)) in self.buckets(task, 0..BUCKETS)? {
            let (kept, lapsed): (Vec<_>, Vec<_>) =
                vouchers.into_iter().partition(|voucher| self.still_vouches(task, voucher));
            if lapsed.is_empty() {
                continue;
            }
            let count: usize = lapsed.iter().map(|voucher| voucher.keys.len()).sum();
            task.facts = task.facts.saturating_sub(count as u32);
            self.put(Space::Task, &task.id.0, task)?;
            match kept.is_empty() {
                true => self.delete(Space::Facts, &bucket_id(task.id, number)),
                false => self.put(Space::Facts, &bucket_id(task.id, number), &Bucket(kept))?,
            }
        }
        Ok(())
    }

    fn buckets(&mut self, task: &Task, numbers: impl Iterator<Item = u8>) -> Result<Buckets> {
        let wanted = BTreeSet::from_iter(numbers);
        let mut buckets = Buckets::new();
        if task.facts == 0 {
            return Ok(buckets);
        }
        if wanted.len() <= READ_SINGLY_MAX {
            for number in wanted {
                let bucket = self.get(Space::Facts, &bucket_id(task.id, number))?;
                buckets.extend(bucket.map(|bucket| (number, bucket)));
            }
            return Ok(buckets);
        }
        self.scan(Space::Facts, &task.id.0, |_, id, bucket| {
            let Some(&[number]) = id.strip_prefix(&task.id.0) else { return Ok(false) };
            buckets.insert(number, bucket);
            Ok(true)
        })?;
        Ok(buckets)
    }
}

fn bucket_of([first, ..]: &FactKey) -> u8 {
    first % BUCKETS
}

fn bucket_id(task: TaskId, number: u8) -> Vec<u8> {
    [&task.0[..], &[number]].concat()
}
