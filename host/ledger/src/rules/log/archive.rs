//! Which records are in which file of the archive.
//!
//! A file's name is reserved before its records are read, and only a name that is still reserved can
//! become a segment. So an erasure can take back a file that is being written, and a kill at any point
//! leaves only files that are listed here.

use std::collections::BTreeSet;

use oncegate_core::Record;

use crate::format::Space;
use crate::{Archive, Error, Result, Segment, Txn};

const TRIMMED_EACH_TIME: u64 = 256;

impl Txn<'_> {
    /// The archive, once there is one.
    pub fn archive(&self) -> Result<Option<Archive>> {
        self.get(Space::Archive, &[])
    }

    /// The segment that holds the record after `seq`, with its place, if that record is archived.
    pub fn segment_after(&mut self, seq: u64) -> Result<Option<(String, Segment)>> {
        let Some(archive) = self.archive()?.filter(|archive| seq < archive.length) else {
            return Ok(None);
        };
        let found = self.page::<Segment>(Space::Segment, &seq.to_be_bytes(), 1)?.pop();
        Ok(found.map(|segment| (archive.place, segment)))
    }

    /// Says where the archive is.
    pub fn set_archive_place(&mut self, place: &str) -> Result<()> {
        self.change_archive(|archive| archive.place = place.into())
    }

    /// For a backup, whose segments are copied from `origin` to a `place` of its own.
    pub fn detach_archive(&mut self, place: &str, origin: &str) -> Result<()> {
        self.change_archive(|archive| {
            archive.place = place.into();
            archive.copied_from.push((origin.into(), archive.length));
            archive.reserved.clear();
            archive.garbage.clear();
        })
    }

    /// The names of all files that it knows, whether or not they are segments.
    pub fn archive_files(&mut self) -> Result<BTreeSet<String>> {
        let archive = self.archive()?.unwrap_or_default();
        let segments = self.all::<Segment>(Space::Segment)?.into_iter().map(|segment| segment.name);
        Ok(segments.chain(archive.reserved).chain(archive.garbage).collect())
    }

    /// For a file that is about to be written.
    pub fn reserve_segment(&mut self, name: &str) -> Result<()> {
        self.change_archive(|archive| archive.reserved.push(name.into()))
    }

    /// Whether that file may still become a segment.
    pub fn is_reserved(&self, name: &str) -> Result<bool> {
        Ok(self.archive()?.is_some_and(|archive| archive.reserved.iter().any(|own| own == name)))
    }

    /// Makes a reserved file the next segment, or else the one in place of `replaces`.
    pub fn add_segment(
        &mut self,
        segment: &Segment,
        replaces: Option<&Segment>,
        record: Record,
    ) -> Result<()> {
        let (mut archive, key) = (self.archive()?.unwrap_or_default(), segment.last.to_be_bytes());
        let fits = match replaces {
            Some(_) => self.get::<Segment>(Space::Segment, &key)?.as_ref() == replaces,
            None => segment.first == archive.length + 1,
        };
        if !fits || !archive.reserved.contains(&segment.name) {
            return Err(Error::Overtaken);
        }
        archive.reserved.retain(|name| *name != segment.name);
        archive.garbage.extend(replaces.map(|old| old.name.clone()));
        archive.length = archive.length.max(segment.last);
        self.put(Space::Archive, &[], &archive)?;
        self.put(Space::Segment, &key, segment)?;
        self.append(record)
    }

    /// Gives up every reserved name, and returns those of all the files that should not exist.
    pub fn give_up_reserved_segments(&mut self) -> Result<Vec<String>> {
        self.change_archive(|archive| {
            archive.garbage.append(&mut archive.reserved);
            archive.garbage.clone()
        })
    }

    /// Once these files have been removed.
    pub fn forget_files(&mut self, names: &[String]) -> Result<()> {
        self.change_archive(|archive| archive.garbage.retain(|name| !names.contains(name)))
    }

    /// Takes a few archived records out of the ledger, with checkpoints that later ones cover, and says
    /// whether any were left to take.
    pub fn trim(&mut self) -> Result<bool> {
        let Some(mut archive) = self.archive()?.filter(|archive| archive.trimmed < archive.length)
        else {
            return Ok(false);
        };
        archive.trimmed = archive.length.min(archive.trimmed + TRIMMED_EACH_TIME);
        let end = archive.trimmed.to_be_bytes();
        self.scan(Space::Checkpoint, &[], |txn, size, _: String| {
            if size < &end[..] {
                txn.delete(Space::Checkpoint, size);
            }
            Ok(size < &end[..])
        })?;
        self.remove_entries_through(archive.trimmed);
        self.put(Space::Archive, &[], &archive).map(|()| true)
    }

    fn change_archive<T>(&mut self, change: impl FnOnce(&mut Archive) -> T) -> Result<T> {
        let mut archive = self.archive()?.unwrap_or_default();
        let result = change(&mut archive);
        self.put(Space::Archive, &[], &archive).map(|()| result)
    }
}
