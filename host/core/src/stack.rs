//! Which layers make up a policy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Digest;

/// The layer of a policy that names none.
pub const MAIN_LAYER: &str = "main";

/// The layers of a policy, by name.
///
/// A stack is stored and exported as a policy is, with [`Stack::MODULE`] as its module and its JSON as
/// its configuration. So one version in a record names every layer that decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack(pub BTreeMap<String, StackEntry>);

/// One layer of a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StackEntry {
    /// Of its module and its configuration.
    pub version: Digest,
    /// If a layer's key pushed it, the only targets that its tools may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<BTreeSet<String>>,
}

impl Stack {
    /// No component starts so, and so nobody can push it.
    pub const MODULE: &[u8] = b"oncegate layers 1\n";

    /// A policy with only the main layer.
    pub fn plain(version: Digest) -> Self {
        Self([(MAIN_LAYER.into(), StackEntry { version, targets: None })].into())
    }

    /// The version of the main layer, if there is nothing else to say.
    pub fn as_plain(&self) -> Option<Digest> {
        self.version_of(MAIN_LAYER).filter(|version| *self == Self::plain(*version))
    }

    /// The version that one layer runs.
    pub fn version_of(&self, layer: &str) -> Option<Digest> {
        self.0.get(layer).map(|entry| entry.version)
    }

    /// The version of the whole policy.
    pub fn version(&self) -> Digest {
        let of_all = || policy_version(Digest::of(Self::MODULE), Digest::of(self.to_json()));
        self.as_plain().unwrap_or_else(of_all)
    }

    /// What stands in the place of a configuration.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// A policy's version, from the digests of its module and its configuration.
pub fn policy_version(module: Digest, config: Digest) -> Digest {
    Digest::of([module.0, config.0].concat())
}
