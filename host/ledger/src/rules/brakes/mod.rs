//! What stops calls: revoking and freezing.

mod freezes;
mod revoke;

pub use revoke::Whose;
