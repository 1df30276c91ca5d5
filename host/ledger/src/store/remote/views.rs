//! The snapshots that read from a database.

use std::cell::RefCell;
use std::collections::HashMap;

use oncegate_core::Entry;
use parking_lot::RwLock;

use super::hints::Hints;
use super::link::{Fetched, Link};
use super::pool::{Pool, Reach};
use crate::Result;
use crate::format::is_head;
use crate::store::{Pair, READ_BYTES, Snapshot, Values};

const GUESSES_MAX: usize = 4;
const RECORDS_PAGE: usize = 128;

type Range = (Vec<u8>, Vec<u8>, usize);

/// For rules that may run more than once. They would make a round trip for each key, so they run on
/// guesses. Those keys are then fetched together, and the rules run again unless each guess was right.
pub(super) struct Confirming<'c, R> {
    database: R,
    hints: &'c RwLock<Hints>,
    /// Known in a turn.
    length: Option<u64>,
    known: RefCell<Values>,
    guessed: RefCell<Values>,
    /// So that running the rules again costs no second round trip.
    scanned: RefCell<HashMap<Range, Vec<Pair>>>,
    rounds: usize,
}

impl<'c, R: Reach> Confirming<'c, R> {
    /// `in_turn` is what a turn began with.
    pub(super) fn new(database: R, hints: &'c RwLock<Hints>, in_turn: Option<Fetched>) -> Self {
        let (length, known) = in_turn.map(|begun| (begun.length, begun.values)).unzip();
        let (known, (guessed, scanned)) = (known.unwrap_or_default().into(), Default::default());
        Self { database, hints, length, known, guessed, scanned, rounds: 0 }
    }

    /// Runs `work` until nothing that it read was a wrong guess.
    pub(super) fn run<T>(mut self, mut work: impl FnMut(&dyn Snapshot) -> Result<T>) -> Result<T> {
        loop {
            let result = work(&self);
            let guessed = self.guessed.take();
            if guessed.is_empty() {
                return result;
            }
            let values = self.fetch(&Vec::from_iter(guessed.keys().cloned()))?;
            if values == guessed {
                return result;
            }
            self.known.get_mut().extend(values);
            self.rounds += 1;
        }
    }

    fn fetch(&self, keys: &[Vec<u8>]) -> Result<Values> {
        let fetched = self.database.ask(|link| link.fetch(keys))?;
        self.hints.write().learn(&fetched.values, fetched.length);
        Ok(fetched.values)
    }
}

impl<R: Reach> Snapshot for Confirming<'_, R> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.known.borrow().get(key).or(self.guessed.borrow().get(key)) {
            return Ok(value.clone());
        }
        let hint = self.hints.read().value(key);
        if self.rounds < GUESSES_MAX && (hint.is_some() || !is_head(key)) {
            self.guessed.borrow_mut().insert(key.into(), hint.clone());
            return Ok(hint);
        }
        let value = self.fetch(&[key.into()])?.remove(key).flatten();
        self.known.borrow_mut().insert(key.into(), value.clone());
        Ok(value)
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let range = (after.to_vec(), before.to_vec(), limit);
        if let Some(page) = self.scanned.borrow().get(&range) {
            return Ok(page.clone());
        }
        let page = self.database.ask(|link| link.scan(after, before, limit))?;
        self.known
            .borrow_mut()
            .extend(page.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        self.scanned.borrow_mut().insert(range, page.clone());
        Ok(page)
    }

    fn last_seq(&self) -> Result<u64> {
        self.length.map_or_else(|| self.database.ask(|link| link.last_seq()), Ok)
    }

    fn last_seq_at_least(&self) -> Result<u64> {
        Ok(self.length.unwrap_or_else(|| self.hints.read().length()))
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        page_through(&self.database, after, take)
    }
}

/// Each read sees the latest commit. Nothing is spent or allowed on such reads alone.
pub(super) struct Latest<'l>(pub(super) &'l Pool, pub(super) &'l RwLock<Hints>);

impl Snapshot for Latest<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut fetched = self.0.ask(|link| link.fetch(&[key.into()]))?;
        self.1.write().learn(&fetched.values, fetched.length);
        Ok(fetched.values.remove(key).flatten())
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        self.0.ask(|link| link.scan(after, before, limit))
    }

    fn last_seq(&self) -> Result<u64> {
        self.0.ask(|link| link.last_seq())
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        page_through(&self.0, after, take)
    }
}

/// A connection of its own, for a backup.
pub(super) struct Steady {
    link: RefCell<Box<dyn Link>>,
    last_seq: u64,
}

impl Steady {
    pub(super) fn new(mut link: Box<dyn Link>) -> Result<Self> {
        Ok(Self { last_seq: link.hold_still()?, link: RefCell::new(link) })
    }
}

impl Snapshot for Steady {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.link.borrow_mut().fetch(&[key.into()])?.values.remove(key).flatten())
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        self.link.borrow_mut().scan(after, before, limit)
    }

    fn last_seq(&self) -> Result<u64> {
        Ok(self.last_seq)
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        page_through(&&self.link, after, take)
    }

    fn earlier_values(&self, take: &mut dyn FnMut(Values) -> Result<()>) -> Result<()> {
        self.link.borrow_mut().earlier_values(take)
    }
}

fn page_through(
    database: &impl Reach,
    mut after: u64,
    take: &mut dyn FnMut(Entry) -> bool,
) -> Result<()> {
    loop {
        let entries = database.ask(|link| link.entries(after, RECORDS_PAGE))?;
        // A store may count more of an entry than its personal part.
        let bytes: usize = entries.iter().map(|e| e.record.len() + e.personal.len() + 64).sum();
        let is_last = entries.len() < RECORDS_PAGE && bytes < READ_BYTES;
        after = entries.last().map_or(after, |entry| entry.seq);
        if !entries.into_iter().all(&mut *take) || is_last {
            return Ok(());
        }
    }
}
