//! Where old records go, and taking personal data out of them.

mod archive;
#[cfg(feature = "s3")]
mod bucket;
mod copies;
mod erase;
mod place;
mod segment;

pub use archive::Archived;
pub use erase::{Erased, Erasure};
