//! One intent's records, each with the proof that it is in the signed log.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Digest, IntentId, Record};
use serde::{Deserialize, Serialize};
use tlog_tiles::{Hash, HashReader};

use super::tree::Tree;
use super::{Entry, Source, Trust, each_page, signed_root};
use crate::base::{Error, Result};

/// All that the log says of one intent, with the records that vouched for its values. It can be checked with nothing but the gate's public key.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The intent.
    pub intent_id: IntentId,
    /// The signed note under which the proofs hold.
    pub checkpoint: String,
    /// In order.
    pub records: Vec<Proved>,
}

/// An entry of the log, with its RFC 6962 inclusion proof.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Proved {
    /// Its leaf's index is one less than its `seq`.
    pub entry: Entry,
    /// From the leaf up.
    pub proof: Vec<Digest>,
}

/// The receipt for `intent_id`, under the source's latest checkpoint. It is not verified yet.
pub fn receipt(source: &dyn Source, intent_id: IntentId) -> Result<Receipt> {
    let (mut size, mut checkpoint, mut entries) = (0, String::new(), Vec::new());
    signed_root::each(source, |claimed, note| (size, checkpoint) = (claimed, note))?;
    let mention = format!(r#""intent_id":"{intent_id}""#);
    each_page(source, size, |page| {
        entries.extend(page.into_iter().filter(|entry| entry.record.contains(&mention)));
        Ok(())
    })?;
    entries.first().ok_or(Error::UnknownIntent(intent_id))?;
    for seq in vouchers(entries.iter().filter_map(|entry| entry.parse().ok())) {
        let first = source.entries(seq.saturating_sub(1))?.into_iter().next();
        entries.extend(first.filter(|entry| entry.seq == seq));
    }
    entries.sort_by_key(|entry| entry.seq);
    entries.dedup_by_key(|entry| entry.seq);
    // Proving once with no hashes shows which ones the next pass through the log must keep.
    let nodes = Nodes::default();
    let prove = |entry: &Entry| {
        let proof = tlog_tiles::prove_record(size, entry.seq.saturating_sub(1), &nodes);
        Ok(proof
            .map_err(|error| Error::Invalid(error.to_string()))?
            .into_iter()
            .map(|hash| Digest(hash.0))
            .collect())
    };
    entries.iter().map(prove).collect::<Result<Vec<Vec<_>>>>()?;
    let (mut tree, mut index) = (Tree::default(), 0);
    each_page(source, size, |page| {
        for entry in page {
            tree.push(entry.hash, |node| {
                nodes.0.borrow_mut().entry(index).and_modify(|wanted| *wanted = node.0);
                index += 1;
            });
        }
        Ok(())
    })?;
    let records = entries.into_iter().map(|entry| Ok(Proved { proof: prove(&entry)?, entry }));
    Ok(Receipt { intent_id, checkpoint, records: records.collect::<Result<_>>()? })
}

impl Receipt {
    /// Its records, if each belongs in it and is in the log that the key's holder signed.
    pub fn verify(&self, trust: &Trust) -> Result<Vec<Record>> {
        let refused = |reason: String| Error::Invalid(format!("the receipt is refused: {reason}"));
        let signed = signed_root::open(&self.checkpoint, &trust.public_key);
        let (size, root) =
            signed.ok_or_else(|| refused("its checkpoint is not signed by this key".into()))?;
        self.records.first().ok_or_else(|| refused("it holds no record".into()))?;
        let is_own = |record: &Record| record.intent_id == Some(self.intent_id);
        let parsed = self.records.iter().filter_map(|proved| proved.entry.parse().ok());
        let vouchers = vouchers(parsed.filter(is_own));
        let check = |Proved { entry, proof }: &Proved| {
            let (proof, leaf) =
                (proof.iter().map(|node| Hash(node.0)).collect(), Hash(entry.leaf_hash().0));
            let is_in_log = tlog_tiles::check_record(
                &proof,
                size,
                Hash(root.0),
                entry.seq.wrapping_sub(1),
                leaf,
            )
            .is_ok();
            let record = entry
                .parse()
                .ok()
                .filter(|record| is_in_log && (is_own(record) || vouchers.contains(&record.seq)));
            record.ok_or_else(|| refused(format!("record {} is not in the signed log", entry.seq)))
        };
        self.records.iter().map(check).collect()
    }
}

/// The records that these say have vouched for their values.
fn vouchers(records: impl Iterator<Item = Record>) -> BTreeSet<u64> {
    records.flat_map(|record| record.personal.needs).filter_map(|need| need.vouched_by).collect()
}

/// The tree's nodes that have been asked for, by their index.
#[derive(Default)]
struct Nodes(RefCell<BTreeMap<u64, [u8; 32]>>);

impl HashReader for Nodes {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        Ok(indexes
            .iter()
            .map(|index| Hash(*self.0.borrow_mut().entry(*index).or_default()))
            .collect())
    }
}
