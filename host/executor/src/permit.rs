//! An allowed call, before and after it is sent.

use oncegate::{Decision, IntentId, Outcome};

use crate::channel::Channel;

/// An allowed call that has not been sent. However it comes to be dropped, nothing is charged and
/// its approval is kept.
#[must_use]
pub struct Permit {
    channel: Channel,
    decision: Decision,
    id: IntentId,
    /// INVARIANT: false whenever the call may be on its way.
    is_unsent: bool,
}

/// A call that may be on its way. If it is dropped, its outcome is unknown and it stays charged.
pub struct Running {
    channel: Channel,
    id: IntentId,
}

impl Permit {
    pub(crate) fn new(channel: Channel, decision: Decision, id: IntentId) -> Self {
        Self { channel, decision, id, is_unsent: true }
    }

    /// The gate's answer.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// The canonical arguments. Run these, never the raw input.
    pub fn arguments(&self) -> &str {
        self.decision.arguments.as_ref().map_or("", |arguments| arguments.as_str())
    }

    /// By which the log knows the call.
    pub fn intent_id(&self) -> IntentId {
        self.id
    }

    /// Call this just before the call is sent.
    pub fn begin(mut self) -> Running {
        self.is_unsent = false;
        Running { channel: self.channel.clone(), id: self.id }
    }

    /// Dropping it does the same, but does not wait.
    pub async fn give_up(self) {
        self.begin().unsent().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.is_unsent {
            self.channel.start_settling_unsent(self.id);
        }
    }
}

impl Running {
    /// By which the log knows the call.
    pub fn intent_id(&self) -> IntentId {
        self.id
    }

    /// It ran. Its `result`, as JSON text, vouches for what the policy says.
    pub async fn done(self, result: Option<String>) {
        self.channel.settle(self.id, Outcome::Done, result).await;
    }

    /// It reached its tool and surely had no effect, so its charge is returned.
    pub async fn failed(self) {
        self.channel.settle(self.id, Outcome::Failed, None).await;
    }

    /// It surely never reached its tool, so its charge is returned and its approval still holds.
    pub async fn unsent(self) {
        if let Some(settling) = self.channel.start_settling_unsent(self.id) {
            _ = settling.await;
        }
    }
}
