//! Policies: their sources, the packs that they come in, and loading them.

mod cache;
mod loader;
pub(crate) mod pack;
mod source;

pub(crate) use cache::account_cache;
pub use loader::{Checker, Policy};
use oncegate_core::Digest;
pub use source::PolicySource;
pub(crate) use source::is_outdated_built_in;

/// A policy's version, from the digests of its module and its configuration.
pub(crate) fn version(module: Digest, config: Digest) -> Digest {
    Digest::of([module.0, config.0].concat())
}
