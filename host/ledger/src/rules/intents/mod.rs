//! Keeping intents, finding them again and forgetting them.

mod hours;
mod prune;
mod store;
mod waiting;

pub(crate) use prune::prunable_for;
pub use store::{IntentPage, IntentSet};
