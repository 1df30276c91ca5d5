use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How far two good clocks may differ.
const SKEW_MS: i64 = 60_000;

/// An instant, to the millisecond. It is RFC 3339 in text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// From milliseconds since the Unix epoch.
    pub const fn from_unix_ms(ms: i64) -> Self {
        Self(ms)
    }

    /// From seconds since the Unix epoch.
    pub const fn from_unix_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Milliseconds since the Unix epoch.
    pub const fn unix_ms(self) -> i64 {
        self.0
    }

    /// Whole seconds since the Unix epoch.
    pub const fn unix_seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// So many seconds later, or earlier if negative.
    #[must_use]
    pub fn plus_seconds(self, seconds: impl Into<i64>) -> Self {
        Self(self.0.saturating_add(seconds.into().saturating_mul(1000)))
    }

    /// Whether it is later than `other` by more than two good clocks would differ.
    #[doc(hidden)]
    pub fn is_well_after(self, other: Self) -> bool {
        self.0.saturating_sub(other.0) > SKEW_MS
    }

    /// Whether something that lives from `start` until `end` is alive now. If it starts more than
    /// its whole life from now, one of two clocks is wrong, and it is not.
    #[doc(hidden)]
    pub fn is_within(self, start: Self, end: Self) -> bool {
        let (ahead, life) = (start.0.saturating_sub(self.0), end.0.saturating_sub(start.0));
        self < end && ahead <= life.max(SKEW_MS)
    }

    pub(crate) fn timestamp(self) -> Timestamp {
        let beyond = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.0).unwrap_or(beyond)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        text.parse::<Timestamp>().map(Self::from)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A fixed width, so that the text sorts as the time does.
        write!(f, "{:.1$}", self.timestamp(), f.precision().unwrap_or(3))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self::from)
    }
}
