//! A call on its way from proposal to settlement, and repeats of it.

mod attempts;
mod call_ids;
mod propose;
mod refuse;
mod remnants;
mod resend;
mod settle;
mod spend;

pub use attempts::{AttemptCheck, Executor, Repeat};
pub use call_ids::{CallIdCheck, Repeats};
pub(crate) use propose::note_asks;
pub use propose::{Proposal, Step};
pub use refuse::{Refusal, Shown};
pub use settle::Report;
pub use spend::Spend;
