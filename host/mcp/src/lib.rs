//! The MCP proxy. It ends the protocol on each side and writes every message anew, so nothing
//! reaches the upstream that it has not understood. What it does not know is closed.
//!
//! This crate is a part of the `oncegate` command. It holds no HTTP server.

mod child;
mod clearing;
mod definitions;
mod exchange;
mod fetching;
mod headers;
pub mod hosted;
mod inbox;
mod links;
mod memory;
mod message;
pub mod oauth;
mod paused;
mod permit;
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
pub use links::real_path;
use oncegate::{Error, Result};
pub use stdio::serve_stdio;
pub use target::default_target;
pub use tools::qualified_name;

/// Runs the gate's work, which waits for disks and databases, off the threads that serve sockets.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.unwrap_or_else(|_| Err(Error::Unavailable("the operation was interrupted".into())))
}
