//! A program with all that it starts, since the server itself is often a child of `sh` or `npx`.
//! On Windows it is the program alone, and the rest only see their input close.

use std::io;
use std::time::Duration;

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// Dropping it kills whatever is left.
pub(crate) struct Group {
    pub(crate) child: Child,
    #[cfg(unix)]
    id: Pid,
    has_ended: bool,
}

impl Group {
    pub(crate) fn start(mut command: Command) -> io::Result<Self> {
        #[cfg(unix)]
        command.process_group(0);
        let child = command.spawn()?;
        Ok(Self {
            #[cfg(unix)]
            id: (child.id().and_then(|id| Pid::from_raw(id.cast_signed())))
                .ok_or_else(|| io::Error::other("it has ended"))?,
            child,
            has_ended: false,
        })
    }

    pub(crate) async fn wait(&mut self, patience: Duration) {
        let all_end = async {
            _ = self.child.wait().await;
            #[cfg(unix)]
            while test_kill_process_group(self.id).is_ok() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        self.has_ended = timeout(patience, all_end).await.is_ok();
    }

    /// Asks what is left to end, and kills it if it does not.
    pub(crate) async fn end(mut self, patience: Duration) {
        if !self.has_ended {
            #[cfg(unix)]
            let _ = kill_process_group(self.id, Signal::TERM);
            self.wait(patience).await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = cfg_select! {
                unix => { kill_process_group(self.id, Signal::KILL) }
                _ => { self.child.start_kill() }
            };
        }
    }
}
