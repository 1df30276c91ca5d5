//! Making and opening gates, and letting policies in. It comes last because a pack's fixtures run
//! through a whole gate.

mod builder;
mod packs;
mod watch;

pub use builder::Builder;
pub use packs::Publisher;
