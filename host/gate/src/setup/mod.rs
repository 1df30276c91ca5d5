//! Making and opening gates, and letting policies in. It comes last because a pack's fixtures run
//! through a whole gate.

mod backup;
mod builder;
mod packs;
mod watch;

pub use backup::Backup;
pub use builder::Builder;
pub use packs::Publisher;
