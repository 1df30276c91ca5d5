//! People's approvals, and how many a call needs.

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

/// Who must agree when a person is needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quorum {
    /// Distinct people.
    pub count: u8,
    /// Each must be in one of these. Empty means any approver.
    pub groups: Vec<String>,
    /// Whether the call's own user may be one of them.
    pub user_counts: bool,
    /// Whether each must sign with a passkey. The gate's settings say so, not the policy.
    pub passkeys: bool,
}

impl Quorum {
    /// Whether this approval of a call for `user` counts, and if not, why.
    pub fn admits(&self, approval: &Approval, user: &str) -> Result<(), String> {
        self.includes(approval, user)?;
        match self.passkeys && !approval.passkey {
            true => Err("this request can only be approved with a passkey, in the browser".into()),
            false => Ok(()),
        }
    }

    /// Whether the person behind `approval` has a say in a call for `user`, and if not, why.
    pub fn includes(&self, approval: &Approval, user: &str) -> Result<(), String> {
        if !self.user_counts && approval.is_by(user) {
            Err("a user may not approve their own request for this tool".into())
        } else if self.groups.is_empty() || self.groups.iter().any(|g| approval.groups.contains(g))
        {
            Ok(())
        } else {
            Err(format!("an approver must be in the group {}", self.groups.join(" or ")))
        }
    }

    /// How many more people must agree. `approvals` are by distinct people.
    pub fn missing(&self, approvals: &[Approval], user: &str) -> usize {
        let counted = approvals.iter().filter(|approval| self.admits(approval, user).is_ok());
        usize::from(self.count).saturating_sub(counted.count())
    }
}
