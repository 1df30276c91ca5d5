//! A transaction: typed values over a back end's snapshot, with writes held until the commit.

use std::collections::BTreeMap;
use std::ops::Bound::Excluded;
use std::sync::Arc;

use oncegate_core::{Debit, Digest, Entry, Record, Time};

use crate::format::{FORMAT, Space, Stored, decode, decode_head, encode, encode_head, key};
use crate::store::{Changes, Numbering, READ_BYTES, Snapshot};
use crate::values::ClockHistory;
use crate::{Counter, Head, Options, Result, damaged};

/// One view of the ledger, and the changes made to it so far.
pub struct Txn<'t> {
    snapshot: &'t dyn Snapshot,
    pub(crate) options: &'t Options,
    pub(crate) will_commit: bool,
    pub(crate) head: Head,
    /// As it was at the start.
    stored_head: Head,
    /// The format that the head was written in.
    pub(crate) stored_format: u8,
    changes: Changes,
    /// The length of the log before it, or less while `changes.numbering` allows that.
    last_seq: Option<u64>,
    /// Decoded once for a batch, in which many calls may charge one counter. `true` once changed.
    counters: BTreeMap<Vec<u8>, (Counter, bool)>,
    /// The time at its start, by which things run out. A record has the time at which its call came.
    pub(crate) now: Time,
    has_records: bool,
    /// Of whoever asked for the rule that is running.
    pub(crate) credential: Option<Arc<str>>,
    /// The API key that was last found to hold, since a batch's calls often share one.
    pub(crate) good_api_key: Option<Digest>,
    /// Once it has been read: as this transaction leaves it, and whether that is a change.
    pub(crate) clock_history: Option<(ClockHistory, bool)>,
    /// What the running rule has written over, oldest first.
    overwritten: Vec<Overwritten>,
    /// The record that the running rule leaves although it fails.
    pub(crate) declined: Option<Record>,
}

enum Overwritten {
    /// A key, and the change to it that the transaction held, if any.
    Value(Vec<u8>, Option<Option<Vec<u8>>>),
    Counter(Vec<u8>, (Counter, bool)),
}

impl<'t> Txn<'t> {
    pub(crate) fn begin(
        snapshot: &'t dyn Snapshot,
        options: &'t Options,
        will_commit: bool,
    ) -> Result<Self> {
        let (head, stored_format) = match snapshot.get(&key(Space::Head, &[]))? {
            Some(bytes) => decode_head(&bytes)?,
            None => (Head::default(), FORMAT),
        };
        let changes = Changes { numbering: Numbering::NextOrLater, ..Changes::default() };
        Ok(Self {
            snapshot,
            options,
            will_commit,
            stored_head: head.clone(),
            stored_format,
            head,
            changes,
            last_seq: None,
            counters: BTreeMap::new(),
            now: (options.clock)(),
            has_records: false,
            credential: None,
            good_api_key: None,
            clock_history: None,
            overwritten: Vec::new(),
            declined: None,
        })
    }

    /// INVARIANT: a rule that fails leaves none of its writes, and no record but that of
    /// [`Txn::decline`]. Every rule of a commit runs through here.
    pub(crate) fn all_or_nothing<T>(
        &mut self,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let head = self.head.clone();
        let clock_history = self.clock_history.clone();
        let has_records = self.has_records;
        // With no `..`, a new kind of change does not compile until it is thought of here.
        let Changes { state: _, numbering: _, upgrades: _, appended, erased, removed_through } =
            &self.changes;
        let (appended, erased, removed_through) = (appended.len(), erased.len(), *removed_through);

        self.overwritten.clear();
        let result = rule(self);
        let declined = self.declined.take();
        if result.is_err() {
            self.head = head;
            self.clock_history = clock_history;
            self.has_records = has_records;
            self.good_api_key = None;
            self.changes.appended.truncate(appended);
            self.changes.erased.truncate(erased);
            self.changes.removed_through = removed_through;
            while let Some(overwritten) = self.overwritten.pop() {
                match overwritten {
                    Overwritten::Value(key, Some(change)) => {
                        _ = self.changes.state.insert(key, change)
                    }
                    Overwritten::Value(key, None) => _ = self.changes.state.remove(&key),
                    Overwritten::Counter(id, counter) => _ = self.counters.insert(id, counter),
                }
            }
        }
        declined.map_or(Ok(()), |record| self.record_declined(record))?;
        result
    }

    pub(crate) fn finish(mut self) -> Result<Changes> {
        for (id, (counter, changed)) in std::mem::take(&mut self.counters) {
            if changed {
                self.put(Space::Counter, &id, &counter)?;
            }
        }
        self.changes.upgrades = self.stored_format < FORMAT;
        if self.head != self.stored_head || self.changes.upgrades {
            self.put_bytes(Space::Head, &[], encode_head(&self.head)?);
        }
        Ok(self.changes)
    }

    /// The active policy and the read-only switch.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The number of this transaction's first record.
    pub(crate) fn first_seq(&mut self) -> Result<u64> {
        Ok(self.next_seq()? - self.records_added() as u64)
    }

    pub(crate) fn records_added(&self) -> usize {
        self.changes.appended.len()
    }

    /// Whether a commit would write anything.
    pub fn has_changes(&self) -> bool {
        !self.changes.state.is_empty() || self.has_records || self.head != self.stored_head
    }

    pub(crate) fn get_bytes(&self, space: Space, id: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = key(space, id);
        self.changes.state.get(&key).cloned().map_or_else(|| self.snapshot.get(&key), Ok)
    }

    pub(crate) fn get<T: Stored>(&self, space: Space, id: &[u8]) -> Result<Option<T>> {
        self.get_bytes(space, id)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub(crate) fn put_bytes(&mut self, space: Space, id: &[u8], bytes: Vec<u8>) {
        self.change(space, id, Some(bytes));
    }

    pub(crate) fn put(&mut self, space: Space, id: &[u8], value: &impl Stored) -> Result<()> {
        self.put_bytes(space, id, encode(value)?);
        Ok(())
    }

    pub(crate) fn delete(&mut self, space: Space, id: &[u8]) {
        self.change(space, id, None);
    }

    fn change(&mut self, space: Space, id: &[u8], value: Option<Vec<u8>>) {
        if matches!(space, Space::ApiKey) {
            self.good_api_key = None;
        }
        let key = key(space, id);
        let earlier = self.changes.state.insert(key.clone(), value);
        self.overwritten.push(Overwritten::Value(key, earlier));
    }

    /// Gives `visit` each id past `after` with its value, in order, until it returns `false`.
    pub(crate) fn scan<T: Stored>(
        &mut self,
        space: Space,
        after: &[u8],
        mut visit: impl FnMut(&mut Self, &[u8], T) -> Result<bool>,
    ) -> Result<()> {
        self.scan_bytes(space, after, |txn, id, value| visit(txn, id, decode(value)?))
    }

    /// [`Txn::scan`], with each value as it is stored.
    pub(crate) fn scan_bytes(
        &mut self,
        space: Space,
        after: &[u8],
        mut visit: impl FnMut(&mut Self, &[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        // Others wait for a commit, and it never needs many.
        let rows = if self.will_commit { 32 } else { 256 };
        let (mut after, end) = (key(space, after), vec![space as u8 + 1]);
        while after < end {
            let stored = self.snapshot.scan(&after, &end, rows)?;
            let bytes: usize = stored.iter().map(|(_, value)| value.len()).sum();
            let last = match stored.last() {
                Some((key, _)) if stored.len() == rows || bytes >= READ_BYTES => key.clone(),
                _ => end.clone(),
            };
            let mut page: BTreeMap<_, _> = stored.into_iter().map(|(k, v)| (k, Some(v))).collect();
            let changed =
                self.changes.state.range::<Vec<u8>, _>((Excluded(&after), Excluded(&end)));
            page.extend(
                changed.take_while(|(key, _)| **key <= last).map(|(k, v)| (k.clone(), v.clone())),
            );
            for (key, value) in page {
                if let (Some(value), [_, id @ ..]) = (value, key.as_slice())
                    && !visit(self, id, &value)?
                {
                    return Ok(());
                }
            }
            after = last;
        }
        Ok(())
    }

    /// Up to `limit` values past `after`, in order.
    pub(crate) fn page<T: Stored>(
        &mut self,
        space: Space,
        after: &[u8],
        limit: usize,
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.scan(space, after, |_, _, value| {
            values.push(value);
            Ok(values.len() < limit)
        })?;
        Ok(values)
    }

    pub(crate) fn all<T: Stored>(&mut self, space: Space) -> Result<Vec<T>> {
        self.page(space, &[], usize::MAX)
    }

    /// The counter that `debit` goes to.
    pub(crate) fn counter(&mut self, debit: &Debit) -> Result<&Counter> {
        Ok(&self.held_counter(debit)?.0)
    }

    /// The same, to be written at the commit.
    pub(crate) fn counter_mut(&mut self, debit: &Debit) -> Result<&mut Counter> {
        let earlier = self.held_counter(debit)?.clone();
        self.overwritten.push(Overwritten::Counter(Counter::id(debit), earlier));
        let (counter, has_changed) = self.held_counter(debit)?;
        *has_changed = true;
        Ok(counter)
    }

    fn held_counter(&mut self, debit: &Debit) -> Result<&mut (Counter, bool)> {
        let id = Counter::id(debit);
        let stored = match self.counters.contains_key(&id) {
            true => None,
            false => self.get(Space::Counter, &id)?,
        };
        let fresh = || (stored.unwrap_or_else(|| Counter::new(debit)), false);
        Ok(self.counters.entry(id).or_insert_with(fresh))
    }

    /// The number that the next record will get. No other replica may then add a record before it.
    pub fn next_seq(&mut self) -> Result<u64> {
        if self.changes.numbering != Numbering::Next {
            self.last_seq = Some(self.snapshot.last_seq()?);
            self.changes.numbering = Numbering::Next;
        }
        self.next_seq_at_least()
    }

    /// What to store with a thing that later brakes will end: a number past every brake so far, and
    /// not past the next record's. Unlike [`Txn::next_seq`], it holds up no other replica.
    pub(crate) fn seq_past_brakes(&mut self) -> Result<u64> {
        // INVARIANT: the commit notices a brake that came unseen, since each changes the head or the
        // clocks' history, and every commit reads both.
        self.next_seq_at_least()
    }

    pub(crate) fn next_seq_at_least(&mut self) -> Result<u64> {
        let last = self.last_seq.map_or_else(|| self.snapshot.last_seq_at_least(), Ok)?;
        Ok(*self.last_seq.insert(last) + self.records_added() as u64 + 1)
    }

    /// Adds `record` to the audit log.
    pub fn append(&mut self, mut record: Record) -> Result<()> {
        self.has_records = true;
        if !self.will_commit {
            return Ok(());
        }
        record.seq = self.next_seq_at_least()?;
        record.format = (record.seq <= self.head.upgraded_seq.max(1)).then_some(FORMAT);
        record.personal.credential = self.credential.as_deref().map(Into::into);
        record.personal.salt = Some(format!("{:032x}", rand::random::<u128>()));
        self.changes.appended.push(Entry::new(record).map_err(damaged)?);
        Ok(())
    }

    pub(crate) fn replace_with_hash(&mut self, mut entry: Entry) {
        entry.erase();
        self.changes.erased.push(entry);
    }

    pub(crate) fn remove_entries_through(&mut self, seq: u64) {
        self.changes.removed_through = Some(seq);
    }

    /// Up to `limit` committed entries of the log past `after`; fewer if they are large.
    pub fn entries(&self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        const BYTES_MAX: usize = 8 << 20;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        self.snapshot.entries(after, &mut |entry| {
            bytes += entry.personal.len();
            entries.push(entry);
            entries.len() < limit && bytes < BYTES_MAX
        })?;
        entries.truncate(limit);
        Ok(entries)
    }
}
