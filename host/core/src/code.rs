use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $text:literal,)*) => {
        /// The reason for a decision. The texts are stable.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant,)*
            /// A refusal in a policy module's own words.
            Custom(String),
        }

        impl Code {
            /// The texts of all that are the gate's own.
            #[doc(hidden)]
            pub const OWN: &[&str] = &[$($text),*];

            /// The code as it stands in JSON.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Custom(text) => text,
                }
            }
        }

        impl From<&str> for Code {
            fn from(text: &str) -> Self {
                match text {
                    $($text => Self::$variant,)*
                    _ => Self::Custom(text.into()),
                }
            }
        }
    };
}

codes! {
    /// The intent is spent: run the call.
    Ok = "OK",
    /// The call needs no person.
    ApprovedByPolicy = "APPROVED_BY_POLICY",
    /// The people who had to agree have agreed.
    ApprovedByHuman = "APPROVED_BY_HUMAN",
    /// People have approved a call like this one, and later calls with it.
    ApprovedByGrant = "APPROVED_BY_GRANT",
    /// The call waits for a person.
    HumanApprovalRequired = "HUMAN_APPROVAL_REQUIRED",
    /// The token is not one that this gate signed.
    IntentTampered = "INTENT_TAMPERED",
    /// The token, the approval or the request has run out.
    Expired = "EXPIRED",
    /// The token belongs to another agent.
    WrongAgent = "WRONG_AGENT",
    /// The policy does not declare the tool.
    ToolNotAllowed = "TOOL_NOT_ALLOWED",
    /// The call is not the one that was approved.
    IntentMismatch = "INTENT_MISMATCH",
    /// The policy does not declare a field.
    UnschemedField = "UNSCHEMED_FIELD",
    /// The call is malformed or past a limit of size.
    InvalidArguments = "INVALID_ARGUMENTS",
    /// The user lacks the tool's `action:resource`.
    PermissionDenied = "PERMISSION_DENIED",
    /// An amount is above the limit for one call.
    OverPerCall = "OVER_PER_CALL",
    /// A value is outside its bounds or lists.
    ValueNotAllowed = "VALUE_NOT_ALLOWED",
    /// The intent was already spent.
    Replay = "REPLAY",
    /// The gate is frozen, and the tool does more than read.
    ReadOnly = "READ_ONLY",
    /// An operator or a freeze voided the intent.
    Revoked = "REVOKED",
    /// The call does not fit in a day's budget.
    OverDailyCap = "OVER_DAILY_CAP",
    /// The call does not fit in any other budget.
    OverBudget = "OVER_BUDGET",
    /// The active policy reads the approved call differently.
    PolicyChanged = "POLICY_CHANGED",
    /// A person said no.
    Rejected = "REJECTED",
    /// The token's life is above the maximum.
    TtlTooLong = "TTL_TOO_LONG",
    /// The agent has too many requests waiting for a person.
    TooManyPending = "TOO_MANY_PENDING",
    /// The task is unknown, is over, or is another user's or agent's.
    InvalidTask = "INVALID_TASK",
    /// The policy module failed or broke the contract.
    PolicyFault = "POLICY_FAULT",
    /// The ledger or the signer failed.
    #[default]
    Unavailable = "UNAVAILABLE",
}

impl Code {
    /// Whether a policy module may refuse with this code. The rest speak for the host.
    pub fn is_for_guests(&self) -> bool {
        match self {
            Self::Custom(text) => {
                let is_plain = |b: u8| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_';
                (1..=64).contains(&text.len()) && text.bytes().all(is_plain)
            }
            Self::UnschemedField | Self::InvalidArguments => true,
            Self::OverPerCall | Self::ValueNotAllowed => true,
            // It is younger than the first contract, whose modules may have a code of that name.
            Self::InvalidTask => true,
            _ => false,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| text.as_str().into())
    }
}
