//! Connections, and connecting again.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::link::{Link, too_slow};
use crate::Result;

const READERS_MAX: usize = 8;

pub(crate) type Connect = Box<dyn Fn() -> Result<Box<dyn Link>> + Send + Sync>;
pub(super) type Place = Option<Box<dyn Link>>;

/// A way to a connection, for a read.
pub(super) trait Reach {
    fn ask<T>(&self, ask: impl Fn(&mut dyn Link) -> Result<T>) -> Result<T>;
}

pub(super) struct Pool {
    pub(super) connect: Connect,
    timeout: Duration,
    /// The places that are free, connected or not.
    readers: Mutex<Vec<Place>>,
    reader_freed: Condvar,
}

impl Pool {
    pub(super) fn new(first: Box<dyn Link>, connect: Connect, timeout: Duration) -> Self {
        let mut readers: Vec<Place> = (1..READERS_MAX).map(|_| None).collect();
        readers.push(Some(first));
        Self { connect, timeout, readers: Mutex::new(readers), reader_freed: Condvar::new() }
    }

    /// Only for what may safely happen twice: a kept connection may have died with its server.
    pub(super) fn repeatable<T>(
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
}

impl Reach for &Pool {
    fn ask<T>(&self, ask: impl Fn(&mut dyn Link) -> Result<T>) -> Result<T> {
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

impl Reach for &RefCell<Box<dyn Link>> {
    fn ask<T>(&self, ask: impl Fn(&mut dyn Link) -> Result<T>) -> Result<T> {
        ask(&mut **self.borrow_mut())
    }
}
