//! The MCP proxy. It ends the protocol on each side and writes every message anew, so nothing
//! reaches the upstream that it has not understood. What it does not know is closed.
//!
//! This crate is a part of the `oncegate` command. It holds no HTTP server.

mod definitions;
mod exchange;
mod headers;
pub mod hosted;
mod inbox;
mod memory;
mod message;
mod paused;
mod relay;
mod session;
mod stdio;
mod target;
mod tools;
mod transport;
mod upstream;

pub use definitions::{definition_digest, list_tools};
use oncegate::{Error, Result};
pub use stdio::serve_stdio;
pub use target::default_target;
pub use transport::send_upstream_stderr_to;

/// Runs the gate's work, which waits for disks and databases, off the threads that serve sockets.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.unwrap_or_else(|_| Err(Error::Unavailable("the operation was interrupted".into())))
}
