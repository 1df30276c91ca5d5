use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use oncegate_core::Time;

/// Where a gate gets the time.
pub trait Clock: Send + Sync {
    /// The time now. It may step back: that revives no token and reopens no day.
    fn now(&self) -> Time;
}

/// The machine's clock.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        jiff::Timestamp::now().into()
    }
}

/// A clock for tests, which moves only when told. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicI64>);

impl ManualClock {
    /// A clock that stands at `time`.
    pub fn new(time: Time) -> Self {
        Self(Arc::new(AtomicI64::new(time.unix_ms())))
    }

    /// Moves it to `time`.
    pub fn set(&self, time: Time) {
        self.0.store(time.unix_ms(), Ordering::SeqCst);
    }

    /// Moves it forward, or back if `seconds` is negative.
    pub fn advance(&self, seconds: i64) {
        self.0.fetch_add(seconds.saturating_mul(1000), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Time {
        Time::from_unix_ms(self.0.load(Ordering::SeqCst))
    }
}
