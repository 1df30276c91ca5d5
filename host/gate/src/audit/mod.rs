//! Reading the audit log, proving it, and running its decisions again.
//!
//! The log is a Merkle tree with RFC 6962 hashing, under signed checkpoints in the C2SP format.
//! Whatever reads a [`Source`] works the same on a gate and on an [`Export`], and needs no secret.

mod proofs;
mod reading;
mod rerunning;
mod storage;

pub use oncegate_core::Entry;
pub use proofs::{
    Checkpoint, Export, Fault, Proved, Receipt, Trust, Verified, export, receipt, verify,
};
pub use reading::{AskReport, Found, RuleAsks, Search, report};
pub use rerunning::{Backtest, Change, ChangeKind, Example, Prediction, Replayed, Skipped, replay};
pub use storage::{Archived, Erased, Erasure};

use oncegate_core::{Digest, Record};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::policy::{PolicySource, layers_in};

const PAGE: usize = 1000;

/// Where a log is read from. Nothing that it gives is believed until it is verified.
pub trait Source {
    /// Some entries past `after`, in order; none only at the end.
    fn entries(&self, after: u64) -> Result<Vec<Entry>>;

    /// Some signed checkpoints of a log longer than `after`, shortest first; none only at the end.
    fn checkpoints(&self, after: u64) -> Result<Vec<String>>;

    /// The module and the configuration of a policy that the log names.
    fn policy_source(&self, version: Digest) -> Result<PolicySource>;

    /// The policy that is active at the end of the log.
    fn active_version(&self) -> Result<Digest> {
        let mut active = None;
        each_page(self, 0, u64::MAX, |page| {
            for entry in page.iter().filter(|entry| is_about_policy(entry)) {
                let record = parse(entry)?;
                active = record.policy_version.filter(|_| record.is_swap()).or(active);
            }
            Ok(())
        })?;
        active.ok_or_else(|| Error::Invalid("the log activates no policy".into()))
    }

    /// The layers of a policy that the log names.
    fn layers_of(&self, version: Digest) -> Result<Vec<PolicySource>> {
        layers_in(version, |version| self.policy_source(version))
    }

    /// Whether it must end exactly at a checkpoint.
    fn is_sealed(&self) -> bool {
        false
    }
}

impl Source for Gate {
    fn entries(&self, after: u64) -> Result<Vec<Entry>> {
        self.audit().log_entries(after, PAGE)
    }

    fn checkpoints(&self, after: u64) -> Result<Vec<String>> {
        Ok(self.shared.ledger.read(|txn| txn.checkpoints(after, PAGE))?)
    }

    fn policy_source(&self, version: Digest) -> Result<PolicySource> {
        self.stored_source(&self.stored_policy(version)?)
    }

    fn active_version(&self) -> Result<Digest> {
        self.active_version()
    }
}

/// Gives `take` each page of the log past `after`, up to the record `last`.
fn each_page(
    source: &(impl Source + ?Sized),
    mut after: u64,
    last: u64,
    mut take: impl FnMut(Vec<Entry>) -> Result<()>,
) -> Result<()> {
    while after < last {
        let mut page = source.entries(after)?;
        let Some(end) = page.last().map(|entry| entry.seq).filter(|end| *end > after) else {
            break;
        };
        page.retain(|entry| entry.seq <= last);
        take(page)?;
        after = end;
    }
    Ok(())
}

/// Spares parsing every record.
fn is_about_policy(entry: &Entry) -> bool {
    entry.record.contains(r#""event":"policy_"#)
}

fn parse(entry: &Entry) -> Result<Record> {
    let seq = entry.seq;
    entry.parse().map_err(|_| {
        Error::Invalid(format!("record {seq} cannot be read; run `oncegate audit verify`"))
    })
}
