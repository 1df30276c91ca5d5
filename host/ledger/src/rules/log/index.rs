//! Where in the log an intent, a task or a user is. It is written a chapter at a time and after the
//! fact, so that it costs a decision nothing. It may name too many places, but never too few.

use std::ops::Range;

use oncegate_core::Digest;

use crate::format::Space;
use crate::values::Postings;
use crate::{Result, Txn};

/// The records that are indexed together.
pub const CHAPTER: u64 = 256 * BLOCK;
const BLOCK: u64 = 16;
/// A search reads only one of a chapter's shards.
const SHARDS: u8 = 64;

/// Something to search for, as a keyed hash.
#[derive(Clone, Copy)]
pub struct Term(pub Digest);

impl Term {
    fn shard_and_hash(self) -> (u8, u32) {
        let [shard, a, b, c, ..] = self.0.0;
        (shard % SHARDS, u32::from_be_bytes([a, b, c, 0]))
    }
}

impl Txn<'_> {
    /// How many chapters are indexed.
    pub fn indexed_chapters(&self) -> Result<u32> {
        let count: Option<Postings> = self.get(Space::Index, &[])?;
        Ok(count.and_then(|count| count.0.first().copied()).unwrap_or(0))
    }

    /// Indexes a chapter by the terms of each of its records, unless another process has.
    pub fn index_chapter(&mut self, chapter: u32, terms: &[(u64, Term)]) -> Result<()> {
        if self.indexed_chapters()? != chapter {
            return Ok(());
        }
        let mut postings = Vec::from_iter(terms.iter().map(|(seq, term)| {
            let (shard, hash) = term.shard_and_hash();
            (shard, hash | (seq.saturating_sub(1) % CHAPTER / BLOCK) as u32)
        }));
        postings.sort_unstable();
        postings.dedup();
        for shard in postings.chunk_by(|a, b| a.0 == b.0) {
            if let Some((number, _)) = shard.first() {
                self.put(
                    Space::Index,
                    &id(*number, chapter),
                    &Postings(shard.iter().map(|posting| posting.1).collect()),
                )?;
            }
        }
        self.put(Space::Index, &[], &Postings(vec![chapter + 1]))
    }

    /// The stretches of these chapters that may hold `term`, in order. Each is above its start, up to
    /// and including its end.
    pub fn find_in_index(&mut self, term: Term, chapters: Range<u32>) -> Result<Vec<(u64, u64)>> {
        let ((shard, hash), mut stretches) = (term.shard_and_hash(), Vec::<(u64, u64)>::new());
        let after =
            chapters.start.checked_sub(1).map_or(vec![shard], |before| id(shard, before).into());
        self.scan(Space::Index, &after, |_, key, Postings(postings)| {
            let &[own_shard, a, b, c, d] = key else { return Ok(false) };
            let chapter = u32::from_be_bytes([a, b, c, d]);
            if own_shard != shard || chapter >= chapters.end {
                return Ok(false);
            }
            for posting in postings.into_iter().filter(|posting| posting & !0xff == hash) {
                let start = u64::from(chapter) * CHAPTER + u64::from(posting & 0xff) * BLOCK;
                match stretches.last_mut().filter(|last| last.1 == start) {
                    Some(last) => last.1 += BLOCK,
                    None => stretches.push((start, start + BLOCK)),
                }
            }
            Ok(true)
        })?;
        Ok(stretches)
    }
}

fn id(shard: u8, chapter: u32) -> [u8; 5] {
    let [a, b, c, d] = chapter.to_be_bytes();
    [shard, a, b, c, d]
}
