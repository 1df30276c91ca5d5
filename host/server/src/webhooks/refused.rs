//! Messages that a receiver has refused. They are tried again, and hold up no others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::events::Message;

/// A receiver that has refused this many takes nothing, so later messages may as well wait.
const KEPT_MAX: usize = 100;
const PAUSE_FIRST: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(900);

/// By the record that each announces.
#[derive(Default)]
pub(super) struct Refused(BTreeMap<u64, Kept>);

struct Kept {
    message: Message,
    last_try: Instant,
    pause: Duration,
}

impl Refused {
    pub(super) fn has_room(&self) -> bool {
        self.0.len() < KEPT_MAX
    }

    pub(super) fn add(&mut self, seq: u64, message: Message) {
        self.0.insert(seq, Kept { message, last_try: Instant::now(), pause: PAUSE_FIRST });
    }

    /// One whose pause is over, with its record. It stays until it is removed.
    pub(super) fn due(&self) -> Option<(u64, Message)> {
        let (seq, kept) = self.0.iter().find(|(_, kept)| kept.last_try.elapsed() >= kept.pause)?;
        Some((*seq, kept.message.clone()))
    }

    pub(super) fn put_off(&mut self, seq: u64) {
        if let Some(kept) = self.0.get_mut(&seq) {
            kept.last_try = Instant::now();
            kept.pause = PAUSE_MAX.min(kept.pause * 2);
        }
    }

    pub(super) fn remove(&mut self, seq: u64) {
        self.0.remove(&seq);
    }

    pub(super) fn first_seq(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }
}
