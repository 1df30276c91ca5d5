//! Moves a whole ledger to another store, byte for byte.

use oncegate_core::{Event, Record};

use crate::format::is_head;
use crate::store::{Changes, Snapshot, Values};
use crate::{Error, Ledger, Result};

const BATCH_BYTES: usize = 4 << 20;
const PAIRS_PAGE: usize = 64;
const LAST_KEY: &[u8] = &[u8::MAX];
const COPIED: &str = "this ledger has been copied to another, and knows no later call, charge or \
    revocation; set `ledger.url` to the copy, and thaw this one only if the copy will never serve";

impl Ledger {
    /// Copies everything to `target`, which must be empty, and returns the length of the log. This
    /// ledger is then shut down, since what is open in it would otherwise run once in each.
    pub fn copy_to(&self, target: &Ledger) -> Result<u64> {
        let (length, head) = Self::copy_all_but_head(&*self.0.backend.snapshot()?, target)?;
        // INVARIANT: it comes before the copy's head, so a kill leaves at most one that decides.
        self.commit(move |txn| {
            if txn.next_seq()? != length + 1 {
                return Err(changed());
            }
            let mut freeze = Record::new(Event::Freeze, txn.now).by("ledger copy");
            freeze.personal.note = Some(COPIED.into());
            txn.shut_down(&freeze)
        })?;
        target.0.backend.commit(&mut |_| Ok(head.clone())).map(|()| length)
    }

    /// Copies it as of one moment, while commits go on. The caller shuts the copy down.
    pub fn back_up_to(&self, target: &Ledger) -> Result<u64> {
        let (length, head) = Self::copy_all_but_head(&*self.0.backend.steady_snapshot()?, target)?;
        target.0.backend.commit(&mut |_| Ok(head.clone())).map(|()| length)
    }

    /// Returns the log's length and the head, which goes last, so that a copy which broke off is no gate.
    fn copy_all_but_head(source: &dyn Snapshot, target: &Ledger) -> Result<(u64, Changes)> {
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
            return Err(changed());
        }
        Ok((length, head))
    }
}

fn changed() -> Error {
    let message = "the ledger changed during the copy; stop the gate, empty the copy and try again";
    Error::Conflict(message.into())
}
