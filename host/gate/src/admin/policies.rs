//! Storing policies, and finding stored ones.

use std::collections::BTreeMap;

use oncegate_core::{Digest, MAIN_LAYER};
use oncegate_ledger::StoredPolicy;

use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::model::view::{PolicyDetails, PolicyEntry, Pushed};
use crate::policy::PolicySource;

const LISTED_GRANTS_MAX: usize = 1000;

impl Admin {
    /// Holds a policy that has been admitted against the other active layers, and stores it.
    pub(crate) fn store_policy(&self, source: &PolicySource) -> Result<Pushed> {
        // Every process must know one version's rules by the same digests.
        let earlier = self.shared.ledger.read(|txn| txn.policy(source.version()))?;
        let source = &PolicySource {
            inherited_rules: earlier.map(|stored| stored.inherited_rules).unwrap_or_default(),
            targets: self.actor.layer_key.as_ref().map(|key| key.targets.clone()),
            ..source.clone()
        };
        let plan = self.plan(self.active_stack()?, &source.layer, Some(source))?;
        self.store(&source.to_stored(self.now()), source)?;
        let is_shown = self.actor.layer_key.is_none();
        let changed =
            plan.continuity(&source.layer).changed_tools.filter(|_| is_shown).unwrap_or_default();
        let most = if changed.is_empty() { 0 } else { LISTED_GRANTS_MAX };
        Ok(Pushed {
            version: self.successor_of(source.version())?,
            warnings: plan.new.warnings_of(&source.layer),
            ends_grants: self.find_grants(|grant| changed.contains(&grant.tool), most)?,
        })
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

    /// The version of each active layer.
    pub fn layers(&self) -> Result<BTreeMap<String, Digest>> {
        Ok(self.active_stack()?.0.into_iter().map(|(name, entry)| (name, entry.version)).collect())
    }

    /// The module that `layer` runs, if that is one of the user's own.
    #[doc(hidden)]
    pub fn active_custom_module(&self, layer: &str) -> Result<Option<Vec<u8>>> {
        let Some(version) = self.active_stack()?.version_of(layer) else { return Ok(None) };
        let stored = self.stored_policy(version)?;
        if self.module_kind(&stored)?.is_built_in() {
            return Ok(None);
        }
        Ok(Some(self.stored_source(&stored)?.module.to_vec()))
    }

    /// Every stored policy, oldest first, once for each layer that it was pushed for.
    pub fn policies(&self) -> Result<Vec<PolicyEntry>> {
        let (active, stored) =
            self.shared.ledger.read(|txn| Ok((txn.stack()?, txn.policies()?)))?;
        let entries = stored.iter().flat_map(|policy| {
            policy.layers.keys().map(|layer| PolicyEntry {
                policy_version: policy.version,
                layer: layer.clone(),
                active: active.version_of(layer) == Some(policy.version),
                name: policy.name.clone(),
                signed: !policy.signatures.is_empty(),
                signer: policy.signer(),
                pushed_at: policy.pushed_at,
            })
        });
        Ok(entries.collect())
    }

    /// What a stored version declares, be it of one layer or of all.
    pub fn policy_details(&self, version: Digest) -> Result<PolicyDetails> {
        let stored = self.stored_policy(version)?;
        match stored.layers.is_empty() || version == self.active_version()? {
            true => Ok(self.policy(version)?.details()),
            false => self.shared.checker.inspect(&self.stored_source(&stored)?),
        }
    }

    /// The one stored version that starts with `prefix`.
    pub fn find_policy(&self, prefix: &str) -> Result<Digest> {
        let stored = self.shared.ledger.read(|txn| txn.policies())?;
        let prefix = prefix.trim().to_ascii_lowercase();
        let versions = stored.into_iter().map(|policy| policy.version);
        let found: Vec<_> =
            versions.filter(|version| version.to_string().starts_with(&prefix)).collect();
        match found[..] {
            [version] if !prefix.is_empty() => Ok(version),
            [] => Err(Error::NotFound(format!("no policy has the version {prefix:.64}"))),
            _ => Err(Error::Invalid(format!("`{prefix}` is too short to name one version"))),
        }
    }

    /// The layer that `version` was pushed for.
    pub fn layer_for(&self, version: Digest) -> Result<String> {
        let layers = Vec::from_iter(self.stored_policy(version)?.layers.into_keys());
        match &layers[..] {
            [only] => Ok(only.clone()),
            _ if layers.iter().any(|layer| layer == MAIN_LAYER) => Ok(MAIN_LAYER.into()),
            [] => Err(Error::Invalid(format!(
                "{version:.12} is the version of several layers together; name one from `oncegate policy list`"
            ))),
            _ => Err(Error::Invalid(format!(
                "{version:.12} was pushed for the layers {}; name one with --layer",
                layers.join(" and ")
            ))),
        }
    }
}
