//! The project's files before, during and after a run: which are covered, and what is tidied away.

mod elsewhere;
mod guarding;
mod names;
mod patrol;
mod record;
mod refresh;
mod scan;
mod stand_ins;
mod survey;
mod sweep;
mod watch;

pub use names::{Lists, Names};
pub(crate) use survey::Survey;
pub(crate) use watch::Watch;
