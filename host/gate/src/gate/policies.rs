//! Finding and loading the policies that the ledger holds.

use std::sync::Arc;

use oncegate_core::{Digest, Stack, policy_version};
use oncegate_ledger::StoredPolicy;

use super::Gate;
use crate::base::{Error, Result};
use crate::policy::pack::{claimed_version, require_trusted};
use crate::policy::{ModuleKind, Policy, PolicySource, built_in, layers_in};

impl Gate {
    /// A policy that is or was active, loaded.
    pub fn policy(&self, version: Digest) -> Result<Arc<Policy>> {
        self.shared.checker.find_or_load(version, || {
            let layers =
                layers_in(version, |version| self.stored_source(&self.stored_policy(version)?))?;
            layers.iter().try_for_each(|layer| self.require_runnable(layer)).map(|()| layers)
        })
    }

    /// The active policy, loaded.
    pub fn active_policy(&self) -> Result<Arc<Policy>> {
        self.policy(self.active_version()?)
    }

    pub(crate) fn active_version(&self) -> Result<Digest> {
        let active = self.shared.ledger.read(|txn| Ok(txn.head().active))?;
        active.ok_or_else(|| Error::Unavailable("no policy is active".into()))
    }

    /// The active layers.
    pub(crate) fn active_stack(&self) -> Result<Stack> {
        Ok(self.shared.ledger.read(|txn| txn.stack())?)
    }

    /// Fails unless this gate trusts a stored layer, and this binary can run it.
    pub(crate) fn require_runnable(&self, source: &PolicySource) -> Result<()> {
        self.require_signed(&self.stored_policy(source.version())?, &source.layer)?;
        require_not_later(source.module_kind())
    }

    /// Where the settings list publishers, one must have signed this policy, or else its
    /// configuration on the built-in module of an earlier release.
    fn require_signed(&self, stored: &StoredPolicy, layer: &str) -> Result<()> {
        let trust = |version| require_trusted(self.settings(), layer, version, &stored.signatures);
        let own = trust(stored.version);
        if own.is_ok() || stored.module != built_in::DIGEST {
            return own;
        }
        for version in stored.signatures.iter().filter_map(|note| claimed_version(note)) {
            if trust(version).is_ok()
                && let signed = self.stored_policy(version)?
                && signed.config == stored.config
                && self.module_kind(&signed)? == ModuleKind::Superseded
            {
                return Ok(());
            }
        }
        own
    }

    pub(crate) fn module_kind(&self, stored: &StoredPolicy) -> Result<ModuleKind> {
        if stored.module == built_in::DIGEST {
            return Ok(ModuleKind::Current);
        }
        let module = self.shared.ledger.read(|txn| txn.content(stored.module))?;
        Ok(ModuleKind::of(&module, stored.module))
    }

    pub(crate) fn stored_policy(&self, version: Digest) -> Result<StoredPolicy> {
        let stored = self.shared.ledger.read(|txn| txn.policy(version))?;
        let stored =
            stored.filter(|stored| policy_version(stored.module, stored.config) == version);
        stored.ok_or_else(|| Error::NotFound(format!("no policy has the version {version}")))
    }

    pub(crate) fn stored_source(&self, stored: &StoredPolicy) -> Result<PolicySource> {
        let content = |digest| self.shared.ledger.read(|txn| txn.content(digest));
        let config = String::from_utf8_lossy(&content(stored.config)?).into();
        let mut source = PolicySource::new("").named(&stored.name);
        // A hook would spend a third of its time on reading and hashing what the binary has.
        if stored.module != built_in::DIGEST {
            source = source.module(content(stored.module)?);
        }
        Ok(PolicySource {
            config,
            is_stored: true,
            inherited_rules: stored.inherited_rules.clone(),
            ..source
        })
    }
}

/// A policy moves only forwards, so this binary can neither run nor replace a later one's module.
pub(crate) fn require_not_later(kind: ModuleKind) -> Result<()> {
    if kind == ModuleKind::Later {
        let message = "the policy runs the built-in module of a newer Oncegate; upgrade this one";
        return Err(Error::Conflict(message.into()));
    }
    Ok(())
}
