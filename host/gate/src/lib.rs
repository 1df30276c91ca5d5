//! A gate between AI agents and their tools. It binds each approval to one exact call, once.
//!
//! ```
//! use oncegate::{Call, Caller, Code, Gate, Outcome, PolicySource, Redemption};
//!
//! let gate = Gate::temporary(&PolicySource::example())?;
//! let alice = Caller::new("alice", "support-bot").permissions(["write:orders"]);
//! let refund = r#"{"order_id": "0018", "amount": 18, "currency": "cny"}"#;
//!
//! // Alice has just confirmed this refund.
//! let token = gate.issue(&Call::new(&alice, "create_refund", refund)).token.unwrap();
//!
//! let redemption = Redemption::new("support-bot", "create_refund", refund, token);
//! let permit = gate.redeem(&redemption).permit()?;
//! assert_eq!(permit.arguments_text(), r#"{"amount":"18.00","currency":"CNY","order_id":"0018"}"#);
//! gate.settle(permit.intent_id(), Outcome::Done)?;
//!
//! assert_eq!(gate.redeem(&redemption).decision().code, Code::Replay);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Whoever holds a [`Gate`] holds its keys. Embed it only where the model can call tools but cannot
//! run code in the process or read the gate's directory. It does not authenticate anyone: the
//! application says who is calling.

// In layers: each imports only from those before it.
mod base;

pub mod settings;

mod model;

mod keys;

mod vouching;

mod policy;

mod gate;

mod decision;

mod admin;

pub mod audit;

pub mod fixture;

mod setup;

mod asynchronous;

pub use admin::{Challenge, Enrolment, LayerChange, Site};
#[doc(hidden)]
pub use admin::{Finding, Member, MemberCheck, MemberSession};
pub use asynchronous::AsyncGate;
pub use base::files::read_text;
#[doc(hidden)]
pub use base::private::{create_private_dir, write_secret};
#[cfg(feature = "http-client")]
#[doc(hidden)]
pub use base::proxy::https_only_proxy;
pub use base::{
    Clock, Error, ManualClock, Problem, Report, Result, Severity, SystemClock, visible,
};
pub use gate::{Admin, Audit, Gate};
pub use keys::secret::API_KEY_PREFIX;
pub use keys::webauthn::Purpose;
pub use keys::{Algorithm, KeySigner, Signer, VerifyingKey};
#[doc(hidden)]
pub use model::DecisionRequest;
pub use model::checks::{check_identity, check_permission};
pub use model::{
    Actor, Approver, BudgetOwner, Call, Clearance, Consent, NewTask, Permit, RESULT_BYTES_MAX,
    Redemption, Revocation, SESSION_PREFIX, STANDING_TASK, TaskRef, view,
};
pub use oncegate_core::{
    Action, ApiKey, Approval, ApprovalRule, Assertion, BodyFormat, Budget, Caller, Code, Debit,
    Decimal, Decision, Digest, Event, Freeze, FreezeScope, GrantOffer, GrantRequest, GrantTerms,
    Identity, IntentId, IntentState, JsonText, MAIN_LAYER, Manifest, NeedRecord, Outcome, Overrun,
    OwnerKey, Passkey, Personal, Quorum, Reason, Record, Remaining, Replacement, Risk, Role, Route,
    RouteMatch, Routes, SignedAnswer, TaskId, TaskRule, Time, Tool, Verdict, Why, Window,
};
pub use policy::{Checker, Policy, PolicySource};
pub use settings::Settings;
pub use setup::{Backup, Builder, Publisher};
