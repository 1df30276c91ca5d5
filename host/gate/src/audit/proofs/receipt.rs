//! One intent's records, each with the proof that it is in the signed log.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Digest, IntentId, Record};
use serde::{Deserialize, Serialize};
use tlog_tiles::{Hash, HashReader};

use super::signed_root;
use super::tree::Tree;
use crate::audit::{Entry, Source, Trust, each_page};
use crate::base::{Error, Result};

/// All that the log says of one intent, with the records that vouched for its values or signed its
/// answers, and those of its grant and its edit. It can be checked with nothing but the gate's public key.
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
    let (mut size, mut checkpoint) = (0, String::new());
    signed_root::each(source, |claimed, note| (size, checkpoint) = (claimed, note))?;
    let mut entries = entries_of(source, size, &[intent_id].into())?;
    entries.first().ok_or(Error::UnknownIntent(intent_id))?;
    let parsed =
        |entries: &[Entry]| Vec::from_iter(entries.iter().filter_map(|entry| entry.parse().ok()));
    let intents = related_intents(intent_id, &parsed(&entries));
    if intents.len() > 1 {
        entries = entries_of(source, size, &intents)?;
    }
    for seq in cited(&intents, &parsed(&entries)) {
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
    each_page(source, 0, size, |page| {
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
        let parsed =
            Vec::from_iter(self.records.iter().filter_map(|proved| proved.entry.parse().ok()));
        let intents = related_intents(self.intent_id, &parsed);
        let cited = cited(&intents, &parsed);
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
            let record = entry.parse().ok().filter(|record| {
                is_in_log && (is_about(record, &intents) || cited.contains(&record.seq))
            });
            record.ok_or_else(|| refused(format!("record {} is not in the signed log", entry.seq)))
        };
        self.records.iter().map(check).collect()
    }
}

fn entries_of(source: &dyn Source, size: u64, intents: &BTreeSet<IntentId>) -> Result<Vec<Entry>> {
    let (mentions, mut entries) =
        (Vec::from_iter(intents.iter().map(|id| format!(r#""intent_id":"{id}""#))), Vec::new());
    each_page(source, 0, size, |page| {
        entries.extend(
            page.into_iter()
                .filter(|entry| mentions.iter().any(|mention| entry.record.contains(mention))),
        );
        Ok(())
    })?;
    Ok(entries)
}

fn is_about(record: &Record, intents: &BTreeSet<IntentId>) -> bool {
    record.intent_id.is_some_and(|id| intents.contains(&id))
}

/// `own`, with the request that gave its grant, the one that it replaces and the one that replaces it.
fn related_intents(own: IntentId, records: &[Record]) -> BTreeSet<IntentId> {
    let records = records.iter().filter(|record| record.intent_id == Some(own));
    records
        .flat_map(|record| [record.grant_id, record.replaces, record.replaced_by])
        .flatten()
        .chain([own])
        .collect()
}

/// The records that vouched for the values of these intents, or signed their answers.
fn cited(intents: &BTreeSet<IntentId>, records: &[Record]) -> BTreeSet<u64> {
    let mut cited = BTreeSet::new();
    for record in records.iter().filter(|record| is_about(record, intents)) {
        cited.extend(
            record
                .personal
                .needs
                .iter()
                .filter_map(|need| need.vouched_by)
                .chain(record.signed_with),
        );
    }
    cited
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
