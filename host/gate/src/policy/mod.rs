//! Policies: their sources, the packs that they come in, and loading them.

pub(crate) mod built_in;
mod cache;
mod guard;
mod loader;
pub(crate) mod pack;
mod source;

pub(crate) use built_in::ModuleKind;
pub(crate) use cache::account_cache;
pub use guard::MAIN_LAYER;
pub(crate) use guard::{Guard, Guards};
pub use loader::{Checker, Policy};
use oncegate_core::Digest;
pub use source::PolicySource;

/// A policy's version, from the digests of its module and its configuration.
pub(crate) fn version(module: Digest, config: Digest) -> Digest {
    Digest::of([module.0, config.0].concat())
}
