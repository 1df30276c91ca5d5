//! The proof that a call may run.

use oncegate_core::{Code, Decision, IntentId};
use serde::de::DeserializeOwned;

/// The answer to `redeem` and `authorize`, the only two that let a call run.
#[derive(Debug)]
#[must_use]
pub enum Clearance {
    /// Run the call, once.
    Granted(Permit),
    /// Do not run it: it is refused, or waits for a person.
    Withheld(Decision),
}

/// Proof that one call was allowed, charged and recorded. Only the gate makes one, and it cannot be
/// cloned: let the function that runs a tool take it by value.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    intent_id: IntentId,
    decision: Decision,
}

impl Clearance {
    pub(crate) fn new(decision: Decision) -> Self {
        match (&decision.code, decision.intent_id) {
            (Code::Ok, Some(intent_id)) => Self::Granted(Permit { intent_id, decision }),
            _ => Self::Withheld(decision),
        }
    }

    /// The permit, or else the decision as an error.
    pub fn permit(self) -> Result<Permit, Box<Decision>> {
        match self {
            Self::Granted(permit) => Ok(permit),
            Self::Withheld(decision) => Err(Box::new(decision)),
        }
    }

    /// The decision, whichever it is.
    pub fn decision(&self) -> &Decision {
        let (Self::Granted(Permit { decision, .. }) | Self::Withheld(decision)) = self;
        decision
    }
}

impl From<Clearance> for Decision {
    fn from(clearance: Clearance) -> Self {
        let (Clearance::Granted(Permit { decision, .. }) | Clearance::Withheld(decision)) =
            clearance;
        decision
    }
}

impl Permit {
    /// What to settle once the outcome is known.
    pub fn intent_id(&self) -> IntentId {
        self.intent_id
    }

    /// The canonical arguments. Run the tool with these, never with the raw input.
    pub fn arguments_text(&self) -> &str {
        self.decision.arguments_text.as_deref().unwrap_or_default()
    }

    /// The canonical arguments as a type of yours.
    pub fn arguments<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.arguments_text())
    }

    /// The decision, with what is left of each budget.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }
}
