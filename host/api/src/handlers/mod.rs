//! What each operation does. All are thin: only the gate decides.

pub(crate) mod admin;
pub(crate) mod answers;
pub(crate) mod calls;
pub(crate) mod intents;
pub(crate) mod log;
mod paging;
pub(crate) mod policies;
pub(crate) mod tasks;
