//! Which API keys have been shown, so that the ledger hears of each about once a minute.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use oncegate::Digest;
use parking_lot::Mutex;

const QUIET: Duration = Duration::from_secs(60);

/// Each key that was shown lately, with when the ledger was told, if it has been.
#[derive(Default)]
pub(crate) struct KeyUses(Mutex<HashMap<Digest, Option<Instant>>>);

impl KeyUses {
    pub(super) fn note(&self, hash: Digest) -> Digest {
        self.0.lock().entry(hash).or_default();
        hash
    }

    pub(crate) fn take_new(&self) -> Vec<Digest> {
        let (mut uses, mut new) = (self.0.lock(), Vec::new());
        uses.retain(|hash, told| {
            new.extend(told.is_none().then_some(*hash));
            told.get_or_insert_with(Instant::now).elapsed() < QUIET
        });
        new
    }
}
