//! Freezes and the archive's segments, to and from what is stored.

use oncegate_core::{Digest, Freeze, Time};
use serde::{Deserialize, Serialize};

use super::scalars::time;
use super::{Stored, json_parts, v1};
use crate::values::{Segment, Strikes};
use crate::{Result, damaged};

json_parts! {
    pub(crate) struct StoredFreeze {
        scope: String,
        name: Option<String>,
        reason: Option<String>,
        by: Option<String>,
        at: v1::Time,
        record: u64,
    }

    pub(crate) struct StoredStrikes {
        mismatches: Vec<v1::Time>,
        refusals: Vec<v1::Time>,
    }

    pub(crate) struct StoredSegment {
        name: String,
        first: u64,
        last: u64,
        digest: Option<Digest>,
    }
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
