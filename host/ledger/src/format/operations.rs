//! Freezes, the archive and the log's index, to and from what is stored.

use oncegate_core::{Digest, Freeze, Time};
use serde::{Deserialize, Serialize};

use super::scalars::time;
use super::{NothingAdded, Stored, v1};
use crate::values::{Archive, Postings, Segment, Strikes};
use crate::{Result, damaged};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoredFreeze {
    scope: String,
    name: Option<String>,
    reason: Option<String>,
    by: Option<String>,
    at: v1::Time,
    record: u64,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoredStrikes {
    mismatches: Vec<v1::Time>,
    refusals: Vec<v1::Time>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoredArchive {
    place: String,
    length: u64,
    trimmed: u64,
    reserved: Vec<String>,
    garbage: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    copied_from: Vec<(String, u64)>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoredSegment {
    name: String,
    first: u64,
    last: u64,
    digest: Option<Digest>,
}

impl Stored for Freeze {
    type Fixed = ();
    type Added = StoredFreeze;

    fn split(&self) -> Result<((), StoredFreeze)> {
        let Self { scope, name, reason, by, at, record, .. } = self.clone();
        Ok(((), StoredFreeze { scope, name, reason, by, at: at.unix_ms(), record }))
    }

    fn join((): (), stored: StoredFreeze) -> Result<Self> {
        let mut freeze = Self::default();
        (freeze.scope, freeze.name, freeze.reason) = (stored.scope, stored.name, stored.reason);
        (freeze.by, freeze.at, freeze.record) = (stored.by, time(stored.at), stored.record);
        Ok(freeze)
    }
}

impl Stored for Strikes {
    type Fixed = ();
    type Added = StoredStrikes;

    fn split(&self) -> Result<((), StoredStrikes)> {
        let [mismatches, refusals] = [&self.mismatches, &self.refusals]
            .map(|times| times.iter().copied().map(Time::unix_ms).collect());
        Ok(((), StoredStrikes { mismatches, refusals }))
    }

    fn join((): (), stored: StoredStrikes) -> Result<Self> {
        let [mismatches, refusals] =
            [stored.mismatches, stored.refusals].map(|times| times.into_iter().map(time).collect());
        Ok(Self { mismatches, refusals })
    }
}

impl Stored for Archive {
    type Fixed = ();
    type Added = StoredArchive;

    fn split(&self) -> Result<((), StoredArchive)> {
        let Self { place, length, trimmed, reserved, garbage, copied_from } = self.clone();
        Ok(((), StoredArchive { place, length, trimmed, reserved, garbage, copied_from }))
    }

    fn join(
        (): (),
        StoredArchive { place, length, trimmed, reserved, garbage, copied_from }: StoredArchive,
    ) -> Result<Self> {
        Ok(Self { place, length, trimmed, reserved, garbage, copied_from })
    }
}

impl Stored for Segment {
    type Fixed = ();
    type Added = StoredSegment;

    fn split(&self) -> Result<((), StoredSegment)> {
        let Self { name, first, last, digest } = self.clone();
        Ok(((), StoredSegment { name, first, last, digest: Some(digest) }))
    }

    fn join((): (), StoredSegment { name, first, last, digest }: StoredSegment) -> Result<Self> {
        Ok(Self {
            name,
            first,
            last,
            digest: digest.ok_or_else(|| damaged("a segment has no digest"))?,
        })
    }
}

/// They follow from the log, so another layout can take another space and make them again.
impl Stored for Postings {
    type Fixed = Vec<u32>;
    type Added = NothingAdded;

    fn split(&self) -> Result<(Vec<u32>, NothingAdded)> {
        Ok((self.0.clone(), NothingAdded {}))
    }

    fn join(fixed: Vec<u32>, _: NothingAdded) -> Result<Self> {
        Ok(Self(fixed))
    }
}
