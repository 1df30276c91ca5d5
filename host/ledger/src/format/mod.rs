//! How values are stored, and how a ledger moves from format 1 to format 2.
//!
//! A stored value has up to two parts. The first is what format 1 held of it, in postcard, which
//! can never change: `v1` has private copies of those types. The second is a JSON object with all
//! that was added later, and is left out while that is nothing. A new key space has only the second.
//!
//! An older Oncegate would skip the second part. So the first write that it must not skip makes the
//! ledger format 2, in the same commit, by a head that an older Oncegate cannot read.

mod access;
mod advisory;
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

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
#[cfg(any(feature = "postgres", feature = "redis"))]
pub(crate) use space::is_content;
pub(crate) use space::{Space, is_head, key};

use crate::{Error, Head, Result, damaged};

/// Format 1's head starts with the length of a text, and no length is written like this.
const UNREADABLE_IN_FORMAT_1: [u8; 10] = [0xff; 10];

/// The version of a store's layout and of its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Format {
    /// What a new ledger starts in, so that it can be shared with the first release.
    #[default]
    One = 1,
    Two = 2,
}

/// A value that the ledger can hold.
pub(crate) trait Stored: Sized {
    /// Its part in format 1, from `v1`; `()` in a new key space.
    type Fixed: Serialize + DeserializeOwned;
    /// The rest. It can gain a field that has a default and is skipped while it has that.
    /// INVARIANT: it denies unknown fields, so that this Oncegate never skips a later one's.
    type Added: Serialize + DeserializeOwned + Default + PartialEq;
    /// The format that a ledger needs to hold the added part. It may be 1 only where an older
    /// Oncegate that skips this part allows nothing that it would not have allowed before.
    fn needs(_added: &Self::Added) -> Format {
        Format::Two
    }

    fn split(&self) -> Result<(Self::Fixed, Self::Added)>;

    fn join(fixed: Self::Fixed, added: Self::Added) -> Result<Self>;
}

/// The added part of a value that has gained nothing yet.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NothingAdded {}

impl Format {
    /// The format with this number, which `store` claims.
    pub(crate) fn numbered(number: u64, store: &str) -> Result<Self> {
        match number {
            1 => Ok(Self::One),
            2 => Ok(Self::Two),
            _ => Err(Error::Incompatible(format!(
                "{store} has format version {number}, and this Oncegate reads only versions 1 and \
                 2; use the newer Oncegate that wrote it"
            ))),
        }
    }
}

/// The bytes of `value`, and the format that a ledger needs to hold them.
pub(crate) fn encode<T: Stored>(value: &T) -> Result<(Vec<u8>, Format)> {
    let (fixed, added) = value.split()?;
    let mut bytes = postcard::to_allocvec(&fixed).map_err(damaged)?;
    if added == T::Added::default() {
        return Ok((bytes, Format::One));
    }
    serde_json::to_writer(&mut bytes, &added).map_err(damaged)?;
    Ok((bytes, T::needs(&added)))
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
pub(crate) fn encode_head(head: &Head, format: Format) -> Result<(Vec<u8>, Format)> {
    let (bytes, needed) = encode(head)?;
    Ok(match format.max(needed) {
        Format::One => (bytes, Format::One),
        later => ([&UNREADABLE_IN_FORMAT_1[..], &[later as u8], &bytes].concat(), later),
    })
}

pub(crate) fn decode_head(bytes: &[u8]) -> Result<(Head, Format)> {
    match bytes.strip_prefix(&UNREADABLE_IN_FORMAT_1) {
        Some([number, rest @ ..]) => {
            let format = Format::numbered((*number).into(), "the ledger")?;
            Ok((decode(rest)?, format))
        }
        _ => Ok((decode(bytes)?, Format::One)),
    }
}
