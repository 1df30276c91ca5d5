//! One file of the archive: JSON lines under Zstandard, each with a record's two parts byte for byte.
//! Leaf hashes are left out, since they follow from those and do not compress.

use std::sync::Arc;

use oncegate_core::{Digest, Entry};
use oncegate_ledger::Segment;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::place::Place;
use crate::base::{Error, Result};
use crate::gate::Audit;

const COMPRESSION_LEVEL: i32 = 9;

#[derive(Deserialize)]
struct Line<'l> {
    seq: u64,
    #[serde(borrow)]
    record: &'l RawValue,
    #[serde(borrow)]
    personal: &'l RawValue,
}

impl Audit {
    /// Up to `limit` entries past `after`, from the archive or else from the ledger.
    pub(in crate::audit) fn log_entries(&self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        let recent = self.shared.ledger.read(|txn| {
            if txn.archive()?.is_some_and(|archive| after < archive.length) {
                return Ok(None);
            }
            txn.entries(after, limit).map(Some)
        })?;
        // They may have left the ledger between the two reads.
        if let Some(entries) = recent.as_ref().and_then(|entries| entries.first())
            && entries.seq == after.saturating_add(1)
        {
            return Ok(recent.unwrap_or_default());
        }
        Ok(match self.archived_after(after)? {
            Some((_, entries)) => {
                entries.iter().skip_while(|entry| entry.seq <= after).take(limit).cloned().collect()
            }
            None => recent.unwrap_or_default(),
        })
    }

    /// The segment that holds the record after `seq`, if that is archived, with all its entries.
    pub(super) fn archived_after(&self, seq: u64) -> Result<Option<(Segment, Arc<[Entry]>)>> {
        let find = || self.shared.ledger.read(|txn| txn.segment_after(seq));
        while let Some((place, segment)) = find()? {
            let last = self.shared.last_segment.lock().clone();
            let entries = match last.filter(|(name, _)| *name == segment.name) {
                Some((_, entries)) => entries,
                None => match read(&self.place(&place)?, &segment) {
                    // An erasure has replaced it meanwhile.
                    Err(_) if find()?.is_some_and(|(_, now)| now != segment) => continue,
                    entries => entries?.into(),
                },
            };
            *self.shared.last_segment.lock() = Some((segment.name.clone(), entries.clone()));
            return Ok(Some((segment, entries)));
        }
        Ok(None)
    }
}

pub(super) fn new_name(first: u64) -> String {
    format!("{first:012}-{:016x}.jsonl.zst", rand::random::<u64>())
}

/// The first record of a file that is named like a segment.
pub(super) fn first_in_name(name: &str) -> Option<u64> {
    name.strip_suffix(".jsonl.zst")?.split_once('-')?.0.parse().ok()
}

/// INVARIANT: it returns only once the file has been read back, with every leaf as it was.
pub(super) fn write(place: &Place, name: &str, entries: &[Entry]) -> Result<Segment> {
    let lines = entries.iter().map(|Entry { seq, record, personal, .. }| {
        format!("{{\"seq\":{seq},\"record\":{record},\"personal\":{personal}}}\n")
    });
    let bytes = zstd::encode_all(String::from_iter(lines).as_bytes(), COMPRESSION_LEVEL)
        .map_err(|error| Error::Unavailable(error.to_string()))?;
    place.write(name, &bytes)?;
    let [first, last] =
        [entries.first(), entries.last()].map(|entry| entry.map_or(0, |entry| entry.seq));
    let segment = Segment { name: name.into(), first, last, digest: Digest::of(bytes) };
    let place_and_leaf = |entry: &Entry| (entry.seq, entry.hash);
    if !read(place, &segment)?.iter().map(place_and_leaf).eq(entries.iter().map(place_and_leaf)) {
        return Err(Error::Conflict(format!(
            "one of the records {first} to {last} has been changed; run `oncegate audit verify`"
        )));
    }
    Ok(segment)
}

pub(super) fn read(place: &Place, segment: &Segment) -> Result<Vec<Entry>> {
    decode(&read_file(place, segment)?).ok_or_else(|| fault(place, segment, "cannot be read"))
}

/// Its bytes, if they are those that the ledger lists.
pub(super) fn read_file(place: &Place, segment: &Segment) -> Result<Vec<u8>> {
    let bytes = place.read(&segment.name)?.ok_or_else(|| fault(place, segment, "is missing"))?;
    if Digest::of(&bytes) != segment.digest {
        return Err(fault(place, segment, "has been changed"));
    }
    Ok(bytes)
}

pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Entry>> {
    let text = zstd::decode_all(bytes).ok()?;
    let entry = |line: serde_json::Result<Line<'_>>| {
        let Line { seq, record, personal } = line.ok()?;
        let entry = Entry {
            seq,
            record: record.get().into(),
            personal: personal.get().into(),
            hash: Digest([0; 32]),
        };
        Some(Entry { hash: entry.leaf_hash(), ..entry })
    };
    serde_json::Deserializer::from_slice(&text).into_iter().map(entry).collect()
}

fn fault(place: &Place, Segment { name, first, last, .. }: &Segment, what: &str) -> Error {
    let place = place.to_text();
    Error::Conflict(format!(
        "the segment {name} in {place}, with records {first} to {last}, {what}"
    ))
}
