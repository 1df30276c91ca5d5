//! What the back ends behind a socket share: a pool, reconnection, and few round trips.
//!
//! Replicas take turns to commit. A batch's rules would make a round trip for each key, so they are
//! first run on guesses: that a key is as this replica last saw it, or else absent. Those keys are
//! then fetched together, and the rules run again unless every guess was right.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use oncegate_core::Entry;
use parking_lot::{Condvar, Mutex};

use super::{Backend, Changes, Pair, READ_BYTES, Snapshot, Values};
use crate::format::is_head;
use crate::{Error, Options, Result, Rewrite};

const READERS_MAX: usize = 8;
const GUESSES_MAX: usize = 4;
const CONFLICTS_MAX: usize = 8;
const RECORDS_PAGE: usize = 128;
const HINTS_MAX: usize = 2048;
const HINT_BYTES_MAX: usize = 2048;

/// One connection to a database. It is closed after any error.
pub(crate) trait Link: Send {
    /// Waits for this replica's turn, and returns the length of the log.
    fn begin(&mut self) -> Result<u64>;

    /// Ends the turn. `false`, with nothing written, if another commit came in between.
    fn write(&mut self, changes: &Changes) -> Result<bool>;

    fn fetch(&mut self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>>;

    fn scan(&mut self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>>;

    fn last_seq(&mut self) -> Result<u64>;

    fn entries(&mut self, after: u64, limit: usize) -> Result<Vec<Entry>>;

    fn scrub(&mut self, rewrite: Rewrite) -> Result<bool>;

    /// Makes it a steady snapshot from now on, and returns the length of the log.
    fn hold_still(&mut self) -> Result<u64>;

    fn earlier_values(&mut self, _take: &mut dyn FnMut(Values) -> Result<()>) -> Result<()> {
        Ok(())
    }
}

type Connect = Box<dyn Fn() -> Result<Box<dyn Link>> + Send + Sync>;
type Range = (Vec<u8>, Vec<u8>, usize);
type Place = Option<Box<dyn Link>>;
/// Values as they last were. INVARIANT: only ever a guess, which a fetch must confirm.
type Hints = HashMap<Vec<u8>, Vec<u8>>;

pub(crate) struct Remote {
    connect: Connect,
    timeout: Duration,
    writer: Mutex<(Place, Hints)>,
    /// The places that are free, connected or not.
    readers: Mutex<Vec<Place>>,
    reader_freed: Condvar,
}

impl Remote {
    /// `first` has checked the database.
    pub(crate) fn new(first: Box<dyn Link>, connect: Connect, timeout: Duration) -> Self {
        let mut readers: Vec<Place> = (1..READERS_MAX).map(|_| None).collect();
        readers.push(Some(first));
        let (writer, reader_freed) = Default::default();
        Self { connect, timeout, writer, readers: Mutex::new(readers), reader_freed }
    }

    /// Only for what may safely happen twice: a kept connection may have died with its server.
    fn repeatable<T>(
        &self,
        place: &mut Place,
        ask: impl Fn(&mut dyn Link) -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        if let Some(link) = place {
            match ask(&mut **link) {
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    *place = None;
                    if start.elapsed() > self.timeout / 10 {
                        return Err(error);
                    }
                }
            }
        }
        let mut link = (self.connect)()?;
        ask(&mut *link).inspect(|_| *place = Some(link))
    }

    fn read<T>(&self, ask: impl Fn(&mut dyn Link) -> Result<T>) -> Result<T> {
        let mut free = self.readers.lock();
        self.reader_freed.wait_while_for(&mut free, |free| free.is_empty(), self.timeout);
        let mut place = free.pop().ok_or_else(too_slow)?;
        drop(free);
        let answer = self.repeatable(&mut place, ask);
        self.readers.lock().push(place);
        self.reader_freed.notify_one();
        answer
    }
}

impl Backend for Remote {
    fn is_remote(&self) -> bool {
        true
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Latest(self)))
    }

    fn steady_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        let mut link = (self.connect)()?;
        Ok(Box::new(Steady { last_seq: link.hold_still()?, link: RefCell::new(link) }))
    }

    fn commit(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>) -> Result<()> {
        let (writer, hints) = &mut *self.writer.lock();
        for _ in 0..CONFLICTS_MAX {
            let last_seq = self.repeatable(writer, |link| link.begin())?;
            let mut link = writer.take().ok_or_else(too_slow)?;
            let changes = settle(&mut *link, last_seq, hints, work)?;
            // INVARIANT: never tried again after an error, since it may have been applied.
            let is_written = link.write(&changes)?;
            *writer = Some(link);
            if is_written {
                return Ok(());
            }
        }
        Err(Error::Unavailable("other replicas' commits kept coming first".into()))
    }

    fn scrub(&self, rewrite: Rewrite) -> Result<bool> {
        (self.connect)()?.scrub(rewrite)
    }
}

/// Runs `work` until nothing that it read was a wrong guess.
fn settle(
    link: &mut dyn Link,
    last_seq: u64,
    hints: &mut Hints,
    work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>,
) -> Result<Changes> {
    let (known, guessed, scanned) = Default::default();
    let mut turn =
        Turn { link: RefCell::new(link), last_seq, hints, known, guessed, scanned, rounds: 0 };
    let changes = loop {
        let changes = work(&turn);
        let guessed = turn.guessed.take();
        if guessed.is_empty() {
            break changes?;
        }
        let values = turn.link.get_mut().fetch(&guessed)?;
        let were_right =
            guessed.iter().map(|key| hints.get(key)).eq(values.iter().map(Option::as_ref));
        turn.known.get_mut().extend(guessed.into_iter().zip(values));
        if were_right {
            break changes?;
        }
        turn.rounds += 1;
    };
    let known = turn.known.into_inner();
    if hints.len() > HINTS_MAX {
        hints.clear();
    }
    for (key, value) in known {
        // A key that was absent is most likely a new intent's, and will not be read again soon.
        let latest =
            value.and_then(|value| changes.state.get(&key).cloned().unwrap_or(Some(value)));
        match latest.filter(|value| value.len() <= HINT_BYTES_MAX) {
            Some(value) => hints.insert(key, value),
            None => hints.remove(&key),
        };
    }
    Ok(changes)
}

/// What a batch sees while its replica has the turn.
struct Turn<'t> {
    link: RefCell<&'t mut dyn Link>,
    last_seq: u64,
    hints: &'t Hints,
    known: RefCell<HashMap<Vec<u8>, Option<Vec<u8>>>>,
    guessed: RefCell<Vec<Vec<u8>>>,
    /// So that running the rules again costs no second round trip.
    scanned: RefCell<HashMap<Range, Vec<Pair>>>,
    rounds: usize,
}

impl Snapshot for Turn<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.known.borrow().get(key) {
            return Ok(value.clone());
        }
        let hint = self.hints.get(key);
        if self.rounds < GUESSES_MAX && (hint.is_some() || !is_head(key)) {
            self.guessed.borrow_mut().push(key.into());
            return Ok(hint.cloned());
        }
        let value = self.link.borrow_mut().fetch(&[key.into()])?.pop().flatten();
        self.known.borrow_mut().insert(key.into(), value.clone());
        Ok(value)
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let range = (after.to_vec(), before.to_vec(), limit);
        if let Some(page) = self.scanned.borrow().get(&range) {
            return Ok(page.clone());
        }
        let page = self.link.borrow_mut().scan(after, before, limit)?;
        self.known
            .borrow_mut()
            .extend(page.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        self.scanned.borrow_mut().insert(range, page.clone());
        Ok(page)
    }

    fn last_seq(&self) -> Result<u64> {
        Ok(self.last_seq)
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        page_through(after, take, |after| self.link.borrow_mut().entries(after, RECORDS_PAGE))
    }
}

/// Each read sees the latest commit. Nothing is spent or allowed on such reads alone.
struct Latest<'l>(&'l Remote);

impl Snapshot for Latest<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.read(|link| link.fetch(&[key.into()]))?.pop().flatten())
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        self.0.read(|link| link.scan(after, before, limit))
    }

    fn last_seq(&self) -> Result<u64> {
        self.0.read(|link| link.last_seq())
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        page_through(after, take, |after| self.0.read(|link| link.entries(after, RECORDS_PAGE)))
    }
}

/// A connection of its own, for a backup.
struct Steady {
    link: RefCell<Box<dyn Link>>,
    last_seq: u64,
}

impl Snapshot for Steady {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.link.borrow_mut().fetch(&[key.into()])?.pop().flatten())
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        self.link.borrow_mut().scan(after, before, limit)
    }

    fn last_seq(&self) -> Result<u64> {
        Ok(self.last_seq)
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        page_through(after, take, |after| self.link.borrow_mut().entries(after, RECORDS_PAGE))
    }

    fn earlier_values(&self, take: &mut dyn FnMut(Values) -> Result<()>) -> Result<()> {
        self.link.borrow_mut().earlier_values(take)
    }
}

fn page_through(
    mut after: u64,
    take: &mut dyn FnMut(Entry) -> bool,
    page: impl Fn(u64) -> Result<Vec<Entry>>,
) -> Result<()> {
    loop {
        let entries = page(after)?;
        // A store may count more of an entry than its personal part.
        let bytes: usize = entries.iter().map(|e| e.record.len() + e.personal.len() + 64).sum();
        let is_last = entries.len() < RECORDS_PAGE && bytes < READ_BYTES;
        after = entries.last().map_or(after, |entry| entry.seq);
        if !entries.into_iter().all(&mut *take) || is_last {
            return Ok(());
        }
    }
}

/// How long moving `bytes` may take, so that a large module is not taken for a dead server.
pub(crate) fn patience(timeout: Duration, bytes: usize) -> Duration {
    timeout + Duration::from_micros(bytes as u64 / 2)
}

pub(crate) fn too_slow() -> Error {
    Error::Unavailable("the database did not answer in time (`ledger.network_timeout_ms`)".into())
}

/// Refuses a database that could lose an acknowledged commit.
pub(crate) fn require_setting(
    options: &Options,
    name: &str,
    found: &str,
    safe: &[&str],
) -> Result<()> {
    if safe.contains(&found) || accepts(options, name) {
        return Ok(());
    }
    Err(Error::Incompatible(format!(
        "the database's `{name}` is {found}, under which a spent token could come back; set it to \
         {}, or add \"{name}\" to `ledger.accepted_risks`",
        safe.join(" or ")
    )))
}

pub(crate) fn accepts(options: &Options, risk: &str) -> bool {
    options.accept_risk || options.accepted_risks.iter().any(|accepted| accepted == risk)
}
