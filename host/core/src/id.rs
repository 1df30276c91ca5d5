//! Identifiers: hex in text, bytes in the ledger.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use crate::Time;

/// The text is not an identifier of that kind.
#[derive(Debug, thiserror::Error)]
#[error("expected {digits} hex digits")]
pub struct ParseIdError {
    digits: usize,
}

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident, $bytes:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $bytes]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut digits = [0; 2 * $bytes];
                hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
                f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                hex::FromHex::from_hex(text).map(Self).map_err(|_| ParseIdError { digits: 2 * $bytes })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                hex::deserialize(deserializer).map(Self)
            }
        }
    };
}

hex_id!(
    /// Names one intent, and is its token's `jti`: 48 bits of time, so that ids sort by age, then
    /// 96 random bits.
    IntentId,
    18
);
hex_id!(
/// Names one task. It is made like an [`IntentId`].
TaskId, 18
);
hex_id!(
    /// A SHA-256 or an HMAC-SHA-256.
    Digest,
    32
);
hex_id!(
    /// A keyed hash of whose budget it is. It outlives the erasure of the name.
    OwnerKey,
    16
);

impl IntentId {
    /// The id for an intent made at `time`.
    pub fn new(time: Time, random: [u8; 12]) -> Self {
        let mut bytes = [0; 18];
        let [_, _, ms @ ..] = time.unix_ms().max(0).to_be_bytes();
        bytes[..6].copy_from_slice(&ms);
        bytes[6..].copy_from_slice(&random);
        Self(bytes)
    }

    /// When the intent was made.
    pub fn time(self) -> Time {
        let [a, b, c, d, e, f, ..] = self.0;
        Time::from_unix_ms(i64::from_be_bytes([0, 0, a, b, c, d, e, f]))
    }
}

impl TaskId {
    /// The id for a task that begins at `time`.
    pub fn new(time: Time, random: [u8; 12]) -> Self {
        Self(IntentId::new(time, random).0)
    }

    /// When the task began.
    pub fn time(self) -> Time {
        IntentId(self.0).time()
    }
}

impl Digest {
    /// The SHA-256 of `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The SHA-256 of the parts, each after its length, so that `a:b` + `c` is not `a` + `b:c`.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self(hash.finalize().into())
    }
}
