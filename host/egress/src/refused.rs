//! How the proxy of a run tells the gate's refusal from an API's own answer.

/// An extension of the answer, with the reason.
#[derive(Clone)]
pub(crate) struct Refused(pub(crate) String);
