//! API keys and people, to and from what is stored.

use std::collections::BTreeSet;

use oncegate_core::{
    ApiKey, Digest, HeldPasskey, Identity, Membership, Passkey, Person, Role, Time,
};
use serde::{Deserialize, Serialize};

use super::scalars::time;
use super::{Stored, v1};
use crate::{Error, Result};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AddedToKey {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    agents: Vec<String>,
    /// Those that format 1 has no name for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    roles: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_used_at: Option<v1::Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    targets: BTreeSet<String>,
}

impl Stored for ApiKey {
    type Fixed = v1::ApiKey;
    type Added = AddedToKey;

    fn split(&self) -> Result<(v1::ApiKey, AddedToKey)> {
        let mut identity = self.identity.clone();
        let later = [Role::ApprovalApp, Role::LayerOperator].map(|role| identity.roles.take(&role));
        let roles = Vec::from_iter(later.iter().flatten().map(Role::to_string));
        let fixed = v1::ApiKey {
            id: self.id.clone(),
            identity: split_identity(&identity)?,
            created_at: self.created_at.unix_ms(),
            expires_at: self.expires_at.map(Time::unix_ms),
        };
        Ok((
            fixed,
            AddedToKey {
                agents: identity.agents,
                roles,
                layer: identity.layer,
                targets: identity.targets,
                last_used_at: self.last_used_at.map(Time::unix_ms),
            },
        ))
    }

    fn join(fixed: v1::ApiKey, added: AddedToKey) -> Result<Self> {
        let v1::ApiKey { id, identity, created_at, expires_at } = fixed;
        let mut identity = join_identity(identity);
        identity.agents = added.agents;
        identity.layer = added.layer;
        identity.targets = added.targets;
        for role in added.roles {
            identity.roles.insert(role.parse().map_err(crate::damaged)?);
        }
        let mut key = Self::new(&Digest([0; 32]), identity, time(created_at), expires_at.map(time));
        (key.id, key.last_used_at) = (id, added.last_used_at.map(time));
        Ok(key)
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AddedToPerson {
    #[serde(skip_serializing_if = "Option::is_none")]
    membership: Option<StoredMembership>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredMembership {
    account: Digest,
    check_at: v1::Time,
    good_until: v1::Time,
    /// Empty if there is none.
    #[serde(with = "hex")]
    refresh_token: Vec<u8>,
    has_lost_power: bool,
}

impl Stored for Person {
    type Fixed = v1::Person;
    type Added = AddedToPerson;

    fn split(&self) -> Result<(v1::Person, AddedToPerson)> {
        let secret = |(hash, end): (Digest, Time)| (hash.0, end.unix_ms());
        let passkey = |held: &HeldPasskey| {
            let Passkey { id, public_key, algorithm, rp_id } = held.passkey.clone();
            let (counter, last_challenge) = (held.counter, held.last_challenge.unix_ms());
            v1::Passkey { id, public_key, algorithm, rp_id, counter, last_challenge }
        };
        let fixed = v1::Person {
            identity: split_identity(&self.identity)?,
            invitation: self.invitation.map(secret),
            passkeys: self.passkeys.iter().map(passkey).collect(),
            sessions: self.sessions.iter().copied().map(secret).collect(),
        };
        let membership = self.membership.clone().map(|own| StoredMembership {
            account: own.account,
            check_at: own.check_at.unix_ms(),
            good_until: own.good_until.unix_ms(),
            refresh_token: own.refresh_token.unwrap_or_default(),
            has_lost_power: own.has_lost_power,
        });
        Ok((fixed, AddedToPerson { membership }))
    }

    fn join(fixed: v1::Person, added: AddedToPerson) -> Result<Self> {
        let secret = |(hash, end)| (Digest(hash), time(end));
        let passkey = |stored: v1::Passkey| {
            let v1::Passkey { id, public_key, algorithm, rp_id, counter, last_challenge } = stored;
            let passkey = Passkey { id, public_key, algorithm, rp_id };
            HeldPasskey { passkey, counter, last_challenge: time(last_challenge) }
        };
        Ok(Self {
            identity: join_identity(fixed.identity),
            invitation: fixed.invitation.map(secret),
            passkeys: fixed.passkeys.into_iter().map(passkey).collect(),
            sessions: fixed.sessions.into_iter().map(secret).collect(),
            membership: added.membership.map(|stored| Membership {
                account: stored.account,
                check_at: time(stored.check_at),
                good_until: time(stored.good_until),
                refresh_token: Some(stored.refresh_token).filter(|token| !token.is_empty()),
                has_lost_power: stored.has_lost_power,
            }),
        })
    }
}

fn split_identity(identity: &Identity) -> Result<v1::Identity> {
    let Identity { name, roles, user, permissions, attributes, groups, .. } = identity.clone();
    let role = |role| match role {
        Role::Agent => Ok(v1::Role::Agent),
        Role::Executor => Ok(v1::Role::Executor),
        Role::Issuer => Ok(v1::Role::Issuer),
        Role::Approver => Ok(v1::Role::Approver),
        Role::Operator => Ok(v1::Role::Operator),
        Role::Auditor => Ok(v1::Role::Auditor),
        later => Err(Error::Unavailable(format!("the role {later} cannot be stored"))),
    };
    let roles = roles.into_iter().map(role).collect::<Result<_>>()?;
    let attributes = Vec::from_iter(attributes);
    Ok(v1::Identity { name, roles, user, permissions, attributes, groups })
}

fn join_identity(stored: v1::Identity) -> Identity {
    let roles = stored.roles.into_iter().map(|role| match role {
        v1::Role::Agent => Role::Agent,
        v1::Role::Executor => Role::Executor,
        v1::Role::Issuer => Role::Issuer,
        v1::Role::Approver => Role::Approver,
        v1::Role::Operator => Role::Operator,
        v1::Role::Auditor => Role::Auditor,
    });
    let mut identity = Identity::new(stored.name, roles);
    identity.user = stored.user;
    identity.permissions = stored.permissions;
    identity.attributes.extend(stored.attributes);
    identity.groups = stored.groups;
    identity
}
