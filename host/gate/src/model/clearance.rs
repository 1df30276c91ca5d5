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
    tool: String,
    target: Option<String>,
    decision: Decision,
}

impl Clearance {
    /// An attempt that has won, and whose outcome is not reported, has lost the permit that it was given.
    /// With no attempt, `same_attempt` only says that a call id has been used.
    pub(crate) fn new(
        decision: Decision,
        tool: &str,
        target: Option<&str>,
        attempt: Option<&str>,
    ) -> Self {
        let has_won = attempt.is_some() && decision.same_attempt && decision.outcome.is_none();
        match decision.intent_id {
            Some(intent_id) if decision.code == Code::Ok || has_won => Self::Granted(Permit {
                intent_id,
                tool: tool.into(),
                target: target.map(Into::into),
                decision,
            }),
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

    /// The tool that may run.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Where it may run, if the call said.
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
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
