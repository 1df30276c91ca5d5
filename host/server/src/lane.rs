//! Threads for the brakes, apart from every pool that load can fill.

use std::sync::Arc;

use oncegate::Result;
use tokio::sync::{Semaphore, oneshot};

use crate::unavailable;

const THREADS_MAX: usize = 8;

/// Work here is never refused. It waits its turn, and the connections bound how much can wait.
#[derive(Clone)]
pub(crate) struct Lane(Arc<Semaphore>);

impl Lane {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(THREADS_MAX)))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.clone().acquire_owned().await.map_err(unavailable)?;
        let (sender, finished) = oneshot::channel();
        let thread = std::thread::Builder::new().name("brake".into()).spawn(move || {
            _ = sender.send(work());
            drop(turn);
        });
        thread.map_err(|error| unavailable(format!("cannot start a thread: {error}")))?;
        finished.await.map_err(|_| unavailable("the operation was interrupted"))?
    }
}
