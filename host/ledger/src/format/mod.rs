//! How values are stored.
//!
//! A stored value has up to two parts. The first is what format 1 held of it, in postcard, which
//! can never change: `v1` has private copies of those types. The second is a JSON object with all
//! that was added later, and is left out while that is nothing. A new key space has only the second.
//!
//! So a value of any earlier format reads as it is, and an upgrade rewrites little but the head.

mod access;
mod bookkeeping;
#[cfg(test)]
pub(crate) mod golden;
mod grant;
mod intent;
mod operations;
mod scalars;
mod space;
mod state;
mod task;
mod v1;

pub(crate) use intent::peek_at_intent;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
#[cfg(any(feature = "postgres", feature = "redis"))]
pub(crate) use space::is_content;
pub(crate) use space::{Space, is_head, key};

use crate::values::{
    Archive, AttemptId, DroppedTools, GrantEnds, Layers, Pair, Postings, Sealed, Session, Sweep,
    Upcoming, Watched,
};
use crate::{Error, Head, Result, damaged};

/// The version of a store's layout and of its values.
pub(crate) const FORMAT: u8 = 3;
/// Format 1's head starts with the length of a text, and no length is written like this.
const UNREADABLE_IN_FORMAT_1: [u8; 10] = [0xff; 10];

/// A value that the ledger can hold.
pub(crate) trait Stored: Sized {
    /// Its part in format 1, from `v1`; `()` in a new key space.
    type Fixed: Serialize + DeserializeOwned;
    /// The rest. It can gain a field that has a default and is skipped while it has that.
    /// INVARIANT: it denies unknown fields, so that this Oncegate never skips a later one's.
    type Added: Serialize + DeserializeOwned + Default + PartialEq;

    fn split(&self) -> Result<(Self::Fixed, Self::Added)>;

    fn join(fixed: Self::Fixed, added: Self::Added) -> Result<Self>;
}

/// The added part of a value that has gained nothing yet.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NothingAdded {}

/// Declares structs that are the added parts of values.
macro_rules! json_parts {
    ($($item:item)*) => {$(
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        $item
    )*};
}
use json_parts;

/// For values that are their own added part.
macro_rules! stored_as_json {
    ($($value:ty),*) => {$(
        impl Stored for $value {
            type Fixed = ();
            type Added = Self;

            fn split(&self) -> Result<((), Self)> {
                Ok(((), self.clone()))
            }

            fn join((): (), added: Self) -> Result<Self> {
                Ok(added)
            }
        }
    )*};
}
stored_as_json!(Archive, AttemptId, DroppedTools, Layers, Pair, Upcoming);
stored_as_json!(GrantEnds, Sealed, Session, Sweep, Watched);

/// For values that are their own fixed part.
macro_rules! stored_as_postcard {
    ($($value:ty),*) => {$(
        impl Stored for $value {
            type Fixed = Self;
            type Added = NothingAdded;

            fn split(&self) -> Result<(Self, NothingAdded)> {
                Ok((self.clone(), NothingAdded {}))
            }

            fn join(fixed: Self, _: NothingAdded) -> Result<Self> {
                Ok(fixed)
            }
        }
    )*};
}
stored_as_postcard!(Postings, String, u64);

/// Fails unless this Oncegate can read the format with this number, which `store` claims.
pub(crate) fn require_known(number: u64, store: &str) -> Result<()> {
    if (1..=FORMAT.into()).contains(&number) {
        return Ok(());
    }
    Err(Error::Incompatible(format!(
        "{store} has format version {number}, and this Oncegate reads only versions 1 to \
         {FORMAT}; use the newer Oncegate that wrote it"
    )))
}

pub(crate) fn encode<T: Stored>(value: &T) -> Result<Vec<u8>> {
    let (fixed, added) = value.split()?;
    let mut bytes = postcard::to_allocvec(&fixed).map_err(damaged)?;
    if added != T::Added::default() {
        serde_json::to_writer(&mut bytes, &added).map_err(damaged)?;
    }
    Ok(bytes)
}

pub(crate) fn decode<T: Stored>(bytes: &[u8]) -> Result<T> {
    let (fixed, rest) = postcard::take_from_bytes(bytes).map_err(damaged)?;
    if rest.is_empty() {
        return T::join(fixed, T::Added::default());
    }
    // The error is not quoted, since it may quote the value.
    let added = serde_json::from_slice(rest).map_err(|_| {
        Error::Unavailable("a stored value is damaged, or a newer Oncegate wrote it".into())
    })?;
    T::join(fixed, added)
}

/// An older Oncegate checks a store's version only when it opens it, but reads the head in each
/// commit. So the head is what stops one that is still running.
pub(crate) fn encode_head(head: &Head) -> Result<Vec<u8>> {
    Ok([&UNREADABLE_IN_FORMAT_1[..], &[FORMAT], &encode(head)?].concat())
}

/// The head, and the format that it was written in.
pub(crate) fn decode_head(bytes: &[u8]) -> Result<(Head, u8)> {
    match bytes.strip_prefix(&UNREADABLE_IN_FORMAT_1) {
        Some([format, rest @ ..]) => {
            require_known((*format).into(), "the ledger")?;
            Ok((decode(rest)?, *format))
        }
        _ => Ok((decode(bytes)?, 1)),
    }
}
