//! What all of a gate's processes share besides intents: its identity, policies and public keys.

use oncegate_core::{Digest, Event, Record, Time};

use crate::format::Space;
use crate::rules::Whose;
use crate::values::Watched;
use crate::{Error, Result, StoredPolicy, Txn, Upcoming, damaged};

const ROLLBACKS_MAX: usize = 32;

/// A change of the active policy.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    /// To this version.
    To {
        /// The new one.
        version: Digest,
        /// Only if this is the active one.
        replaces: Option<Digest>,
    },
    /// To the same configuration on a newer module. A rollback goes past it.
    InPlace(Digest),
    /// Back to an earlier configuration.
    Back {
        /// What the caller has read from [`Txn::rollback_target`].
        earlier: Digest,
        /// That version, or its configuration on a newer module.
        version: Digest,
    },
}

/// What holds on across a change of the active policy.
#[derive(Clone, Debug, Default)]
pub struct Continuity {
    /// The policy that the new one was compared with. After any other, nothing holds on.
    pub from: Option<Digest>,
    /// Whether live tasks keep their standing.
    pub has_same_task_rules: bool,
    /// The tools that offered a grant, and whose rules change.
    pub changed_tools: Vec<String>,
}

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
        if let Some(mut stored) = self.policy(policy.version)? {
            stored.signatures.retain(|earlier| !policy.signatures.contains(earlier));
            stored.signatures.extend(policy.signatures.iter().cloned());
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

    /// Changes the active policy, and returns the one that it replaces.
    pub fn activate(
        &mut self,
        change: Activation,
        continuity: &Continuity,
        operator: &str,
        now: Time,
    ) -> Result<Option<Digest>> {
        let replaced = self.head.active;
        let (event, version) = match change {
            Activation::To { version, .. } | Activation::InPlace(version) => {
                (Event::PolicyActivate, version)
            }
            Activation::Back { version, .. } => (Event::PolicyRollback, version),
        };
        let mut record = Record::new(event, now).by(operator);
        (record.policy_version, record.previous_version) = (Some(version), replaced);

        let previous = &mut self.head.previous;
        match change {
            Activation::To { replaces: Some(expected), .. } if Some(expected) != replaced => {
                let message =
                    format!("the active policy is not {expected:.12}, so nothing was activated");
                return self.decline(record, Error::Conflict(message));
            }
            Activation::To { .. } => {
                previous.extend(replaced.filter(|replaced| *replaced != version))
            }
            Activation::InPlace(_) => {}
            Activation::Back { earlier, .. }
                if previous.pop_if(|last| *last == earlier).is_some() => {}
            Activation::Back { .. } => {
                let message = "the active policy changed during the rollback; look and try again";
                return self.decline(record, Error::Conflict(message.into()));
            }
        }
        previous.drain(..previous.len().saturating_sub(ROLLBACKS_MAX));
        self.head.active = Some(version);
        let is_compared = replaced == continuity.from;
        let ended = match is_compared {
            true => continuity.changed_tools.iter().map(|tool| Whose::Tool(tool).key()).collect(),
            false => vec![Whose::All.key()],
        };
        self.end_grants(&ended, &mut record)?;
        record.changes_task_rules =
            replaced.is_some() && !(is_compared && continuity.has_same_task_rules);
        if record.changes_task_rules {
            self.head.task_rules_seq = self.next_seq()?;
        }
        self.append(record)?;
        Ok(replaced)
    }

    /// The policy that waits to become active.
    pub fn upcoming(&self) -> Result<Upcoming> {
        Ok(self.get(Space::Upcoming, &[])?.unwrap_or_default())
    }

    /// Says which policy waits to become active, and who is compiling it.
    pub fn set_upcoming(&mut self, upcoming: &Upcoming) -> Result<()> {
        self.put(Space::Upcoming, &[], upcoming)
    }

    /// The version of the watched policy that was last acted on.
    pub fn watched(&self) -> Result<Option<Digest>> {
        Ok(self.get(Space::Watched, &[])?.and_then(|Watched(version)| version))
    }

    /// Notes that the watched policy has been acted on in this version.
    pub fn set_watched(&mut self, version: Digest) -> Result<()> {
        self.put(Space::Watched, &[], &Watched(Some(version)))
    }

    /// The policy that was active before this one.
    pub fn rollback_target(&self) -> Option<Digest> {
        self.head.previous.last().copied()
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
