//! The audit log: its size, checkpoints, index and archive, and erasure.

mod allowance;
mod archive;
mod checkpoints;
mod erase;
mod index;

pub use index::{CHAPTER, Term};
