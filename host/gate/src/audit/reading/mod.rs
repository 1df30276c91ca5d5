//! Searching the log, and reporting on it.

mod index;
mod report;
mod search;

pub use report::{AskReport, RuleAsks, report};
pub use search::{Found, Search};
