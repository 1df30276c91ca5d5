//! What a gate shows of its state.

mod access;
mod approval;
mod intent;
mod policy;
mod status;
mod task;

pub use access::{Invitation, NewKey, PersonEntry, RevokedKeys, SigningKey};
pub use approval::{Answered, Earlier, Forecast, Grant, Rejected, ShortQuorum};
pub use intent::{Intent, IntentFilter};
pub use oncegate_sandbox::Label;
pub use policy::{Declared, Explanation, PolicyDetails, PolicyEntry, Pushed, RuleMet, Swap};
pub use status::{Balance, FutureCharge, Status};
pub use task::{BegunTask, Task};
