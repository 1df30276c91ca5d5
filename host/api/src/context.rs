//! Who asks, and the gate that is asked in their name.

use std::sync::Arc;

use oncegate::{Actor, Approver, Decision, Error, Gate, Identity, IntentId, Result, Role, Verdict};

use crate::wire::Person;

/// Who asks, and the gate that is asked in their name.
#[derive(Clone)]
pub struct Context {
    /// With the caller as its actor.
    pub gate: Gate,
    pub(crate) identity: Arc<Identity>,
    /// Where the approval pages are, if anywhere.
    pub(crate) origin: Option<Arc<str>>,
    /// It holds the gate's keys, and so may answer as anyone.
    pub(crate) is_local: bool,
}

impl Context {
    /// `actor` is `identity`, with whatever its credential adds.
    pub fn new(gate: &Gate, identity: Arc<Identity>, actor: Actor, origin: Option<&str>) -> Self {
        Self {
            gate: gate.acting_as(actor),
            identity,
            origin: origin.map(Into::into),
            is_local: false,
        }
    }

    /// Who answers a request: the credential's holder, or the person whom it may name.
    pub(crate) fn approver(&self, named: Option<Person>) -> Result<Approver> {
        let identity = &*self.identity;
        let may_state = |group: &String| {
            self.is_local || identity.groups.iter().any(|own| own == group || own == "*")
        };
        match named {
        None if identity.has(&[Role::Approver]) => Ok(identity.into()),
        None => Err(Error::Invalid("say who answers, with --as NAME, `approver=` or `as`".into())),
        Some(_) if !self.is_local && !identity.has(&[Role::ApprovalApp]) => Err(Error::Forbidden(
            "a server knows an approver by their key; leave out --as, `approver=` or `as`, which need the role approval_app".into())),
        Some(Person { name, groups }) => match groups.iter().find(|group| !may_state(group)) {
            Some(group) => Err(Error::Forbidden(format!("this credential may not state the group `{group:.64}`"))),
            None => Ok(Approver::new(name).groups(groups)),
        },
    }
    }

    /// Tells a pending decision where a person can answer it.
    pub(crate) fn with_link(&self, mut decision: Decision) -> Decision {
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
