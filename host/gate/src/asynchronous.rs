use oncegate_core::{Decision, FreezeScope, IntentId, Outcome, TaskId};

use crate::base::Result;
use crate::gate::Gate;
use crate::model::{Approver, Call, Clearance, Consent, NewTask, Redemption, Revocation, view};

/// A [`Gate`] for async code, on any runtime. Its work runs on a pool of threads, so it never
/// blocks the executor.
///
/// Dropping a future may not stop its operation, which could then be spent with nobody told. Give
/// `redeem` and `authorize` an attempt id if they can be cancelled.
#[derive(Clone, Debug)]
pub struct AsyncGate(Gate);

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty => $passed:expr),*) -> $answer:ty;)*) => {$(
        #[doc = concat!("See [`Gate::", stringify!($name), "`].")]
        pub async fn $name(&self, $($argument: $type),*) -> $answer {
            self.run(move |gate| gate.$name($($passed),*)).await
        }
    )*};
}

impl AsyncGate {
    /// Runs any of the gate's methods.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Gate) -> T + Send + 'static,
    ) -> T {
        let gate = self.0.clone();
        blocking::unblock(move || work(&gate)).await
    }

    forward! {
        check(call: Call => &call) -> Decision;
        propose(call: Call => &call) -> Decision;
        issue(call: Call => &call) -> Decision;
        authorize(call: Call => &call) -> Clearance;
        redeem(redemption: Redemption => &redemption) -> Clearance;
        approve(id: IntentId => id, approver: Approver => &approver) -> Result<Decision>;
        reject(id: IntentId => id, approver: Approver => &approver, reason: String => &reason) -> Result<Decision>;
        approve_with(id: IntentId => id, approver: Approver => &approver, consent: Consent => &consent) -> Result<Decision>;
        approve_all(ids: Vec<IntentId> => &ids, approver: Approver => &approver) -> Result<Vec<view::Answered>>;
        withdraw(id: IntentId => id) -> Result<()>;
        collect(id: IntentId => id) -> Result<Decision>;
        settle(id: IntentId => id, outcome: Outcome => outcome) -> Result<view::Intent>;
        settle_with_result(id: IntentId => id, result: String => &result) -> Result<view::Intent>;
        begin_task(task: NewTask => &task) -> Result<view::BegunTask>;
        say(id: TaskId => id, prompt: String => &prompt) -> Result<view::Task>;
        end_task(id: TaskId => id) -> Result<view::Task>;
        revoke(which: Revocation => &which) -> Result<Vec<IntentId>>;
        freeze() -> Result<()>;
        thaw() -> Result<()>;
        freeze_scope(scope: FreezeScope => &scope, reason: Option<String> => reason.as_deref()) -> Result<()>;
        thaw_scope(scope: FreezeScope => &scope, reason: Option<String> => reason.as_deref()) -> Result<()>;
    }
}

impl From<Gate> for AsyncGate {
    fn from(gate: Gate) -> Self {
        Self(gate)
    }
}
