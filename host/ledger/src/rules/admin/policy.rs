//! What all of a gate's processes share besides intents: its identity, policies and public keys.

use oncegate_core::{Digest, Event, Record, Time};

use crate::format::Space;
use crate::{Error, Result, StoredPolicy, Txn, damaged};

impl Txn<'_> {
    /// Binds a new ledger to the gate's secret, or checks that it is the same one. With another,
    /// every owner would get a fresh budget.
    pub fn claim(&mut self, secret_check: Digest) -> Result<()> {
        if *self.head.secret_check.get_or_insert(secret_check) != secret_check {
            let message = "the gate's `secret.key` is not the one that this ledger was made with";
            return Err(Error::Incompatible(message.into()));
        }
        if self.head.deployment.is_empty() {
            self.head.deployment = format!("{:016x}", rand::random::<u64>());
            self.trust_hours_after(Time::default());
        }
        Ok(())
    }

    /// Stores a policy, unless it is already there. `module` is left out if another policy has it.
    pub fn push(
        &mut self,
        policy: &StoredPolicy,
        module: Option<&[u8]>,
        config: &str,
        operator: &str,
    ) -> Result<()> {
        let mut record = Record::new(Event::PolicyPush, policy.pushed_at).by(operator);
        record.policy_version = Some(policy.version);
        record.layer = policy.layers.keys().next().cloned();
        record.signer = policy.signer();
        if let Some(mut stored) = self.policy(policy.version)? {
            stored.signatures.retain(|earlier| !policy.signatures.contains(earlier));
            stored.signatures.extend(policy.signatures.iter().cloned());
            stored.layers.extend(policy.layers.clone());
            self.put(Space::Policy, &policy.version.0, &stored)?;
        } else {
            record.inherited_rules.clone_from(&policy.inherited_rules);
            self.put(Space::Policy, &policy.version.0, policy)?;
            self.put_bytes(Space::Content, &policy.config.0, config.into());
            if let Some(module) = module {
                self.put_bytes(Space::Content, &policy.module.0, module.into());
            }
        }
        self.append(record)
    }

    /// The policy with this version.
    pub fn policy(&self, version: Digest) -> Result<Option<StoredPolicy>> {
        self.get(Space::Policy, &version.0)
    }

    /// Every policy, oldest first.
    pub fn policies(&mut self) -> Result<Vec<StoredPolicy>> {
        let mut policies: Vec<StoredPolicy> = self.all(Space::Policy)?;
        policies.sort_by_key(|policy| policy.pushed_at);
        Ok(policies)
    }

    /// The module or configuration with this digest, checked against it.
    pub fn content(&self, digest: Digest) -> Result<Vec<u8>> {
        let bytes = self.get_bytes(Space::Content, &digest.0)?;
        bytes
            .filter(|bytes| Digest::of(bytes) == digest)
            .ok_or_else(|| damaged("a policy does not match its digest"))
    }

    /// Publishes a public key, as a JWK, unless it is already there.
    pub fn add_signing_key(&mut self, key_id: &str, jwk: &str, mut record: Record) -> Result<()> {
        if self.signing_key(key_id)?.is_some() {
            return Ok(());
        }
        self.put(Space::SigningKey, key_id.as_bytes(), &jwk.to_owned())?;
        record.personal.note = Some(format!("key id {key_id}"));
        self.append(record)
    }

    /// Withdraws a public key for good.
    pub fn retire_signing_key(&mut self, key_id: &str, mut record: Record) -> Result<()> {
        self.delete(Space::SigningKey, key_id.as_bytes());
        self.head.retired_keys.push(key_id.into());
        record.personal.note = Some(format!("key id {key_id}"));
        self.append(record)
    }

    /// The public key with this id, as a JWK.
    pub fn signing_key(&self, key_id: &str) -> Result<Option<String>> {
        self.get(Space::SigningKey, key_id.as_bytes())
    }

    /// Every public key, as a JWK.
    pub fn signing_keys(&mut self) -> Result<Vec<String>> {
        self.all(Space::SigningKey)
    }
}
