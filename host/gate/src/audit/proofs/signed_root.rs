//! Reading checkpoints, which needs no key but the public one.

use oncegate_core::Digest;

use crate::audit::Source;
use crate::base::Result;
use crate::keys::note;

/// The size and the root that the holder of `key` signed, for the log of that key's name.
pub(super) fn open(note: &str, key: &str) -> Option<(u64, Digest)> {
    let checkpoint = tlog_tiles::Checkpoint::from_bytes(note::open(note, key)?.as_bytes()).ok()?;
    (checkpoint.origin() == note::key_name(key)?)
        .then(|| (checkpoint.size(), Digest(checkpoint.hash().0)))
}

/// Gives `take` each of a source's checkpoints, with the size that it claims.
pub(super) fn each(source: &dyn Source, mut take: impl FnMut(u64, String)) -> Result<()> {
    let mut after = 0;
    loop {
        let before = after;
        for note in source.checkpoints(after)? {
            let size = note.lines().nth(1).and_then(|line| line.parse::<u64>().ok()).unwrap_or(0);
            after = after.max(size);
            take(size, note);
        }
        if after == before {
            return Ok(());
        }
    }
}
