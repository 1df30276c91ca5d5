//! Who a call is for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Digest;

/// Who a call is for. It comes from a credential or a trusted application, never from the model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// The person on whose behalf the agent acts.
    pub user: String,
    /// The agent that makes the call.
    pub agent: String,
    /// What the user may touch, as `action:resource`.
    pub permissions: Vec<String>,
    /// Facts that a policy may use, such as a customer's tier.
    pub attributes: BTreeMap<String, String>,
}

impl Caller {
    /// `agent`, acting for `user`, who has no permissions yet.
    pub fn new(user: impl Into<String>, agent: impl Into<String>) -> Self {
        Self { user: user.into(), agent: agent.into(), ..Self::default() }
    }

    /// Adds permissions.
    #[must_use]
    pub fn permissions(mut self, permissions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.permissions.extend(permissions.into_iter().map(Into::into));
        self
    }

    /// Adds an attribute.
    #[must_use]
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// The key under which the same call (user, agent, tool, hash and target) is found again.
    pub fn call_key_on(&self, target: Option<&str>, tool: &str, args_hash: &Digest) -> Digest {
        let key = self.call_key(tool, args_hash);
        match target {
            Some(target) => Digest::of_parts(&[&key.0, target.as_bytes()]),
            None => key,
        }
    }

    /// [`Caller::call_key_on`] for a call with no target.
    pub fn call_key(&self, tool: &str, args_hash: &Digest) -> Digest {
        Digest::of_parts(&[
            self.user.as_bytes(),
            self.agent.as_bytes(),
            tool.as_bytes(),
            &args_hash.0,
        ])
    }
}

/// One spelling for all the ways to write a name: in any letter case, normal form or padding.
pub fn folded_name(name: &str) -> String {
    if name.is_ascii() {
        return name.trim().to_ascii_lowercase();
    }
    icu_normalizer::ComposingNormalizerBorrowed::new_nfc()
        .normalize(&name.trim().to_uppercase().to_lowercase())
        .into()
}
