//! What stops calls: revoking and freezing.

mod ends;
mod freezes;
mod losses;
mod revoke;

pub use freezes::Thawed;
pub use revoke::Whose;
