//! A transaction: typed values over a back end's snapshot, with writes held until the commit.

use std::collections::BTreeMap;
use std::ops::Bound::Excluded;

use oncegate_core::{Debit, Digest, Entry, Record, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{Changes, Snapshot};
use crate::{Counter, Error, Options, Result};

/// The first byte of a key.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Space {
    /// The one [`Head`].
    Head = b'h',
    /// Id to an intent that may still run.
    Open = b'o',
    /// Id to an intent that cannot, until it is pruned.
    Closed = b'c',
    /// Call key to the intents of that call in which a person is involved.
    Call = b's',
    /// Agent to its intents that wait for a person.
    Waiting = b'w',
    /// Attempt key to the intent that it spent.
    Attempt = b'a',
    /// Budget, owner and unit to a [`Counter`].
    Counter = b'b',
    /// Version to a stored policy.
    Policy = b'p',
    /// Digest to a module or a configuration.
    Content = b'm',
    /// Key id to a public JWK.
    SigningKey = b'k',
    /// Hash to an API key.
    ApiKey = b'y',
    /// Hash of a name to a person.
    Person = b'u',
    /// Name to a reader's place in the log.
    Cursor = b'r',
    /// A length of the log to its signed checkpoint.
    Checkpoint = b'n',
    /// The latest checkpoint, with what it takes to extend its tree.
    TreeEdge = b'e',
}

/// What every decision must see: a change here holds for all processes once it is committed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Random, and the tokens' issuer. Empty until the ledger is claimed.
    pub deployment: String,
    /// Shows that a process has the secret under which owners are hashed.
    pub(crate) secret_check: Option<Digest>,
    /// The active policy.
    pub active: Option<Digest>,
    /// The read-only switch.
    pub frozen: bool,
    /// Open intents from before this audit record are void, unless they only read.
    pub(crate) frozen_seq: u64,
    /// What `rollback` goes back through, the latest last.
    pub(crate) previous: Vec<Digest>,
    /// Signing keys whose tokens are refused.
    pub retired_keys: Vec<String>,
    pub(crate) pruned_at: Time,
}

/// One view of the ledger, and the changes made to it so far.
pub struct Txn<'t> {
    snapshot: &'t dyn Snapshot,
    pub(crate) options: &'t Options,
    will_commit: bool,
    pub(crate) head: Head,
    stored_head: Head,
    changes: Changes,
    last_seq: Option<u64>,
    /// Decoded once for a batch, in which many calls may charge one counter. `true` once changed.
    counters: BTreeMap<Vec<u8>, (Counter, bool)>,
    /// The time of the latest record, which is the transaction's only clock.
    pub(crate) now: Option<Time>,
}

impl<'t> Txn<'t> {
    pub(crate) fn begin(
        snapshot: &'t dyn Snapshot,
        options: &'t Options,
        will_commit: bool,
    ) -> Result<Self> {
        let head = snapshot.get(&key(Space::Head, &[]))?;
        let head: Head = head.map(|bytes| decode(&bytes)).transpose()?.unwrap_or_default();
        let (changes, last_seq, counters, now) = Default::default();
        Ok(Self {
            snapshot,
            options,
            will_commit,
            stored_head: head.clone(),
            head,
            changes,
            last_seq,
            counters,
            now,
        })
    }

    pub(crate) fn finish(mut self) -> Result<Changes> {
        self.prune(self.changes.appended.len())?;
        for (id, (counter, changed)) in std::mem::take(&mut self.counters) {
            if changed {
                self.put(Space::Counter, &id, &counter)?;
            }
        }
        if self.head != self.stored_head {
            self.put(Space::Head, &[], &self.head.clone())?;
        }
        Ok(self.changes)
    }

    /// The active policy and the read-only switch.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Whether a commit would write anything.
    pub fn has_changes(&self) -> bool {
        !self.changes.state.is_empty() || self.now.is_some() || self.head != self.stored_head
    }

    pub(crate) fn get_bytes(&self, space: Space, id: &[u8]) -> Result<Option<Vec<u8>>> {
        let key = key(space, id);
        self.changes.state.get(&key).cloned().map_or_else(|| self.snapshot.get(&key), Ok)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, space: Space, id: &[u8]) -> Result<Option<T>> {
        self.get_bytes(space, id)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub(crate) fn put_bytes(&mut self, space: Space, id: &[u8], bytes: Vec<u8>) {
        self.changes.state.insert(key(space, id), Some(bytes));
    }

    pub(crate) fn put(&mut self, space: Space, id: &[u8], value: &impl Serialize) -> Result<()> {
        self.put_bytes(space, id, postcard::to_allocvec(value).map_err(damaged)?);
        Ok(())
    }

    pub(crate) fn delete(&mut self, space: Space, id: &[u8]) {
        self.changes.state.insert(key(space, id), None);
    }

    /// Gives `visit` each id past `after` with its value, in order, until it returns `false`.
    pub(crate) fn scan<T: DeserializeOwned>(
        &mut self,
        space: Space,
        after: &[u8],
        mut visit: impl FnMut(&mut Self, &[u8], T) -> Result<bool>,
    ) -> Result<()> {
        // Small, since a value may be as large as a call's arguments.
        const PAGE: usize = 16;
        let (mut after, end) = (key(space, after), vec![space as u8 + 1]);
        while after < end {
            let stored = self.snapshot.scan(&after, &end, PAGE)?;
            let last = stored.get(PAGE - 1).map_or(&end, |(key, _)| key).clone();
            let mut page: BTreeMap<_, _> = stored.into_iter().map(|(k, v)| (k, Some(v))).collect();
            let changed =
                self.changes.state.range::<Vec<u8>, _>((Excluded(&after), Excluded(&end)));
            page.extend(
                changed.take_while(|(key, _)| **key <= last).map(|(k, v)| (k.clone(), v.clone())),
            );
            for (key, value) in page {
                if let (Some(value), [_, id @ ..]) = (value, key.as_slice())
                    && !visit(self, id, decode(&value)?)?
                {
                    return Ok(());
                }
            }
            after = last;
        }
        Ok(())
    }

    pub(crate) fn all<T: DeserializeOwned>(&mut self, space: Space) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.scan(space, &[], |_, _, value| {
            values.push(value);
            Ok(true)
        })?;
        Ok(values)
    }

    /// The counter that `debit` goes to. With `change`, it is written at the commit.
    pub(crate) fn counter(&mut self, debit: &Debit, change: bool) -> Result<&mut Counter> {
        let id = Counter::id(debit);
        let stored = match self.counters.contains_key(&id) {
            true => None,
            false => self.get(Space::Counter, &id)?,
        };
        let fresh = || (stored.unwrap_or_else(|| Counter::new(debit)), false);
        let (counter, changed) = self.counters.entry(id).or_insert_with(fresh);
        *changed |= change;
        Ok(counter)
    }

    /// The number that the next record will get.
    pub fn next_seq(&mut self) -> Result<u64> {
        let last = self.last_seq.map_or_else(|| self.snapshot.last_seq(), Ok)?;
        Ok(*self.last_seq.insert(last) + 1)
    }

    /// Adds `record` to the audit log.
    pub fn append(&mut self, mut record: Record) -> Result<()> {
        self.now = Some(record.ts);
        if !self.will_commit {
            return Ok(());
        }
        record.seq = self.next_seq()?;
        self.last_seq = Some(record.seq);
        record.personal.salt = Some(format!("{:032x}", rand::random::<u128>()));
        self.changes.appended.push(Entry::new(record).map_err(damaged)?);
        Ok(())
    }

    pub(crate) fn replace_with_hash(&mut self, mut entry: Entry) {
        entry.erase();
        self.changes.erased.push(entry);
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

pub(crate) fn is_head(key: &[u8]) -> bool {
    key == [Space::Head as u8]
}

/// Whether the value may be as large as a module.
#[cfg(feature = "postgres")]
pub(crate) fn is_content(key: &[u8]) -> bool {
    key.first() == Some(&(Space::Content as u8))
}

fn key(space: Space, id: &[u8]) -> Vec<u8> {
    [&[space as u8], id].concat()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damaged)
}

pub(crate) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("a stored value is damaged: {error}"))
}
