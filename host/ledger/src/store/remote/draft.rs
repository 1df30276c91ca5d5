//! A batch that has been run on guesses alone, with no round trip.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use oncegate_core::Entry;

use super::hints::Hints;

use crate::format::{is_content, is_head};
use crate::store::{Changes, Pair, Snapshot, Values};
use crate::{Error, Result};

/// The rules read the clock when they ran. After a longer wait than this they run again.
pub(crate) const DRAFT_LIFE: Duration = Duration::from_millis(100);

/// What the rules took to be true.
pub(crate) struct Draft {
    /// Every key that they read.
    pub(crate) guesses: Values,
    /// Of the log.
    pub(crate) length: u64,
    made_at: Instant,
}

impl Draft {
    /// Runs `work` on what has been `fetched` for it, and otherwise on `hints`. It has no changes if
    /// it failed, or needed what cannot be guessed.
    pub(super) fn new(
        (hints, fetched): (&Hints, &Values),
        work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>,
    ) -> (Self, Option<Changes>) {
        let made_at = Instant::now();
        let view = Guessing { hints, fetched, guesses: RefCell::default(), is_stuck: false.into() };
        let changes = work(&view).ok().filter(|_| !view.is_stuck.get());
        (Self { guesses: view.guesses.into_inner(), length: hints.length(), made_at }, changes)
    }

    pub(crate) fn keys(&self) -> Vec<Vec<u8>> {
        self.guesses.keys().cloned().collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.guesses.values().flatten().map(Vec::len).sum()
    }

    /// Whether running the rules now would change nothing.
    pub(super) fn is_confirmed_by(&self, values: &Values, length: u64) -> bool {
        (&self.guesses, self.length) == (values, length) && self.made_at.elapsed() < DRAFT_LIFE
    }
}

struct Guessing<'g> {
    hints: &'g Hints,
    fetched: &'g Values,
    guesses: RefCell<Values>,
    is_stuck: Cell<bool>,
}

impl Guessing<'_> {
    fn give_up<T>(&self) -> Result<T> {
        self.is_stuck.set(true);
        Err(Error::Unavailable("this cannot be guessed".into()))
    }
}

impl Snapshot for Guessing<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if is_content(key) {
            return self.give_up();
        }
        let value = self.fetched.get(key).cloned().unwrap_or_else(|| self.hints.value(key));
        self.guesses.borrow_mut().insert(key.into(), value.clone());
        if value.is_none() && is_head(key) { self.give_up() } else { Ok(value) }
    }

    fn scan(&self, _: &[u8], _: &[u8], _: usize) -> Result<Vec<Pair>> {
        self.give_up()
    }

    fn last_seq(&self) -> Result<u64> {
        Ok(self.hints.length())
    }

    fn entries(&self, _: u64, _: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        self.give_up()
    }
}
