//! Where in the log an intent, a task, a user or a time is. It is written a chapter at a time and after the
//! fact, so that it costs a decision nothing. It may name too many places, but never too few.

use std::ops::Range;

use oncegate_core::{Digest, Time};

use crate::format::Space;
use crate::values::Postings;
use crate::{Result, Txn};

/// The records that are indexed together.
pub const CHAPTER: u64 = 256 * BLOCK;
const BLOCK: u64 = 16;
/// A search reads only one of a chapter's shards.
const SHARDS: u8 = 64;
/// In the place of a shard, the earliest and the latest second of a chapter's records.
const TIMES: u8 = SHARDS;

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

    /// Indexes a chapter by the terms and the times of its records, unless another process has.
    pub fn index_chapter(
        &mut self,
        chapter: u32,
        terms: &[(u64, Term)],
        times: &[Time],
    ) -> Result<()> {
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
        let ends = times.iter().min().into_iter().chain(times.iter().max());
        self.put(Space::Index, &id(TIMES, chapter), &Postings(ends.map(second).collect()))?;
        self.put(Space::Index, &[], &Postings(vec![chapter + 1]))
    }

    /// Those of these chapters that surely have no record from `since` to `until`, in order. Clocks may
    /// have stepped back, so a record's place in the log does not say.
    pub fn chapters_outside(
        &mut self,
        since: Option<Time>,
        until: Option<Time>,
        chapters: Range<u32>,
    ) -> Result<Vec<u32>> {
        let mut outside = Vec::new();
        self.scan_shard(TIMES, chapters, |chapter, Postings(ends)| {
            if let [earliest, latest] = ends[..]
                && (since.is_some_and(|since| latest < second(&since))
                    || until.is_some_and(|until| earliest > second(&until)))
            {
                outside.push(chapter);
            }
        })?;
        Ok(outside)
    }

    /// The stretches of these chapters that may hold `term`, in order. Each is above its start, up to
    /// and including its end.
    pub fn find_in_index(&mut self, term: Term, chapters: Range<u32>) -> Result<Vec<(u64, u64)>> {
        let ((shard, hash), mut stretches) = (term.shard_and_hash(), Vec::<(u64, u64)>::new());
        self.scan_shard(shard, chapters, |chapter, Postings(postings)| {
            for posting in postings.into_iter().filter(|posting| posting & !0xff == hash) {
                let start = u64::from(chapter) * CHAPTER + u64::from(posting & 0xff) * BLOCK;
                match stretches.last_mut().filter(|last| last.1 == start) {
                    Some(last) => last.1 += BLOCK,
                    None => stretches.push((start, start + BLOCK)),
                }
            }
        })?;
        Ok(stretches)
    }

    fn scan_shard(
        &mut self,
        shard: u8,
        chapters: Range<u32>,
        mut visit: impl FnMut(u32, Postings),
    ) -> Result<()> {
        let after =
            chapters.start.checked_sub(1).map_or(vec![shard], |before| id(shard, before).into());
        self.scan(Space::Index, &after, |_, key, postings| {
            let &[own_shard, a, b, c, d] = key else { return Ok(false) };
            let chapter = u32::from_be_bytes([a, b, c, d]);
            let is_wanted = own_shard == shard && chapter < chapters.end;
            if is_wanted {
                visit(chapter, postings);
            }
            Ok(is_wanted)
        })
    }
}

fn second(time: &Time) -> u32 {
    u32::try_from(time.unix_seconds().max(0)).unwrap_or(u32::MAX)
}

fn id(shard: u8, chapter: u32) -> [u8; 5] {
    let [a, b, c, d] = chapter.to_be_bytes();
    [shard, a, b, c, d]
}
