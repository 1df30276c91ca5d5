//! The table of a gate's operations, and a connection to a gate, local or served. It holds no server.
//!
//! This crate is a part of the `oncegate` command and of the Python package.

mod connection;
mod context;
mod handlers;
mod openapi;
mod operations;
mod otlp;
mod problem;
mod route;
mod spans;
pub mod wire;

pub use connection::{Connection, prompt_to_send};
pub use context::{Context, request_url};
pub use handlers::intents::{intent_id, visible_to};
pub use openapi::document as openapi;
pub use operations::*;
pub use problem::{PROBLEM_MEDIA_TYPE, Problem, explain, retry_after};
pub use route::{CallOperation, Kind, Operation, Route, Visitor, WAIT_SECONDS_MAX};
