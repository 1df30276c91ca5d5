//! What a way in looks up for each call, without leaving a thread that serves many callers.

use std::sync::Arc;

use oncegate_core::Digest;
use oncegate_ledger::Wait;

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::policy::Policy;

impl Gate {
    /// The version of the active policy.
    #[doc(hidden)]
    pub async fn active_version_async(&self) -> Result<Digest> {
        let active = self.shared.ledger.read_async(Wait::Elsewhere, |txn| Ok(txn.head().active));
        active.await?.ok_or_else(|| Error::Unavailable("no policy is active".into()))
    }

    /// [`Gate::policy`], which takes another thread only to load it.
    #[doc(hidden)]
    pub async fn policy_async(&self, version: Digest) -> Result<Arc<Policy>> {
        if let Ok(loaded) = self.policy_for(Wait::Elsewhere, version) {
            return Ok(loaded);
        }
        let gate = self.clone();
        blocking::unblock(move || gate.policy(version)).await
    }

    /// Whether a decision that is `UNAVAILABLE` may have been committed all the same, as when a
    /// database server's answer is lost.
    #[doc(hidden)]
    pub fn may_lose_answers(&self) -> bool {
        self.shared.ledger.is_remote()
    }
}
