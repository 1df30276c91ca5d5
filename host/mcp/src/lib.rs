//! The MCP proxy. It ends the protocol on each side and writes every message anew, so nothing
//! reaches the upstream that it has not understood. What it does not know is closed.
//!
//! This crate is a part of the `oncegate` command. It holds no HTTP server.

mod child;
mod clearing;
mod definitions;
mod diffs;
mod exchange;
mod fetching;
mod headers;
pub mod hosted;
mod inbox;
mod message;
pub mod oauth;
mod paused;
mod plain;
mod process_group;
mod refusals;
mod relay;
mod remote;
mod session;
mod stdio;
mod target;
mod tools;
mod transport;
mod upstream;

pub use child::{send_upstream_stderr_to, stop_upstreams};
pub use definitions::{definition_digest, list_tools};
use oncegate_executor::blocking;
pub use plain::Plain;
pub use stdio::serve_stdio;
pub use target::default_target;
pub use tools::qualified_name;
