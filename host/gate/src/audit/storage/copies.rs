//! A backup's copy of the archive, and the files that a restored gate's ledger does not list.

use std::collections::BTreeSet;
use std::path::Path;

use oncegate_core::Entry;
use oncegate_ledger::Ledger;

use super::place::Place;
use super::segment;
use crate::base::{Error, Result};
use crate::gate::Audit;

/// In a backup's folder.
const FOLDER: &str = "archive";

/// Files that are not this gate's to delete.
#[derive(Default)]
pub(super) struct Unlisted {
    /// Those of the gate that this one is a backup of, with records that both have.
    pub(super) originals: Vec<String>,
    /// Those that no ledger may know of any more, as after a restore.
    pub(super) strays: Vec<String>,
}

impl Audit {
    /// Gives the ledger `copy`, in `folder`, segments of its own. Returns why one is lacking, if any is.
    pub(crate) fn copy_archive(&self, copy: &Ledger, folder: &Path) -> Result<Option<Error>> {
        let Some(archive) = copy.read(|txn| txn.archive())? else { return Ok(None) };
        let to = Place::parse(FOLDER, folder)?;
        let from = match self.place(&archive.place) {
            Ok(from) => from,
            Err(cause) => {
                copy.commit(move |txn| txn.detach_archive(FOLDER, &archive.place))?;
                return Ok(Some(cause));
            }
        };
        let origin = from.to_text();
        copy.commit(move |txn| txn.detach_archive(FOLDER, &origin))?;
        let mut lost = None;
        let mut reached = 0;
        while let Some((_, segment)) = copy.read(|txn| txn.segment_after(reached))? {
            match segment::read_file(&from, &segment) {
                Ok(bytes) => to.write(&segment.name, &bytes)?,
                Err(_) if !self.listed_files()?.contains(&segment.name) => {
                    let message = "an erasure came in between; back up again, to a new folder";
                    return Err(Error::Conflict(message.into()));
                }
                Err(cause @ Error::Unavailable(_)) => return Ok(Some(cause)),
                Err(cause) => lost = Some(cause),
            }
            reached = segment.last;
        }
        Ok(lost)
    }

    /// The segments that the ledger does not list and that have an entry which `holds` accepts, in each
    /// place where this gate's records are known to have gone.
    pub(super) fn unlisted_files(&self, holds: impl Fn(&[Entry]) -> bool) -> Result<Unlisted> {
        let archive = self.shared.ledger.read(|txn| txn.archive())?.unwrap_or_default();
        let mut found = Unlisted::default();
        let mut seen = BTreeSet::new();
        let own = Some((archive.place, 0)).filter(|(place, _)| !place.is_empty());
        let planned = self.settings().audit.archive_to.clone().map(|place| (place, 0));
        let own_count = own.iter().len();
        let places = own.into_iter().chain(archive.copied_from).chain(planned);
        for (index, (text, copied_length)) in places.enumerate() {
            let is_own = index < own_count;
            let listing = self.place(&text).and_then(|place| Ok((place.list()?, place)));
            let (names, place) = match listing {
                Err(cause) if !is_own => {
                    found.originals.push(format!("{text}, which cannot be read ({cause})"));
                    continue;
                }
                listing => listing?,
            };
            if !seen.insert(place.to_text()) {
                continue;
            }
            let listed = if is_own { self.listed_files()? } else { BTreeSet::new() };
            for name in names.iter().filter(|name| !listed.contains(*name)) {
                let Some(first) = segment::first_in_name(name) else { continue };
                let entries = place.read(name)?.and_then(|bytes| segment::decode(&bytes));
                if entries.is_some_and(|entries| holds(&entries)) {
                    let is_original = first <= copied_length;
                    let files = if is_original { &mut found.originals } else { &mut found.strays };
                    files.push(place.address_of(name));
                }
            }
        }
        Ok(found)
    }

    fn listed_files(&self) -> Result<BTreeSet<String>> {
        Ok(self.shared.ledger.read(|txn| txn.archive_files())?)
    }
}
