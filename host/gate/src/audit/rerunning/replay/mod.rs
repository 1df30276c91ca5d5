//! Runs each decision again in the module that made it, and holds it against what came before.
//!
//! A record with good hashes may still be a lie. So nothing that it says of the past is believed:
//! approvals, spending and the active policy are worked out again from the earlier records.

mod decisions;
mod operations;

use std::collections::HashMap;
use std::sync::Arc;

use oncegate_core::{Approval, Digest, OwnerKey, Reason, Record};
use oncegate_ledger::Wait;
use serde::Serialize;

use super::rerun::{History, Key, Recorded, Rerun, Skipped, is_decision, key, rerun_all};
use super::signatures::Signatures;
use crate::audit::{Fault, Source, Trust, Verified, parse, proofs};
use crate::base::Result;
use crate::decision::Environment;
use crate::keys::note;
use crate::keys::secret::Secret;
use crate::policy::{Checker, Policy, PolicySource, layers_in};
use crate::settings::Settings;

const DIFFERENCES_MAX: usize = 100;

/// What came of replaying a log.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// Whether the log verifies and nothing differs.
    pub ok: bool,
    /// Replay stops where the log does not verify.
    pub verified: Verified,
    /// Decisions that were run again.
    pub replayed: u64,
    /// Passkey signatures that were verified.
    pub assertions: u64,
    /// Decisions that could not be run. They are still held to single use and to the budgets.
    pub skipped: Skipped,
    /// Records that are not what the earlier ones and the module give.
    pub different: u64,
    /// The first hundred of them.
    pub differences: Vec<Fault>,
}

/// Verifies the log and replays it, under the limits of `settings`.
pub fn replay(source: &dyn Source, trust: &Trust, settings: &Settings) -> Result<Replayed> {
    let checker = Checker::new(settings)?;
    let mut settings = settings.clone();
    // The log holds only the approvals that the gate's setting of the time let in.
    settings.approval.passkeys_from = None;
    let secret = Secret::parse(&Secret::generate())?;
    let environment = Environment {
        settings: &settings,
        secret: &secret,
        fuel_used: &Default::default(),
        wait: Wait::Here,
    };
    let mut replay = Replay {
        signatures: Signatures::new(note::key_name(&trust.public_key).unwrap_or_default()),
        ..Replay::default()
    };
    let mut inherited = HashMap::new();
    let verified = proofs::walk(source, trust, |page| {
        let mut records = Vec::new();
        for entry in page {
            let record = parse(entry)?;
            if let Some(moved) =
                record.policy_version.filter(|_| !record.inherited_rules.is_empty())
            {
                inherited.insert(moved, record.inherited_rules.clone());
            }
            let fetch = |version: Digest| -> Result<PolicySource> {
                let inherited_rules = inherited.get(&version).cloned().unwrap_or_default();
                Ok(PolicySource { inherited_rules, ..source.policy_source(version)? })
            };
            let version = record.policy_version.filter(|_| is_decision(&record));
            let policy =
                version.map(|version| checker.find_or_load(version, || layers_in(version, fetch)));
            records.push(replay.history.read(record, policy.transpose()?));
        }
        for (recorded, rerun) in records.iter().zip(rerun_all(environment, &records)?) {
            replay
                .owners
                .extend(recorded.raised_owner(&secret).map(|(gates, own)| (start_of(own), gates)));
            replay.check(recorded, rerun);
        }
        Ok(())
    })?;
    replay.result.assertions = replay.signatures.verified;
    replay.result.skipped.erased += replay.signatures.unverified;
    Ok(Replayed { ok: verified.ok && replay.result.different == 0, verified, ..replay.result })
}

/// The error completes "record N: ...".
type Checked = Result<(), String>;

#[derive(Default)]
struct Replay<'r> {
    signatures: Signatures<'r>,
    result: Replayed,
    history: History,
    active: Option<Digest>,
    open: HashMap<Key, Open>,
    /// `None` once an erased record may have added to them.
    approvals: HashMap<Key, Option<Vec<Approval>>>,
    /// Approved calls that are spent and not settled, which may turn out never to have been sent.
    unsettled: HashMap<Key, (Open, Option<Vec<Approval>>)>,
    /// From the start of this run's key for an owner to the gate's key, which only a charge reveals.
    owners: HashMap<Key, OwnerKey>,
    has_unowned_charges: bool,
    /// Whether a later release than the first has written any record so far.
    has_second_release: bool,
    /// For an open intent whose terms depend on its task, the reasons that people were shown.
    shown: HashMap<Key, Vec<Reason>>,
    /// The policy of the latest decision.
    last_policy: Option<Arc<Policy>>,
    /// The first activation since then.
    quiet_activation: Option<u64>,
    last_decision_seq: u64,
}

#[derive(Clone, Copy)]
struct Open {
    /// The start of the call's key, unless its record is erased.
    call: Option<[u8; 16]>,
    only_reads: bool,
    /// The record that opened it.
    seq: u64,
}

impl Replay<'_> {
    fn check(&mut self, recorded: &Recorded, rerun: Option<Rerun>) {
        let Recorded { record, policy, is_before_format_3 } = recorded;
        self.has_second_release |= !is_before_format_3 || !record.personal.asks.is_empty();
        let checked = match (policy, rerun) {
            (Some(policy), Some(rerun)) => self.check_decision(record, policy, rerun),
            _ => self.check_operation(record),
        };
        if let Err(difference) = checked.and(self.follow(record)) {
            self.result.different += 1;
            if self.result.differences.len() < DIFFERENCES_MAX {
                let seq = record.seq;
                self.result
                    .differences
                    .push(Fault { seq, message: format!("record {seq}: {difference}") });
            }
        }
    }

    /// Takes in what any record leaves for those after it.
    fn follow(&mut self, record: &Record) -> Checked {
        self.history.tasks.follow(record);
        let approvals = self.approvals.get(&key(record.intent_id)).and_then(Option::as_deref);
        self.history.consents.follow(record, approvals)
    }
}

/// Enough to tell owners apart, since nobody else knows the secret of this run's keys.
fn start_of(owner: OwnerKey) -> Key {
    owner.0.first_chunk().copied().unwrap_or_default()
}

fn require(holds: bool, difference: &str) -> Checked {
    if holds { Ok(()) } else { Err(difference.into()) }
}
