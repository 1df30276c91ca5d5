//! Finding and loading the policies that the ledger holds.

use std::sync::Arc;

use oncegate_core::Digest;
use oncegate_ledger::StoredPolicy;

use super::Gate;
use crate::base::{Error, Result};
use crate::policy::pack::require_trusted;
use crate::policy::{self, Policy, PolicySource};

impl Gate {
    /// A stored policy, loaded.
    pub fn policy(&self, version: Digest) -> Result<Arc<Policy>> {
        self.shared.checker.find_or_load(version, || {
            let stored = self.stored_policy(version)?;
            require_trusted(self.settings(), version, &stored.signatures)?;
            self.stored_source(&stored)
        })
    }

    /// The active policy, loaded.
    pub fn active_policy(&self) -> Result<Arc<Policy>> {
        let active = self.shared.ledger.read(|txn| Ok(txn.head().active))?;
        self.policy(active.ok_or_else(|| Error::Unavailable("no policy is active".into()))?)
    }

    pub(crate) fn stored_policy(&self, version: Digest) -> Result<StoredPolicy> {
        let stored = self.shared.ledger.read(|txn| txn.policy(version))?;
        let stored =
            stored.filter(|stored| policy::version(stored.module, stored.config) == version);
        stored.ok_or_else(|| Error::NotFound(format!("no policy has the version {version}")))
    }

    pub(crate) fn stored_source(&self, stored: &StoredPolicy) -> Result<PolicySource> {
        let (module, config) = self
            .shared
            .ledger
            .read(|txn| Ok((txn.content(stored.module)?, txn.content(stored.config)?)))?;
        let config = String::from_utf8_lossy(&config).into();
        Ok(PolicySource { config, ..PolicySource::new("").named(&stored.name).module(module) })
    }
}
