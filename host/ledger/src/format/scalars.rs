//! Conversions that several stored types share.

use oncegate_core::{Decimal, Digest, Time};

use super::v1;
use crate::{Result, damaged};

pub(super) fn time(ms: v1::Time) -> Time {
    Time::from_unix_ms(ms)
}

pub(super) fn decimal(text: &str) -> Result<Decimal> {
    text.parse().map_err(damaged)
}

pub(super) fn digests(stored: Vec<v1::Digest>) -> Vec<Digest> {
    stored.into_iter().map(Digest).collect()
}

pub(super) fn digest_bytes(digests: &[Digest]) -> Vec<v1::Digest> {
    digests.iter().map(|digest| digest.0).collect()
}
