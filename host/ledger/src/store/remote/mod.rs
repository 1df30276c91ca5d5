//! What the back ends behind a socket share: commits in few round trips.
//!
//! A batch is first run on guesses: that each key is as this replica last saw it. Postgres checks the
//! guesses and writes in one round trip, so no replica waits for another's network. Where that cannot
//! be done, or replicas keep changing the same keys, they take turns.

mod draft;
mod hints;
mod link;
mod pool;
mod views;

use std::cell::RefCell;
use std::time::{Duration, Instant};

#[cfg(not(feature = "postgres"))]
use draft::Draft;
#[cfg(feature = "postgres")]
pub(crate) use draft::{DRAFT_LIFE, Draft};
use hints::Hints;
#[cfg(feature = "redis")]
pub(crate) use link::accepts;
pub(crate) use link::{Attempt, Fetched, Link, patience, require_setting, too_slow};
use parking_lot::{Mutex, RwLock};
use pool::{Connect, Place, Pool};
use views::{Confirming, Latest, Steady};

use super::{Backend, Changes, Numbering, Snapshot, Values};
use crate::{Error, Result, Rewrite};

const ATTEMPTS_MAX: usize = 4;
/// The lock is held while a draft arrives, and one that misses is sent again.
const DRAFT_BYTES_MAX: usize = 256 << 10;
const CONFLICTS_MAX: usize = 8;
/// A connection that has been idle for longer may be dead. A turn finds that out harmlessly, whereas a
/// draft can never be sent twice.
const IDLE_MAX: Duration = Duration::from_secs(2);

type Work<'w> = &'w mut dyn FnMut(&dyn Snapshot) -> Result<Changes>;

pub(crate) struct Remote {
    pool: Pool,
    /// With the time of its last commit.
    writer: Mutex<(Place, Instant)>,
    hints: RwLock<Hints>,
}

impl Remote {
    /// `first` has checked the database.
    pub(crate) fn new(first: Box<dyn Link>, connect: Connect, timeout: Duration) -> Self {
        let (pool, writer) = (Pool::new(first, connect, timeout), (None, Instant::now()).into());
        Self { pool, writer, hints: RwLock::default() }
    }

    /// Sends drafts while that may succeed. Returns the one that is left for a turn, if any is.
    fn commit_at_once(
        &self,
        writer: &mut Place,
        work: Work<'_>,
    ) -> Result<Option<(Draft, Option<Changes>)>> {
        let (mut fetched, mut attempts_left) = (Values::new(), ATTEMPTS_MAX);
        loop {
            let (draft, changes) = Draft::new((&self.hints.read(), &fetched), work);
            let sendable = changes.as_ref().filter(|changes| {
                attempts_left > 0
                    && changes.numbering != Numbering::AsGiven
                    && changes.is_plain()
                    && changes.bytes() + draft.bytes() <= DRAFT_BYTES_MAX
            });
            let Some((sent, mut link)) = sendable.and_then(|sent| Some((sent, writer.take()?)))
            else {
                return Ok(Some((draft, changes)));
            };
            // INVARIANT: never tried again after an error, since it may have been applied.
            let attempt = link.write_if_right(&draft, sent)?;
            *writer = Some(link);
            let right = match attempt {
                Attempt::NotSent => return Ok(Some((draft, changes))),
                Attempt::Written(length) => {
                    self.hints.write().learn(&sent.state, length);
                    return Ok(None);
                }
                Attempt::Missed(right) => right,
            };
            self.learn(&right, &draft);
            let has_changed_again =
                |(key, value)| fetched.get(key).is_some_and(|earlier| earlier != value);
            // With every value right, it has waited too long for the lock.
            let is_contended = right.values == draft.guesses
                || right.values.iter().any(has_changed_again)
                || sent.numbering == Numbering::Next && right.length != draft.length;
            attempts_left = if is_contended { 0 } else { attempts_left - 1 };
            fetched = match right.length < draft.length {
                true => right.values,
                false => fetched.into_iter().chain(right.values).collect(),
            };
        }
    }

    fn commit_in_turn(
        &self,
        writer: &mut Place,
        (draft, mut drafted): (Draft, Option<Changes>),
        work: Work<'_>,
    ) -> Result<()> {
        let keys = draft.keys();
        for _ in 0..CONFLICTS_MAX {
            let begun = self.pool.repeatable(writer, |link| link.begin(&keys))?;
            let link = RefCell::new(writer.take().ok_or_else(too_slow)?);
            self.learn(&begun, &draft);
            let length = begun.length;
            let changes =
                match drafted.take().filter(|_| draft.is_confirmed_by(&begun.values, length)) {
                    Some(changes) => changes,
                    None => Confirming::new(&link, &self.hints, Some(begun)).run(&mut *work)?,
                };
            // INVARIANT: never tried again after an error, since it may have been applied.
            let is_written = link.borrow_mut().write(&changes)?;
            *writer = Some(link.into_inner());
            if is_written {
                let length = changes.appended.last().map_or(length, |entry| entry.seq);
                self.hints.write().learn(&changes.state, length);
                return Ok(());
            }
        }
        Err(Error::Unavailable("other replicas' commits kept coming first".into()))
    }

    fn learn(&self, fetched: &Fetched, draft: &Draft) {
        let mut hints = self.hints.write();
        if fetched.length < draft.length {
            // The database has been restored, or has failed over to a copy that lagged.
            *hints = Hints::default();
        }
        hints.learn(&fetched.values, fetched.length);
    }
}

impl Backend for Remote {
    fn is_remote(&self) -> bool {
        true
    }

    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Latest(&self.pool, &self.hints)))
    }

    fn steady_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Steady::new((self.pool.connect)()?)?))
    }

    fn read(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<()>) -> Result<()> {
        Confirming::new(&self.pool, &self.hints, None).run(work)
    }

    fn commit(&self, work: Work<'_>) -> Result<()> {
        let (writer, used_at) = &mut *self.writer.lock();
        let place = if used_at.elapsed() < IDLE_MAX { &mut *writer } else { &mut None };
        if let Some(draft) = self.commit_at_once(place, work)? {
            self.commit_in_turn(writer, draft, work)?;
        }
        *used_at = Instant::now();
        Ok(())
    }

    fn scrub(&self, rewrite: Rewrite) -> Result<()> {
        (self.pool.connect)()?.scrub(rewrite)
    }
}
