//! Policies: their sources, the packs that they come in, and loading their layers into one.

pub(crate) mod built_in;
mod cache;
mod checker;
mod compose;
mod continuity;
mod guard;
mod loaded;
pub(crate) mod pack;
mod reliance;
mod source;

pub(crate) use built_in::ModuleKind;
pub(crate) use cache::account_cache;
pub use checker::Checker;
pub(crate) use guard::{Guard, Guards};
pub(crate) use loaded::Layer;
pub use loaded::Policy;
pub use source::PolicySource;
pub(crate) use source::{layers_in, stack_of};
