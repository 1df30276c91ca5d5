//! Tasks, with the facts that vouch in them and the marks that their calls set.

mod facts;
mod life;
mod marks;

pub use facts::{FACTS_MAX, Facts, Vouched};
