//! Requests that the gate has let through, on their way or waiting for the client.

use std::sync::Arc;
use std::time::Instant;

use oncegate::IntentId;
use oncegate_executor::Memory;

use crate::headers::Mirrored;
use crate::message::Object;
use crate::upstream::Flight;

/// A request that may go to the upstream.
#[derive(Clone)]
pub(crate) struct Cleared {
    pub(crate) method: String,
    /// Without `_meta`.
    pub(crate) params: Object,
    pub(crate) mirrored: Mirrored,
    /// Nobody approves the answers, so only what changes nothing may ask.
    pub(crate) may_ask: bool,
    pub(crate) intent_id: Option<IntentId>,
}

/// A request that waits for the client to come back with more input.
pub(crate) struct Paused {
    pub(crate) cleared: Cleared,
    /// For an older upstream, the request that is still open, and its question.
    pub(crate) flight: Option<(Flight, Object)>,
    pub(crate) since: Instant,
    pub(crate) _memory: Arc<dyn Memory>,
}
