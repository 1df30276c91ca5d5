//! Who asks, and the gate that is asked in their name.

use std::sync::Arc;

use oncegate::{Actor, Approver, Decision, Gate, Identity, IntentId, Verdict};

/// Who asks, and the gate that is asked in their name.
#[derive(Clone)]
pub struct Context {
    /// With the caller as its actor.
    pub gate: Gate,
    pub(crate) identity: Arc<Identity>,
    /// Where the approval pages are, if anywhere.
    pub(crate) origin: Option<Arc<str>>,
    /// The person whom a local operator answers as.
    pub(crate) answers_as: Option<Arc<Approver>>,
}

impl Context {
    /// `actor` is `identity`, with whatever its credential adds.
    pub fn new(gate: &Gate, identity: Arc<Identity>, actor: Actor, origin: Option<&str>) -> Self {
        Self {
            gate: gate.acting_as(actor),
            identity,
            origin: origin.map(Into::into),
            answers_as: None,
        }
    }

    pub(crate) fn approver(&self) -> Approver {
        self.answers_as.as_deref().cloned().unwrap_or_else(|| (&*self.identity).into())
    }

    /// Tells a pending decision where a person can answer it.
    pub fn with_link(&self, mut decision: Decision) -> Decision {
        if decision.verdict == Verdict::Pending
            && let (Some(origin), Some(id)) = (&self.origin, decision.intent_id)
        {
            decision.approval_url = Some(request_url(origin, id));
        }
        decision
    }
}

/// The page on which a person answers a request.
pub fn request_url(origin: &str, id: IntentId) -> String {
    format!("{origin}/requests/{id}")
}
