//! Attempts, clocks and allowances, to and from what is stored.

use oncegate_core::{Digest, IntentId, Time};
use serde::{Deserialize, Serialize};

use super::scalars::time;
use super::{Stored, json_parts, v1};
use crate::Result;
use crate::values::{Allowance, Attempt, ClockHistory};

json_parts! {
    pub(crate) struct AddedToAttempt {
        id_key: Option<Digest>,
    }

    pub(crate) struct StoredClockHistory {
        latest: v1::Time,
        peaks: Vec<(v1::Time, u64)>,
        charged_until: v1::Time,
    }

    pub(crate) struct StoredAllowance {
        since: v1::Time,
        used_bytes: u64,
    }
}

impl Stored for Attempt {
    type Fixed = v1::IntentId;
    type Added = AddedToAttempt;

    fn split(&self) -> Result<(v1::IntentId, AddedToAttempt)> {
        Ok((self.intent.0, AddedToAttempt { id_key: self.id_key }))
    }

    fn join(fixed: v1::IntentId, added: AddedToAttempt) -> Result<Self> {
        Ok(Self { intent: IntentId(fixed), id_key: added.id_key })
    }
}

impl Stored for ClockHistory {
    type Fixed = ();
    type Added = StoredClockHistory;

    fn split(&self) -> Result<((), StoredClockHistory)> {
        let [latest, charged_until] = [self.latest, self.charged_until].map(Time::unix_ms);
        let peaks = self.peaks.iter().map(|(peak, seq)| (peak.unix_ms(), *seq)).collect();
        Ok(((), StoredClockHistory { latest, peaks, charged_until }))
    }

    fn join((): (), stored: StoredClockHistory) -> Result<Self> {
        let peaks = stored.peaks.into_iter().map(|(peak, seq)| (time(peak), seq)).collect();
        Ok(Self { latest: time(stored.latest), peaks, charged_until: time(stored.charged_until) })
    }
}

impl Stored for Allowance {
    type Fixed = ();
    type Added = StoredAllowance;

    fn split(&self) -> Result<((), StoredAllowance)> {
        Ok(((), StoredAllowance { since: self.since.unix_ms(), used_bytes: self.used_bytes }))
    }

    fn join((): (), StoredAllowance { since, used_bytes }: StoredAllowance) -> Result<Self> {
        Ok(Self { since: time(since), used_bytes })
    }
}
