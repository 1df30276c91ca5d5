//! What a store must supply: an ordered map, a log, and an atomic, durable commit.

#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod remote;
pub(crate) mod sqlite;
#[cfg(feature = "postgres")]
mod tls;

use std::collections::BTreeMap;

use oncegate_core::{Digest, Entry};

use crate::{Result, Rewrite};

/// A read stops at the row that brings it to this size.
pub(crate) const READ_BYTES: usize = 1 << 20;
/// Files up to this size are rewritten in a moment.
const SMALL_STORE_BYTES: u64 = 16 << 20;

pub(crate) type Pair = (Vec<u8>, Vec<u8>);
/// `None` for a key that is absent.
pub(crate) type Values = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub(crate) trait Backend: Send + Sync {
    /// A view that includes every commit that has been acknowledged.
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>>;

    /// A view that stays as it is while others commit, once [`Snapshot::earlier_values`] are applied.
    fn steady_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        self.snapshot()
    }

    /// Runs `work` on such a view. It may call `work` more than once, to save round trips.
    fn read(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<()>) -> Result<()> {
        work(&*self.snapshot()?)
    }

    /// Applies what `work` returns, as if no other commit came between its reads and its writes,
    /// and returns once that is durable. It may call `work` more than once.
    fn commit(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>) -> Result<()>;

    /// Whether a read waits for the network.
    fn is_remote(&self) -> bool;

    /// Takes what has been deleted or overwritten out of the store's files, or says what is left.
    fn scrub(&self, rewrite: Rewrite) -> Result<()>;
}

pub(crate) trait Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The first `limit` pairs with `after < key < before`, in key order; fewer once their
    /// values reach [`READ_BYTES`].
    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>>;

    /// The number of records in the log.
    fn last_seq(&self) -> Result<u64>;

    /// The same or fewer, where that saves a round trip.
    fn last_seq_at_least(&self) -> Result<u64> {
        self.last_seq()
    }

    /// Gives `take` each entry of the log past `after`, in order, until it returns `false`.
    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()>;

    /// Where reads saw later commits, gives `take` what the keys that those changed held at the start.
    fn earlier_values(&self, _take: &mut dyn FnMut(Values) -> Result<()>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Changes {
    /// `None` deletes.
    pub(crate) state: Values,
    /// The entries up to this one leave the log, which always keeps a later one.
    pub(crate) removed_through: Option<u64>,
    pub(crate) appended: Vec<Entry>,
    pub(crate) numbering: Numbering,
    /// Entries that are already in the log, with what is left of their personal parts.
    pub(crate) erased: Vec<Entry>,
    /// The store must give the current format as its version from now on, to whoever opens it.
    pub(crate) upgrades: bool,
}

/// Where in the log new entries may go.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Numbering {
    /// They are copied, and stay byte for byte.
    #[default]
    AsGiven,
    /// Right after the last record that the rules knew of, since something refers to their numbers.
    Next,
    /// After any records that others have added meanwhile.
    NextOrLater,
}

impl Changes {
    /// Whether it only changes keys and adds to the log.
    #[cfg(any(feature = "postgres", feature = "redis"))]
    pub(crate) fn is_plain(&self) -> bool {
        self.removed_through.is_none() && self.erased.is_empty() && !self.upgrades
    }

    pub(crate) fn puts(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.state.iter().filter_map(|(key, value)| Some((&key[..], value.as_deref()?)))
    }

    pub(crate) fn deletes(&self) -> impl Iterator<Item = &[u8]> {
        self.state.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| &key[..])
    }

    pub(crate) fn bytes(&self) -> usize {
        let entries =
            self.appended.iter().chain(&self.erased).map(|e| e.record.len() + e.personal.len());
        self.puts().map(|(_, value)| value.len()).chain(entries).sum()
    }
}

/// A damaged hash is for `audit verify` to report, with its record's number.
pub(crate) fn stored_hash(bytes: &[u8]) -> Digest {
    Digest(bytes.try_into().unwrap_or_default())
}
