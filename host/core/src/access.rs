//! Who may speak to a gate: identities, and the keys and passkeys that prove them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Caller, Digest, TaskId, Time, words};

words! {
    /// What a credential may do.
    #[non_exhaustive]
    Role {
        /// Checks, proposes and collects its own calls. It holds no other role.
        Agent = "agent",
        /// Redeems, authorizes and settles the calls that it runs.
        Executor = "executor",
        /// Vouches that a user has confirmed a call.
        Issuer = "issuer",
        /// Answers requests.
        Approver = "approver",
        /// Changes policies and credentials, revokes and freezes.
        Operator = "operator",
        /// Reads everything, and changes nothing.
        Auditor = "auditor",
        /// Shows requests in its own screens, and answers them in the name of a person whom it has
        /// signed in.
        ApprovalApp = "approval_app",
        /// Pushes, activates, rolls back and removes one layer of the policy, and reads the others.
        LayerOperator = "layer_operator",
    }
}

/// What a credential says of whoever shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Identity {
    /// Its name in the audit log. For an agent, the agent's name.
    pub name: String,
    /// What it may do.
    pub roles: BTreeSet<Role>,
    /// The person whom an agent acts for, or who approves. By default `name`.
    pub user: Option<String>,
    /// For an agent, its user's permissions. For an executor or an issuer, the most that it may
    /// state; if there are none, it may state any.
    #[serde(default)]
    pub permissions: Vec<String>,
    /// For an agent, facts that a policy may use.
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
    /// For an approver, the groups that they are in. For an approval app, those that it may state.
    #[serde(default)]
    pub groups: Vec<String>,
    /// For an executor or an issuer, the only agents for which it may speak, if there are any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    /// For an operator, the only layer that it may change. It can then do nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    /// The only targets that the tools of that layer may use.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub targets: BTreeSet<String>,
    /// For a task's key, the only task in which it can call.
    #[serde(skip)]
    pub task: Option<TaskId>,
}

impl Identity {
    /// `name`, with these roles and nothing else.
    pub fn new(name: impl Into<String>, roles: impl IntoIterator<Item = Role>) -> Self {
        Self { name: name.into(), roles: roles.into_iter().collect(), ..Self::default() }
    }

    /// Whether it has any of `roles`.
    pub fn has(&self, roles: &[Role]) -> bool {
        roles.iter().any(|role| self.roles.contains(role))
    }

    /// Whether it says who calls, but only within its `permissions` or `agents`.
    pub fn has_ceiling(&self) -> bool {
        self.has(&[Role::Executor, Role::Issuer])
            && !(self.permissions.is_empty() && self.agents.is_empty())
    }

    /// The person behind it.
    pub fn person(&self) -> &str {
        self.user.as_deref().unwrap_or(&self.name)
    }

    /// Who its calls are for, if it is an agent.
    pub fn agent(&self) -> Option<Caller> {
        self.has(&[Role::Agent]).then(|| Caller {
            user: self.person().into(),
            agent: self.name.clone(),
            permissions: self.permissions.clone(),
            attributes: self.attributes.clone(),
        })
    }
}

/// An API key, without the key itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApiKey {
    /// The start of its hash.
    pub id: String,
    /// Whom it proves.
    pub identity: Identity,
    /// When it was made.
    pub created_at: Time,
    /// When it stops working.
    pub expires_at: Option<Time>,
    /// When a server last saw it, to within a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_used_at: Option<Time>,
}

impl ApiKey {
    /// The entry for the key with this hash.
    pub fn new(hash: &Digest, identity: Identity, now: Time, expires_at: Option<Time>) -> Self {
        Self {
            id: format!("{hash:.12}"),
            identity,
            created_at: now,
            expires_at,
            last_used_at: None,
        }
    }
}

/// Someone who signs in with a passkey.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Person {
    /// Their name, roles and groups.
    pub identity: Identity,
    /// The hash of their open invitation, and when it runs out.
    pub invitation: Option<(Digest, Time)>,
    /// Those that they have enrolled.
    pub passkeys: Vec<HeldPasskey>,
    /// The hash of each browser's session, and when it runs out.
    pub sessions: Vec<(Digest, Time)>,
    /// If their roles and groups come from an identity provider, their standing with it.
    pub membership: Option<Membership>,
}

/// What an identity provider has last said of a person.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// A keyed hash of its own id for them.
    pub account: Digest,
    /// When to ask it again.
    pub check_at: Time,
    /// After this they can do nothing, until it confirms them again.
    pub good_until: Time,
    /// With which to ask, sealed under the gate's secret.
    pub refresh_token: Option<Vec<u8>>,
    /// It has taken away a role or a group, and their grants and approvals have yet to be ended.
    pub has_lost_power: bool,
}

impl Membership {
    /// No confirmation lasts longer, so one that claims to is from a wrong clock.
    pub const LIFE_SECONDS_MAX: u32 = 2 * 3600;

    /// Whether the provider's last confirmation still counts.
    fn holds_at(&self, now: Time) -> bool {
        now < self.good_until && self.good_until <= now.plus_seconds(Self::LIFE_SECONDS_MAX)
    }
}

impl Person {
    /// Fails for someone whom their identity provider does not vouch for at `now`.
    pub fn check_standing(&self, now: Time) -> Result<(), String> {
        match &self.membership {
            Some(membership) if self.identity.roles.is_empty() || !membership.holds_at(now) => {
                Err(format!(
                    "the identity provider no longer vouches for {}, who must sign in with it again",
                    self.identity.name
                ))
            }
            _ => Ok(()),
        }
    }

    /// Names that differ only in case or padding are one person.
    pub fn key(name: &str) -> Digest {
        Digest::of_parts(&[b"person", name.trim().to_lowercase().as_bytes()])
    }
}

/// A passkey, and what keeps its signatures from being used twice.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldPasskey {
    /// The public part.
    pub passkey: Passkey,
    /// The authenticator's own count of its signatures, if it keeps one.
    pub counter: u32,
    /// When the last challenge that it answered was made. Only later ones are taken.
    pub last_challenge: Time,
}

/// A WebAuthn credential's public part. Bytes are in base64url.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Passkey {
    /// The credential's id.
    pub id: String,
    /// A DER `SubjectPublicKeyInfo`.
    pub public_key: String,
    /// By its COSE number.
    pub algorithm: i32,
    /// The host name that it is bound to.
    pub rp_id: String,
}

/// A passkey's signature over a challenge, as the browser gave it. Bytes are in base64url.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    /// Which passkey.
    pub passkey_id: String,
    /// The gate's part of the challenge.
    pub nonce: String,
    /// WebAuthn's `authenticatorData`.
    pub authenticator_data: String,
    /// WebAuthn's `clientDataJSON`.
    pub client_data: String,
    /// Over both.
    pub signature: String,
}
