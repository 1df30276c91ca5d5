//! What callers hand in and get back.

mod actor;
mod call;
pub(crate) mod checks;
mod clearance;
mod consent;
mod task;
pub mod view;

pub use actor::{Actor, Approver, BudgetOwner, Revocation};
pub use call::{Call, DecisionRequest, Redemption};
pub use clearance::{Clearance, Permit};
pub use consent::Consent;
pub use task::{NewTask, RESULT_BYTES_MAX, SESSION_PREFIX, STANDING_TASK, TaskRef};
