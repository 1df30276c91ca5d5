//! Moving the oldest records out of the ledger, into segments.

use std::path::{Component, Path};

use oncegate_core::{Entry, Event, Record, Time};
use oncegate_ledger::{self as ledger, Segment, Txn};
use serde::Serialize;

use super::place::Place;
use super::segment;
use crate::audit::{PAGE, parse, proofs};
use crate::base::{Error, Result};
use crate::gate::{Audit, sqlite_path};

const SEGMENT_RECORDS: usize = 10_000;
const SEGMENT_BYTES: usize = 8 << 20;
/// In a row, while other processes archive or erase.
const TRIES_MAX: usize = 16;

/// What one run has moved.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Archived {
    /// Where the archive is.
    pub place: String,
    /// How many records.
    pub records: u64,
    /// In how many new segments.
    pub segments: u64,
}

impl Audit {
    /// Moves the records from before `before` to the archive, up to the first that is later. The first run
    /// needs `to`, which is a folder or `s3://BUCKET/PREFIX`. Another place is taken only if it has every
    /// segment, as after a move.
    pub fn archive(&self, before: Time, to: Option<&str>) -> Result<Archived> {
        let place = self.choose_place(to)?;
        self.tidy_archive()?;
        // Only a checkpoint vouches for a record that has no stored hash.
        let signed = self.checkpoint()?.size;
        while self.index_audit()? {}
        let mut archived = Archived { place: place.to_text(), ..Archived::default() };
        while let Some(segment) = until_undisturbed(|| self.archive_next(&place, before, signed))? {
            archived.records += segment.last + 1 - segment.first;
            archived.segments += 1;
            self.trim()?;
        }
        Ok(archived)
    }

    /// Where the archive is and how many records it holds, once there is one.
    #[doc(hidden)]
    pub fn archive_extent(&self) -> Result<Option<(String, u64)>> {
        Ok(self
            .shared
            .ledger
            .read(|txn| txn.archive())?
            .map(|archive| (archive.place, archive.length)))
    }

    /// The place that the ledger or the settings name as `text`.
    pub(super) fn place(&self, text: &str) -> Result<Place> {
        Place::parse(text, &self.shared.dir)
    }

    /// Has an archive inside the gate's directory move with it, where an earlier release made it.
    pub(crate) fn tie_archive_to_directory(&self) -> Result<()> {
        let Some((stored, _)) = self.archive_extent()? else { return Ok(()) };
        let Some(inside) = self.inside_directory(&stored) else { return Ok(()) };
        Ok(self.ledger().commit(move |txn| txn.set_archive_place(&inside))?)
    }

    /// An absolute path as seen from the gate's directory, if it and the ledger are both in there.
    fn inside_directory(&self, place: &str) -> Option<String> {
        let dir = &self.shared.dir;
        sqlite_path(dir, self.settings()).filter(|ledger| ledger.starts_with(dir))?;
        let rest = Path::new(place).strip_prefix(dir).ok()?;
        let goes_down = rest.components().all(|part| part != Component::ParentDir);
        goes_down.then(|| Path::new(".").join(rest).display().to_string())
    }

    /// Removes what runs that broke off have left, in the ledger and in the archive. Returns why a file
    /// stays, for each that the storage keeps under a lock. Those are tried again next time.
    pub(super) fn tidy_archive(&self) -> Result<Vec<String>> {
        let Some((place, _)) = self.archive_extent()? else { return Ok(Vec::new()) };
        self.trim()?;
        let mut removed = Vec::new();
        let mut locked = Vec::new();
        for name in self.ledger().commit(|txn| txn.give_up_reserved_segments())? {
            match self.place(&place)?.remove(&name) {
                Err(Error::Conflict(cause)) => locked.push(cause),
                done => removed.push(done.map(|()| name)?),
            }
        }
        self.ledger().commit(move |txn| txn.forget_files(&removed))?;
        Ok(locked)
    }

    /// Puts `entries` in place of the segment `old`, whose file [`Audit::tidy_archive`](crate::Audit::tidy_archive) then removes.
    pub(super) fn replace_segment(
        &self,
        old: &Segment,
        entries: &[Entry],
        record: Record,
    ) -> Result<Option<Segment>> {
        let place = self.place(&self.archive_extent()?.unwrap_or_default().0)?;
        let name = self.reserve_name(old.first)?;
        self.seal(&place, &name, entries, Some(old.clone()), record)
    }

    fn choose_place(&self, to: Option<&str>) -> Result<Place> {
        let known = self.archive_extent()?.map(|(place, _)| place);
        let place = match (to, &known) {
            (Some(to), _) => Place::parse(to, Path::new(""))?,
            (None, Some(known)) => return self.place(known),
            (None, None) => {
                let message = "this gate has no archive yet; say where it goes, with --to or `audit.archive_to`";
                return Err(Error::Invalid(message.into()));
            }
        };
        let text = self.inside_directory(&place.to_text()).unwrap_or(place.to_text());
        if known.as_ref() != Some(&text) {
            let mut reached = 0;
            while let Some((old, found)) =
                self.shared.ledger.read(|txn| txn.segment_after(reached))?
            {
                segment::read(&place, &found).map_err(|cause| {
                    Error::Conflict(format!(
                        "the archive is in {old}; to move it, copy its files first: {cause}"
                    ))
                })?;
                reached = found.last;
            }
            // What an earlier run has left is where that run was.
            _ = self.tidy_archive();
            self.ledger().commit(move |txn| txn.set_archive_place(&text))?;
        }
        Ok(place)
    }

    /// `None` if another process came in between, and otherwise the new segment, if there is one.
    fn archive_next(
        &self,
        place: &Place,
        before: Time,
        signed: u64,
    ) -> Result<Option<Option<Segment>>> {
        let length = self.archive_extent()?.unwrap_or_default().1;
        if self.old_entries(length, before, signed, 1)?.is_empty() {
            return Ok(Some(None));
        }
        let name = self.reserve_name(length + 1)?;
        let entries = self.old_entries(length, before, signed, SEGMENT_RECORDS)?;

        let mut record = self.own_record(Event::Archive);
        record.personal.note =
            Some(format!("records {} to {}", length + 1, length + entries.len() as u64));
        Ok(self.seal(place, &name, &entries, None, record)?.map(Some))
    }

    fn old_entries(
        &self,
        mut reached: u64,
        before: Time,
        signed: u64,
        most: usize,
    ) -> Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while reached < signed {
            let page = self.log_entries(reached, PAGE.min(most))?;
            page.first().ok_or_else(|| {
                Error::Conflict("the log's end is gone; run `oncegate audit verify`".into())
            })?;
            for entry in page {
                proofs::check_entry(&entry, reached + 1).map_err(|fault| {
                    Error::Conflict(format!("the log is not archived, because {}", fault.message))
                })?;
                if entry.seq > signed || parse(&entry)?.ts >= before {
                    return Ok(entries);
                }
                (reached, bytes) = (entry.seq, bytes + entry.record.len() + entry.personal.len());
                entries.push(entry);
                if entries.len() == most || bytes >= SEGMENT_BYTES {
                    return Ok(entries);
                }
            }
        }
        Ok(entries)
    }

    fn reserve_name(&self, first: u64) -> Result<String> {
        let name = segment::new_name(first);
        Ok(self.ledger().commit(move |txn| txn.reserve_segment(&name).map(|()| name.clone()))?)
    }

    /// `None` if another process came in between.
    fn seal(
        &self,
        place: &Place,
        name: &str,
        entries: &[Entry],
        replaces: Option<Segment>,
        record: Record,
    ) -> Result<Option<Segment>> {
        let segment = match segment::write(place, name, entries) {
            // The other may have removed the file already.
            Err(_) if !self.shared.ledger.read(|txn| txn.is_reserved(name))? => {
                return place.remove(name).map(|()| None);
            }
            written => written?,
        };
        let own = segment.clone();
        match self
            .ledger()
            .commit(move |txn| txn.add_segment(&own, replaces.as_ref(), record.clone()))
        {
            Err(ledger::Error::Overtaken) => place.remove(name).map(|()| None),
            // After any other error the commit may have been made, so the file stays.
            added => Ok(added.map(|()| Some(segment))?),
        }
    }

    fn trim(&self) -> Result<()> {
        while self.step(|txn: &mut Txn<'_>| txn.trim())? {}
        Ok(())
    }
}

/// Tries again while `attempt` says, by `None`, that another process came in between.
pub(super) fn until_undisturbed<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    for tries in 1..=TRIES_MAX {
        if let Some(done) = attempt()? {
            return Ok(done);
        }
        std::thread::sleep(std::time::Duration::from_millis(rand::random_range(
            0..50 * tries as u64,
        )));
    }
    Err(ledger::Error::Overtaken.into())
}
