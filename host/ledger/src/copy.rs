//! Moves a whole ledger to another store, byte for byte.

use crate::format::is_head;
use crate::store::{Changes, Snapshot, Values};
use crate::{Error, Ledger, Result};

const BATCH_BYTES: usize = 4 << 20;
const PAIRS_PAGE: usize = 64;
const LAST_KEY: &[u8] = &[u8::MAX];

impl Ledger {
    /// Copies everything to `target`, which must be empty, and returns the length of the log.
    pub fn copy_to(&self, target: &Ledger) -> Result<u64> {
        Self::copy(&*self.0.backend.snapshot()?, target)
    }

    /// The same, as of one moment, while commits go on.
    pub fn back_up_to(&self, target: &Ledger) -> Result<u64> {
        Self::copy(&*self.0.backend.steady_snapshot()?, target)
    }

    fn copy(source: &dyn Snapshot, target: &Ledger) -> Result<u64> {
        let there = target.0.backend.snapshot()?;
        if there.last_seq()? > 0 || !there.scan(&[], LAST_KEY, 1)?.is_empty() {
            return Err(Error::Conflict("the ledger to copy to is not empty".into()));
        }
        drop(there);
        let write = |batch: &mut Changes| {
            let batch = std::mem::take(batch);
            target.0.backend.commit(&mut |_| Ok(batch.clone()))
        };
        let mut batch = Changes::default();
        let (length, mut copied) = (source.last_seq()?, 0);
        while copied < length {
            let mut bytes = 0;
            source.entries(copied, &mut |entry| {
                bytes += entry.record.len() + entry.personal.len();
                let goes_on = entry.seq < length && bytes < BATCH_BYTES;
                batch.appended.extend((entry.seq <= length).then_some(entry));
                goes_on
            })?;
            if copied == 0 {
                // The records before it are in the archive.
                batch.removed_through =
                    batch.appended.first().map(|first| first.seq.saturating_sub(1));
            }
            copied = batch.appended.last().map_or(length, |entry| entry.seq);
            write(&mut batch)?;
        }
        let (mut after, mut head) = (Vec::new(), Changes::default());
        let mut take = |values: Values| {
            for (key, value) in values {
                if is_head(&key) {
                    head.state.insert(key, value);
                } else {
                    batch.state.insert(key, value);
                }
            }
            if batch.state.len() >= 4096 || batch.bytes() >= BATCH_BYTES {
                write(&mut batch)
            } else {
                Ok(())
            }
        };
        loop {
            let page = source.scan(&after, LAST_KEY, PAIRS_PAGE)?;
            let Some((last, _)) = page.last() else { break };
            after.clone_from(last);
            take(page.into_iter().map(|(key, value)| (key, Some(value))).collect())?;
        }
        source.earlier_values(&mut take)?;
        write(&mut batch)?;
        if source.last_seq()? != length {
            let message =
                "the ledger changed during the copy; stop the gate, empty the copy and try again";
            return Err(Error::Conflict(message.into()));
        }
        // Last, so that a copy which broke off is no gate.
        write(&mut head).map(|()| length)
    }
}
