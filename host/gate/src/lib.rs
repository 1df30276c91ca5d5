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

mod access;
mod asynchronous;
pub mod audit;
mod builder;
mod case;
mod clock;
mod decide;
mod error;
mod files;
pub mod fixture;
mod judge;
mod keys;
mod note;
mod operate;
mod pack;
mod people;
mod policies;
mod read;
mod redeem;
mod report;
mod request;
mod secret;
pub mod settings;
mod signer;
mod source;
mod token;
#[cfg(feature = "vault")]
mod vault;
pub mod view;
mod visible;
mod webauthn;

use std::sync::Arc;

pub use access::{API_KEY_PREFIX, check_identity, check_permission};
pub use asynchronous::AsyncGate;
pub use builder::Builder;
#[doc(hidden)]
pub use case::Question;
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{Error, Result};
pub use files::read_text;
pub use oncegate_core::{
    Action, ApiKey, Approval, Assertion, Budget, Caller, Code, Debit, Decimal, Decision, Digest,
    Event, Identity, IntentId, JsonText, Manifest, Outcome, Overrun, OwnerKey, Passkey, Personal,
    Quorum, Record, Remaining, Risk, Role, Time, Tool, Verdict, Window,
};
#[doc(hidden)]
pub use oncegate_ledger::KEY_LAPSED;
pub use pack::Publisher;
pub use people::{Challenge, Enrolment, Site};
pub use policies::{Checker, Policy};
pub use report::{Problem, Report, Severity};
pub use request::{Actor, Approver, Call, Clearance, Permit, Redemption, Revocation};
pub use settings::Settings;
pub use signer::{Algorithm, KeySigner, Signer, VerifyingKey};
pub use source::PolicySource;
pub use visible::visible;
pub use webauthn::Purpose;

/// A running gate. It is cheap to clone and safe to share between threads.
///
/// Each method blocks until its answer is durable; [`AsyncGate`] has the same ones for async code.
/// A call always gets a [`Decision`]: whatever fails on the way is a refusal, never an error that
/// could be mistaken for a yes.
#[derive(Clone)]
pub struct Gate {
    shared: Arc<Shared>,
    actor: Actor,
}

struct Shared {
    settings: Settings,
    clock: Arc<dyn Clock>,
    ledger: oncegate_ledger::Ledger,
    policies: policies::Policies,
    tokens: token::Tokens,
    secret: secret::Secret,
    /// Last, so that the ledger is closed before a temporary gate's files are removed.
    _temporary: Option<tempfile::TempDir>,
}

impl Gate {
    /// The same gate, with `actor` named in the audit log for all that is done through it.
    #[must_use]
    pub fn acting_as(&self, actor: Actor) -> Self {
        Self { shared: self.shared.clone(), actor }
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub(crate) fn court(&self, wait: oncegate_ledger::Wait) -> judge::Court<'_> {
        let Shared { settings, secret, policies, .. } = &*self.shared;
        judge::Court { settings, secret, fuel_used: &policies.fuel_used, wait }
    }

    /// The time by the gate's clock.
    pub fn now(&self) -> Time {
        self.shared.clock.now()
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").field("actor", &self.actor).finish_non_exhaustive()
    }
}
