//! Keeping the log's index up to date, and asking it where to look.

use oncegate_core::{Record, Time};
use oncegate_ledger::{CHAPTER, Term};

use crate::audit::{PAGE, parse};
use crate::base::Result;
use crate::gate::Audit;

/// One search reads this much of the index, which is for four million records.
const CHAPTERS_MAX: u64 = 1024;

/// Where to look. Each stretch is above its start, up to and including its end.
pub(super) struct Stretches {
    /// In the log's order.
    pub(super) found: Vec<(u64, u64)>,
    /// Where the search must go on afterwards, if the index was not read to the end.
    pub(super) next: Option<u64>,
}

impl Audit {
    /// Indexes the next chapter of the log if it is complete, and says whether it did.
    #[doc(hidden)]
    pub fn index_audit(&self) -> Result<bool> {
        let (chapter, length) =
            self.shared.ledger.read(|txn| Ok((txn.indexed_chapters()?, txn.next_seq()? - 1)))?;
        let (mut reached, mut terms) = (u64::from(chapter) * CHAPTER, Vec::new());
        let end = reached + CHAPTER;
        let mut times = Vec::new();
        while reached < end {
            let page = if end <= length {
                self.log_entries(reached, PAGE.min((end - reached) as usize))?
            } else {
                Vec::new()
            };
            let Some(last) = page.last() else { return Ok(false) };
            reached = last.seq;
            for entry in &page {
                let record = parse(entry)?;
                terms.extend(words_of(&record).map(|word| (entry.seq, self.term(&word))));
                times.push(record.ts);
            }
        }
        self.step(move |txn| txn.index_chapter(chapter, &terms, &times)).map(|()| true)
    }

    /// Which of the records above `low` and up to `high` may have this intent's id, task's id or user.
    pub(super) fn stretches(
        &self,
        word: Option<&str>,
        low: u64,
        high: u64,
        is_backward: bool,
    ) -> Result<Stretches> {
        let Some(term) = word.map(|word| self.term(word)) else {
            return Ok(Stretches { found: vec![(low, high)], next: None });
        };
        let (low, high, next) = within_reach(low, high, is_backward);
        let mut found = self.shared.ledger.read(|txn| {
            let indexed = u64::from(txn.indexed_chapters()?);
            let chapters =
                (low / CHAPTER).min(indexed) as u32..high.div_ceil(CHAPTER).min(indexed) as u32;
            let mut found = txn.find_in_index(term, chapters)?;
            found.push((indexed * CHAPTER, high));
            Ok(found)
        })?;
        found.retain_mut(|(start, end)| {
            (*start, *end) = (low.max(*start), high.min(*end));
            start < end
        });
        Ok(Stretches { found, next })
    }

    /// Which of those records may be from `since` to `until`.
    pub(super) fn stretches_in_time(
        &self,
        since: Option<Time>,
        until: Option<Time>,
        low: u64,
        high: u64,
        is_backward: bool,
    ) -> Result<Stretches> {
        let (mut low, high, next) = within_reach(low, high, is_backward);
        let chapters = (low / CHAPTER) as u32..high.div_ceil(CHAPTER) as u32;
        let mut found = Vec::new();
        for skipped in
            self.shared.ledger.read(|txn| txn.chapters_outside(since, until, chapters))?
        {
            let start = u64::from(skipped) * CHAPTER;
            found.push((low, start));
            low = start + CHAPTER;
        }
        found.push((low, high));
        found.retain(|(start, end)| start < end);
        Ok(Stretches { found, next })
    }

    fn term(&self, word: &str) -> Term {
        Term(self.fingerprint(&format!("index {}", word.to_lowercase())))
    }
}

/// The part of a stretch that one search covers, and where the next goes on.
fn within_reach(low: u64, high: u64, is_backward: bool) -> (u64, u64, Option<u64>) {
    let reach = CHAPTERS_MAX * CHAPTER;
    match (high.saturating_sub(low) > reach, is_backward) {
        (false, _) => (low, high, None),
        (true, true) => (high - reach, high, Some(high - reach + 1)),
        (true, false) => (low, low + reach, Some(low + reach)),
    }
}

fn words_of(record: &Record) -> impl Iterator<Item = String> + use<> {
    let (intent, task) =
        (record.intent_id.map(|id| id.to_string()), record.task_id.map(|id| id.to_string()));
    let frozen_user =
        record.personal.subject.clone().filter(|_| record.scope.as_deref() == Some("user"));
    [intent, task, record.personal.acting_on_behalf_of.clone(), frozen_user].into_iter().flatten()
}
