//! What a store must supply: an ordered map, an append-only log, and an atomic, durable commit.

use std::collections::BTreeMap;

use crate::Result;

pub(crate) type Entry = (Vec<u8>, Vec<u8>);

pub(crate) trait Backend: Send + Sync {
    /// A view that includes every commit that has been acknowledged.
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>>;

    /// Applies what `work` returns, as if no other commit came between its reads and its writes,
    /// and returns once that is durable. It may call `work` again after a conflict.
    fn commit(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>) -> Result<()>;
}

pub(crate) trait Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The first `limit` entries with `after < key < before`, in key order.
    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Entry>>;

    /// The number of records in the log.
    fn last_seq(&self) -> Result<u64>;

    /// Gives `take` each record past `after`, in order, until it returns `false`.
    fn records(&self, after: u64, take: &mut dyn FnMut(StoredRecord) -> bool) -> Result<()>;
}

#[derive(Default)]
pub(crate) struct Changes {
    /// `None` deletes.
    pub(crate) entries: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    pub(crate) records: Vec<StoredRecord>,
}

/// An audit record as two JSON objects.
pub(crate) struct StoredRecord {
    pub(crate) seq: u64,
    pub(crate) body: String,
    pub(crate) personal: String,
}
