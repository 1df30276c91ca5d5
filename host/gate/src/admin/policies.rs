//! Storing policies, and swapping the active one.

use std::sync::Arc;

use oncegate_core::Digest;
use oncegate_ledger::{Activation, Continuity, StoredPolicy};

use crate::base::{Error, Result};
use crate::gate::{Gate, require_not_later};
use crate::model::view::{Declared, Swap};
use crate::policy::{Policy, PolicySource};

impl Gate {
    /// Loads and stores a policy that has been admitted, and returns it as it would run.
    pub(crate) fn store_policy(&self, source: &PolicySource) -> Result<Arc<Policy>> {
        // Every process must know one version's rules by the same digests.
        let earlier = self.shared.ledger.read(|txn| txn.policy(source.version()))?;
        let inherited_rules = earlier.map(|stored| stored.inherited_rules).unwrap_or_default();
        let source = &PolicySource { inherited_rules, ..source.clone() };
        let policy = self.shared.checker.load(source)?;
        self.store(&policy.to_stored(source, self.now()), source)?;
        self.policy(self.successor_of(policy.version)?)
    }

    pub(super) fn store(&self, stored: &StoredPolicy, source: &PolicySource) -> Result<()> {
        // Many versions share one module, which may be large and is never removed.
        let others = self.shared.ledger.read(|txn| txn.policies())?;
        let has_module = others.iter().any(|other| other.module == stored.module);
        let (stored, source, actor) = (stored.clone(), source.clone(), self.actor.clone());
        Ok(self.ledger().commit(move |txn| {
            let module = (!has_module).then(|| &source.module[..]);
            txn.push(&stored, module, &source.config, actor.name())
        })?)
    }

    /// The module of the active policy, if that is one of the user's own.
    #[doc(hidden)]
    pub fn active_custom_module(&self) -> Result<Option<Vec<u8>>> {
        let stored = self.stored_policy(self.active_version()?)?;
        if self.module_kind(&stored)?.is_built_in() {
            return Ok(None);
        }
        Ok(Some(self.stored_source(&stored)?.module.to_vec()))
    }

    /// Makes a stored policy the active one, for every process that shares the ledger. No call is
    /// dropped, and no spending is forgotten.
    pub fn activate_policy(&self, version: Digest) -> Result<Swap> {
        let version = self.successor_of(version)?;
        self.swap(version, Activation::To { version, replaces: None })
    }

    /// [`Gate::activate_policy`], unless a policy other than `active` has become the active one.
    pub fn replace_policy(&self, active: Digest, version: Digest) -> Result<Swap> {
        let version = self.successor_of(version)?;
        self.swap(version, Activation::To { version, replaces: Some(active) })
    }

    /// Goes back to the policy that was active before this one. Repeating it goes further back.
    pub fn rollback_policy(&self) -> Result<Swap> {
        let target = self.shared.ledger.read(|txn| Ok(txn.rollback_target()))?;
        let earlier =
            target.ok_or_else(|| Error::Conflict("no policy was active before this one".into()))?;
        let version = self.successor_of(earlier)?;
        self.swap(version, Activation::Back { earlier, version })
    }

    /// The one stored version that starts with `prefix`.
    pub fn find_policy(&self, prefix: &str) -> Result<Digest> {
        let versions = self.policies()?.into_iter().map(|policy| policy.policy_version);
        let prefix = prefix.trim().to_ascii_lowercase();
        let found: Vec<_> =
            versions.filter(|version| version.to_string().starts_with(&prefix)).collect();
        match found[..] {
            [version] if !prefix.is_empty() => Ok(version),
            [] => Err(Error::NotFound(format!("no policy has the version {prefix:.64}"))),
            _ => Err(Error::Invalid(format!("`{prefix}` is too short to name one version"))),
        }
    }

    /// What holds on across a swap from the active policy to `new`.
    pub(crate) fn continuity_with(&self, new: &Policy) -> Continuity {
        self.active_policy().map(|active| active.continuity_with(new)).unwrap_or_default()
    }

    /// Fails if a newer Oncegate has moved the active policy to its own module.
    pub(crate) fn require_not_outdated(&self) -> Result<()> {
        // A damaged policy must not stop its own replacement.
        let kind =
            self.stored_policy(self.active_version()?).and_then(|own| self.module_kind(&own));
        kind.map_or(Ok(()), require_not_later)
    }

    fn swap(&self, version: Digest, change: Activation) -> Result<Swap> {
        // It must be stored, be trusted and load here before anyone depends on it.
        self.require_signed(&self.stored_policy(version)?)?;
        self.require_not_outdated()?;
        let new = self.policy(version)?;
        // A rollback is urgent, and servers have compiled its module before.
        if matches!(change, Activation::To { .. }) {
            self.let_servers_compile(&new)?;
        }
        let (actor, now, continuity) = (self.actor.clone(), self.now(), self.continuity_with(&new));
        let previous_version = self
            .ledger()
            .commit(move |txn| txn.activate(change, &continuity, actor.name(), now))?;
        *self.shared.likely_active.lock() = version;
        let old = previous_version.and_then(|version| self.policy(version).ok());
        Ok(Swap {
            policy_version: version,
            previous_version,
            declared: Declared::between(old.as_ref().map(|old| &old.manifest), &new.manifest),
        })
    }
}
