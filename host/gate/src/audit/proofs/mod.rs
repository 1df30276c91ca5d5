//! Checkpoints, receipts and exports, and verifying a log against them.

mod checkpoint;
mod export;
mod receipt;
mod signed_root;
mod tree;
mod verify;

pub use checkpoint::Checkpoint;
pub use export::{Export, export};
pub use receipt::{Proved, Receipt, receipt};
pub use verify::{Fault, Trust, Verified, verify};
pub(super) use verify::{check_entry, walk};
