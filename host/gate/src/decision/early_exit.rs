//! The ways in which a decision ends before the ledger has ruled on it.

use oncegate_core::{Code, Decision};
use oncegate_ledger as ledger;
use oncegate_sandbox::Fault;

use crate::base::Error;

/// Why a decision ended before the ledger ruled on it.
pub(crate) enum EarlyExit {
    Refused(Box<Decision>),
    Ledger(ledger::Error),
    /// It would hold up a thread that serves others. Nothing has been written.
    NeedsOwnThread,
}

pub(crate) fn refuse(code: Code, message: impl Into<String>) -> EarlyExit {
    EarlyExit::Refused(Box::new(Decision::new(code, message)))
}

impl EarlyExit {
    /// Names `layer` in a refusal that names none yet.
    pub(super) fn by_layer(mut self, layer: &str) -> Self {
        if let Self::Refused(decision) = &mut self {
            decision.layer.get_or_insert_with(|| layer.into());
        }
        self
    }
}

impl From<Fault> for EarlyExit {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Module(message) => refuse(Code::PolicyFault, message),
            Fault::Host(message) => refuse(Code::Unavailable, message),
            Fault::NeedsOwnThread => Self::NeedsOwnThread,
        }
    }
}

impl From<ledger::Error> for EarlyExit {
    fn from(error: ledger::Error) -> Self {
        Self::Ledger(error)
    }
}

/// A stored policy could not be loaded.
impl From<Error> for EarlyExit {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(message) => refuse(Code::Unavailable, message),
            error => refuse(Code::PolicyFault, format!("the policy does not load here: {error}")),
        }
    }
}
