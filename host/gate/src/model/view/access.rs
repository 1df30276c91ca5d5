//! Keys and people.

use oncegate_core::{self as stored, ApiKey, Digest, Identity, IntentId, Role, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An API key, the one time that it is shown.
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NewKey {
    /// To be sent as `Authorization: Bearer KEY`.
    pub key: String,
    /// What is kept of it.
    #[serde(flatten)]
    pub entry: ApiKey,
}

/// API keys that no longer work.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RevokedKeys {
    /// The keys.
    pub keys: Vec<ApiKey>,
    /// The open intents that they had asked for, approved or issued.
    pub intents: Vec<IntentId>,
}

/// The key that signs tokens.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SigningKey {
    /// The tokens' `kid`.
    pub key_id: String,
    /// Their `alg`.
    pub algorithm: String,
}

/// The one-time right to enrol a passkey, the one time that it is shown.
#[derive(Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Invitation {
    /// What follows `/enrol#` in the link.
    pub code: String,
    /// When it runs out.
    pub expires_at: Time,
    /// The link, where the server's address is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The groups that the person was in, and that this invitation has taken them out of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_groups: Vec<String>,
    /// The same for their roles.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_roles: Vec<Role>,
}

/// Someone who signs in with a passkey.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PersonEntry {
    /// Their name, roles and groups.
    pub identity: Identity,
    /// Their WebAuthn user handle.
    pub handle: Digest,
    /// The ids of their passkeys.
    pub passkeys: Vec<String>,
}

impl From<stored::Person> for PersonEntry {
    fn from(person: stored::Person) -> Self {
        Self {
            handle: stored::Person::key(&person.identity.name),
            passkeys: person.passkeys.into_iter().map(|held| held.passkey.id).collect(),
            identity: person.identity,
        }
    }
}
