//! API keys. Each is shown once, and only its hash is stored.

use oncegate_core::{ApiKey, Digest, Event, Identity, Role, Task, Time};
use oncegate_ledger::Whose;

use crate::base::{Error, Result};
use crate::gate::{Admin, STEP};
use crate::keys::secret::{API_KEY_PREFIX, random_text, task_of_key};
use crate::model::checks::check_identity;
use crate::model::view::{NewKey, RevokedKeys};

impl Admin {
    /// Makes an API key for `identity`, which works for `ttl_seconds` or else until it is revoked.
    pub fn add_key(&self, identity: &Identity, ttl_seconds: Option<u32>) -> Result<NewKey> {
        let identity = &mut identity.clone();
        // A role of its own, so that nothing which asks for an operator lets it in.
        if identity.layer.is_some() && identity.roles.remove(&Role::Operator) {
            identity.roles.insert(Role::LayerOperator);
        }
        check_identity(identity)?;
        require_limits_to_hold(identity)?;
        let record = self.own_record(Event::KeyAdd);
        let (hash, new) = new_key(identity, record.ts, ttl_seconds.map(Into::into));
        let stored = new.entry.clone();
        self.ledger().commit(move |txn| txn.add_api_key(&hash, &stored, record.clone()))?;
        Ok(new)
    }

    /// Makes a successor of the key with this name or id, with its identity and its length of life. The old
    /// key works for at most `overlap_seconds` more, and what it has asked for stays open.
    pub fn rotate_key(&self, name_or_id: &str, overlap_seconds: u32) -> Result<NewKey> {
        let record = self.own_record(Event::KeyAdd);
        let is_chosen = |key: &ApiKey| {
            (key.id == name_or_id || key.identity.name == name_or_id)
                && key.expires_at.is_none_or(|end| record.ts < end)
        };
        let (hashes, first) = self.shared.ledger.read(|txn| {
            let hashes = txn.find_api_keys(is_chosen)?;
            let first = hashes.first().map(|hash| txn.api_key(hash)).transpose()?.flatten();
            Ok((hashes, first))
        })?;
        let (old_hash, old) = match (&hashes[..], first) {
            ([hash], Some(old)) => (*hash, old),
            ([_, _, ..], _) => {
                return Err(Error::Conflict(
                    "several keys have that name; give one's id, from `oncegate key list`".into(),
                ));
            }
            _ => return Err(Error::NotFound("no working key has that name or id".into())),
        };
        // Its life has been cut short, and a second successor would inherit that.
        if let Some(newer) = self.keys()?.into_iter().rfind(|key| {
            old.expires_at.is_some()
                && key.identity == old.identity
                && key.created_at > old.created_at
        }) {
            return Err(Error::Conflict(format!(
                "this key has a successor; rotate that one, {}",
                newer.id
            )));
        }
        let life = old.expires_at.map(|end| end.unix_seconds() - old.created_at.unix_seconds());
        let ((hash, new), until) =
            (new_key(&old.identity, record.ts, life), record.ts.plus_seconds(overlap_seconds));
        let stored = new.entry.clone();
        self.ledger().commit(move |txn| {
            txn.rotate_api_key(&old_hash, &hash, &stored, until, record.clone())
        })?;
        Ok(new)
    }

    /// For a server: notes that the keys with these hashes have just been shown.
    #[doc(hidden)]
    pub fn note_keys_used(&self, hashes: &[Digest]) -> Result<()> {
        for hashes in hashes.chunks(STEP).map(<[_]>::to_vec) {
            self.step(move |txn| hashes.iter().try_for_each(|hash| txn.note_key_used(hash)))?;
        }
        Ok(())
    }

    /// Whom `key` proves, unless it is unknown, revoked or expired.
    pub fn authenticate(&self, key: &str) -> Result<Option<Identity>> {
        if let Some(id) = task_of_key(key) {
            let task = self.shared.ledger.read(|txn| txn.task_with_key(id, &Digest::of(key)))?;
            return Ok(task.map(identity_of));
        }
        let entry = self.shared.ledger.read(|txn| txn.api_key(&Digest::of(key)))?;
        Ok(entry.map(|entry| entry.identity))
    }

    /// Every API key that has not been revoked, oldest first.
    pub fn keys(&self) -> Result<Vec<ApiKey>> {
        Ok(self.shared.ledger.read(|txn| txn.api_keys())?)
    }

    /// Revokes the key with this id, or all keys with this name. What they have asked for, approved or
    /// issued is void, unless it has run.
    pub fn revoke_keys(&self, name_or_id: &str) -> Result<RevokedKeys> {
        let is_chosen = |key: &ApiKey| key.id == name_or_id || key.identity.name == name_or_id;
        let (mut keys, mut revocations) = (Vec::new(), Vec::new());
        for hashes in self.shared.ledger.read(|txn| txn.find_api_keys(is_chosen))?.chunks(4 * STEP)
        {
            let (hashes, record) = (hashes.to_vec(), self.own_record(Event::KeyRevoke));
            let (revoked, bulk) =
                self.ledger().commit(move |txn| txn.revoke_api_keys(&hashes, &record))?;
            keys.extend(revoked);
            revocations.extend(bulk);
        }
        if keys.is_empty() {
            // The name is not quoted: it may be a key that was pasted by mistake.
            return Err(Error::NotFound("no key has that name or id".into()));
        }
        let intents =
            self.close_revoked(&Whose::All, revocations, &self.own_record(Event::Revoke))?;
        Ok(RevokedKeys { keys, intents })
    }
}

/// Refuses what looks like a limit and that these roles would not keep to.
fn require_limits_to_hold(identity: &Identity) -> Result<()> {
    use Role::{Agent, ApprovalApp, Approver, Executor, Issuer, Operator};
    let parts = [
        ("--permission", !identity.permissions.is_empty(), &[Agent, Executor, Issuer][..]),
        ("--attribute", !identity.attributes.is_empty(), &[Agent]),
        ("--user", identity.user.is_some(), &[Agent, Approver]),
        ("--group", !identity.groups.is_empty(), &[Approver, ApprovalApp]),
    ];
    for (option, is_given, roles) in parts {
        if is_given && !identity.has(roles) {
            let roles = Vec::from_iter(roles.iter().map(|role| role.as_str())).join(" or ");
            return Err(Error::Invalid(format!(
                "{option} would limit nothing here, since it is for the role {roles}; leave it out"
            )));
        }
    }
    let has_ceiling_too =
        identity.has_ceiling() && identity.has(&[Approver, ApprovalApp, Operator]);
    let has_user_too = identity.user.is_some() && identity.has(&[Executor, Issuer, ApprovalApp]);
    if has_ceiling_too || has_user_too {
        let message = "--permission, --agent and --user would limit only some of these roles; \
            make a second key for the others";
        return Err(Error::Invalid(message.into()));
    }
    Ok(())
}

fn new_key(identity: &Identity, now: Time, life_seconds: Option<i64>) -> (Digest, NewKey) {
    let key = format!("{API_KEY_PREFIX}{}", random_text());
    let (hash, expires_at) =
        (Digest::of(&key), life_seconds.map(|seconds| now.plus_seconds(seconds)));
    (hash, NewKey { key, entry: ApiKey::new(&hash, identity.clone(), now, expires_at) })
}

/// A task's key proves its agent, in that task alone.
fn identity_of(Task { id, caller, .. }: Task) -> Identity {
    let mut identity = Identity::new(caller.agent, [Role::Agent]);
    (identity.user, identity.task) = (Some(caller.user), Some(id));
    (identity.permissions, identity.attributes) = (caller.permissions, caller.attributes);
    identity
}
