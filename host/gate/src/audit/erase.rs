//! Erasing personal data, which leaves the proof and the budgets as they are.

use oncegate_core::{Event, Record, Time};

use super::{Entry, each_page};
use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::checks::check_name;

/// Whose data to erase.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Erasure {
    /// Each record that names this person as user, approver or operator. Their keys and passkeys go
    /// too, since those hold the name.
    User(String),
    /// Each record from before this time.
    Before(Time),
}

impl Gate {
    /// Erases the personal parts of records, and what their intents and budgets say of anyone. An
    /// intent that was still open is voided. Returns the number of records.
    pub fn erase(&self, erasure: &Erasure) -> Result<u64> {
        let ledger = &self.shared.ledger;
        if let Erasure::User(name) = erasure {
            check_name("user", name).map_err(Error::Invalid)?;
            for key in self.keys()?.iter().filter(|key| key.identity.person() == name) {
                self.revoke_keys(&key.id)?;
            }
            match self.remove_person(name) {
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut count = 0;
        each_page(self, self.status()?.audit_records, |mut page| {
            page.retain(|entry: &Entry| {
                !entry.is_erased() && entry.parse().is_ok_and(|record| erasure.covers(&record))
            });
            count += page.len() as u64;
            // Each batch holds up the decisions behind it.
            for batch in page.chunks(250) {
                let (batch, record) = (batch.to_vec(), self.own_record(Event::Erase));
                ledger.commit(move |txn| txn.erase(&batch, record.clone()))?;
            }
            Ok(())
        })?;
        ledger.scrub()?;
        Ok(count)
    }
}

impl Erasure {
    fn covers(&self, record: &Record) -> bool {
        let name = match self {
            Self::Before(time) => return record.ts < *time,
            Self::User(name) => name,
        };
        let personal = &record.personal;
        let names = [&personal.actor, &personal.acting_on_behalf_of, &personal.via];
        names
            .into_iter()
            .flatten()
            .any(|named| named.strip_prefix("jwt:").unwrap_or(named) == name || named == name)
            || personal.approvers.iter().any(|approval| approval.is_by(name))
    }
}
