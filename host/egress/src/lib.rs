//! An agent's way out to the network. It is thin over the executor: only the gate decides.
//!
//! This crate is a part of the `oncegate` command.

mod api;
pub mod tunnel;

pub use api::{Agent, Apis, Body, problem_response};
