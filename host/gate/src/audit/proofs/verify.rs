//! Finds the first record that is not as it was written.

use std::collections::BTreeSet;

use oncegate_core::Digest;
use serde::Serialize;

use super::signed_root;
use super::tree::Tree;
use crate::audit::{Entry, Source};
use crate::base::{Error, Result};
use crate::keys::note;

/// What an auditor brings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trust {
    /// The key that verifies the gate's checkpoints.
    pub public_key: String,
    /// Checkpoints that were kept elsewhere.
    pub checkpoints: Vec<String>,
}

/// What came of verifying a log.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Whether no fault was found.
    pub ok: bool,
    /// How many records were read before the end, or the fault.
    pub records: u64,
    /// How many of them a checkpoint covers.
    pub signed: u64,
    /// How many have been erased.
    pub erased: u64,
    /// The first thing that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

/// Something wrong with a log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// The first record that cannot be believed.
    pub seq: u64,
    /// What is wrong, with that number.
    pub message: String,
}

impl Trust {
    /// A key, and no checkpoints yet.
    pub fn new(public_key: &str) -> Result<Self> {
        let public_key = public_key.trim();
        note::key_name(public_key).ok_or_else(|| {
            Error::Invalid(
                "this is not a gate's public key, as `oncegate audit key` prints it".into(),
            )
        })?;
        Ok(Self { public_key: public_key.into(), checkpoints: Vec::new() })
    }
}

/// Checks each record against its hash and its place, and the tree against every checkpoint.
pub fn verify(source: &dyn Source, trust: &Trust) -> Result<Verified> {
    walk(source, trust, |_| Ok(()))
}

/// [`verify`], which also gives `take` each page in which it has found nothing wrong.
pub(in crate::audit) fn walk(
    source: &dyn Source,
    trust: &Trust,
    mut take: impl FnMut(&[Entry]) -> Result<()>,
) -> Result<Verified> {
    let mut walk = Walk::default();
    let mut fault = None;
    let mut note_checkpoint =
        |whose: &str, note: &str| match signed_root::open(note, &trust.public_key) {
            Some((size, root)) => drop(walk.roots.insert((size, root))),
            None => drop(fault.get_or_insert(Fault {
                seq: 1,
                message: format!("{whose} is not signed by this key"),
            })),
        };
    trust
        .checkpoints
        .iter()
        .for_each(|note| note_checkpoint("the checkpoint that was given", note));
    signed_root::each(source, |size, note| {
        note_checkpoint(&format!("the log's checkpoint of {size} records"), &note)
    })?;
    while fault.is_none() {
        let page = match source.entries(walk.tree.size) {
            // A segment of the archive is changed or missing.
            Err(Error::Conflict(message)) => {
                fault = Some(Fault { seq: walk.tree.size + 1, message });
                break;
            }
            page => page?,
        };
        if page.is_empty() {
            fault = walk.finish(source.is_sealed()).err();
            break;
        }
        fault = page.iter().try_for_each(|entry| walk.step(entry)).err();
        if fault.is_none() {
            take(&page)?;
        }
    }
    Ok(Verified {
        ok: fault.is_none(),
        records: walk.tree.size,
        signed: walk.signed,
        erased: walk.erased,
        fault,
    })
}

#[derive(Default)]
struct Walk {
    tree: Tree,
    /// The checkpoints that are still ahead.
    roots: BTreeSet<(u64, Digest)>,
    signed: u64,
    erased: u64,
    /// Erased records for which no erasure has answered yet.
    unexplained: BTreeSet<u64>,
}

impl Walk {
    fn step(&mut self, entry: &Entry) -> Result<(), Fault> {
        let seq = self.tree.size + 1;
        check_entry(entry, seq)?;
        self.tree.push(entry.hash, drop);
        if entry.is_erased() {
            self.erased += 1;
            self.unexplained.insert(seq);
        }
        if entry.record.contains(r#""event":"erase""#) {
            let explained = entry.parse().map(|record| record.erased_records).unwrap_or_default();
            explained.iter().for_each(|seq| _ = self.unexplained.remove(seq));
        }
        let first = self.signed + 1;
        while let Some((size, root)) = self.roots.first().copied().filter(|(size, _)| *size <= seq)
        {
            if root != self.tree.root() {
                let message = format!(
                    "the history has been rewritten: one of the records {first} to {size} is not what a checkpoint signed"
                );
                self.signed = first - 1;
                return Err(Fault { seq: first, message });
            }
            self.roots.pop_first();
            self.signed = size;
        }
        Ok(())
    }

    fn finish(&self, is_sealed: bool) -> Result<(), Fault> {
        let (seq, message) = if let Some((size, _)) = self.roots.last() {
            (
                self.tree.size + 1,
                format!("is missing: the log is cut short, and a checkpoint has {size} records"),
            )
        } else if is_sealed && self.signed < self.tree.size.max(1) {
            (self.signed + 1, "is under no checkpoint, though an export ends at one".into())
        } else if self.tree.size == 0 {
            (1, "is missing: the log is empty, and every gate's starts with its policy".into())
        } else if let Some(seq) = self.unexplained.first() {
            (*seq, "has lost its personal part, and no erasure is recorded for it".into())
        } else {
            return Ok(());
        };
        Err(Fault { seq, message: format!("record {seq} {message}") })
    }
}

/// What can be checked of one entry, which stands where record `seq` belongs.
pub(in crate::audit) fn check_entry(entry: &Entry, seq: u64) -> Result<(), Fault> {
    let own = entry
        .record
        .strip_prefix(r#"{"seq":"#)
        .and_then(|rest| rest.split_once(',')?.0.parse::<u64>().ok());
    let message = match own {
        _ if entry.seq > seq => format!("has been removed or moved: the next one is {}", entry.seq),
        _ if entry.leaf_hash() != entry.hash => "has been changed".into(),
        Some(own) if own > seq => {
            format!("has been removed or moved: record {own} stands in its place")
        }
        Some(own) if own == seq && entry.seq == seq => return Ok(()),
        _ => "is out of place: another has been inserted or moved there".into(),
    };
    Err(Fault { seq, message: format!("record {seq} {message}") })
}
