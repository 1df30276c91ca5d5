//! A person's approval of a call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Time;

/// One person's yes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// Who.
    pub name: String,
    /// The groups that they were in.
    pub groups: Vec<String>,
    /// When.
    pub at: Time,
    /// Whether they signed it with a passkey.
    pub passkey: bool,
    /// How the gate knew who sent it, as in an audit record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
}

impl Approval {
    /// Names that differ only in case or padding are one person, who must not count twice.
    pub fn is_by(&self, name: &str) -> bool {
        self.name.trim().to_lowercase() == name.trim().to_lowercase()
    }
}
