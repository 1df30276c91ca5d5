//! Running recorded decisions again: under their own policy, or under a candidate.

mod backtest;
mod consents;
mod freezes;
mod replay;
mod rerun;
mod signatures;
mod tasks;

pub use backtest::{Backtest, Change, ChangeKind, Example, Prediction};
pub use replay::{Replayed, replay};
pub use rerun::Skipped;
