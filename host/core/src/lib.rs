//! Oncegate's vocabulary, with no I/O: intents, decisions, reason codes and audit records.
//!
//! This crate is a part of `oncegate`, which exports what applications need of it.

mod access;
mod approval;
pub mod arguments;
mod assessment;
mod audit;
mod balances;
mod caller;
mod code;
mod decision;
mod entry;
mod finding;
mod freeze;
mod grant;
mod id;
mod intent;
mod permission;
mod policy;
mod quorum;
mod reason;
mod request;
mod route;
mod rules;
mod schema;
mod stack;
mod task;
mod time;

pub use access::{ApiKey, Assertion, HeldPasskey, Identity, Membership, Passkey, Person, Role};
pub use approval::Approval;
pub use arguments::JsonText;
pub use assessment::{Agreed, Ask, Assessment, Obstacle, assess};
pub use audit::{Event, Personal, Record};
pub use balances::{Balances, Shortfall};
pub use caller::{Caller, folded_name};
pub use code::Code;
pub use decision::{Decision, Remaining, Verdict};
pub use entry::Entry;
pub use finding::{RuleEffect, RuleFinding};
pub use freeze::{Freeze, FreezeScope};
pub use grant::{ApprovalRule, Grant, GrantOffer, GrantRequest, GrantScope, GrantTerms, MoneySum};
pub use id::{Digest, IntentId, OwnerKey, ParseIdError, TaskId};
pub use intent::{CallId, Intent, IntentState, Outcome, State};
pub use permission::Permission;
pub use policy::{
    Action, Budget, Charge, Debit, Diagnostic, Manifest, Overrun, Risk, Terms, Tool, Window,
};
pub use quorum::Quorum;
pub use reason::{Reason, Why, reasons_in_words};
pub use request::{Extras, Replacement, Request, SignedAnswer};
pub use route::{BodyFormat, Route, RouteFault, RouteMatch, Routes};
pub use rules::{FieldShape, Rule, Rulebook, Watch};
pub use rust_decimal::Decimal;
pub use stack::{MAIN_LAYER, Stack, StackEntry, policy_version};
pub use task::{FactKey, Need, NeedRecord, Task, TaskFacts, TaskLink, TaskRule};
pub use time::Time;

/// Declares an enum whose variants are single words in JSON and in messages.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// The word for it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(word))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
use words;
