//! Listing grants, and taking them back.

use oncegate_core::{Event, IntentId};

use crate::base::Result;
use crate::gate::Admin;
use crate::model::Approver;
use crate::model::view::Grant;

const PAGE_MAX: usize = 100;

impl Admin {
    /// The live grants among the next few past `after`, oldest first, and where to go on unless that
    /// is the end.
    pub fn grants(&self, after: Option<IntentId>) -> Result<(Vec<Grant>, Option<IntentId>)> {
        let (grants, next) = self.shared.ledger.read(|txn| txn.grants(after, PAGE_MAX))?;
        Ok((grants.into_iter().map(Into::into).collect(), next))
    }

    /// The first live grants that `wanted` accepts, up to `most`.
    pub(super) fn find_grants(
        &self,
        wanted: impl Fn(&Grant) -> bool,
        most: usize,
    ) -> Result<Vec<Grant>> {
        let mut found = Vec::new();
        let mut after = None;
        while found.len() < most {
            let (grants, next) = self.grants(after)?;
            found.extend(grants.into_iter().filter(&wanted));
            let Some(next) = next else { break };
            after = Some(next);
        }
        found.truncate(most);
        Ok(found)
    }

    /// The live grant with this id.
    pub fn grant(&self, id: IntentId) -> Result<Option<Grant>> {
        Ok(self.shared.ledger.read(|txn| txn.grant(id))?.map(Into::into))
    }

    /// Ends a grant, also for tokens that were issued under it. With `giver`, only one that they gave.
    pub fn revoke_grant(&self, id: IntentId, giver: Option<&Approver>) -> Result<Grant> {
        let (record, giver) =
            (self.own_record(Event::GrantRevoke), giver.map(|giver| giver.name.clone()));
        let revoked = self
            .ledger()
            .commit(move |txn| txn.revoke_grant(id, giver.as_deref(), record.clone()))?;
        Ok(revoked.into())
    }
}
