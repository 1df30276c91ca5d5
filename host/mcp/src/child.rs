//! An upstream that is a program, from its start to the end of all that it has started.

use std::io::PipeWriter;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use oncegate::settings;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::inbox::Inbox;
use crate::message::MESSAGE_BYTES_MAX;

/// How long a child has to end once its input is closed, and again once it is told to.
const EXIT: Duration = Duration::from_secs(2);
const BASIC_VARIABLES: [&str; 9] =
    ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

static UPSTREAM_STDERR: OnceLock<PipeWriter> = OnceLock::new();
static CHILDREN: LazyLock<(TaskTracker, CancellationToken)> = LazyLock::new(Default::default);

/// Upstreams that start from now on write their standard error here, instead of sharing this
/// process's, where they would hang if nobody read it.
pub fn send_upstream_stderr_to(pipe: PipeWriter) {
    _ = UPSTREAM_STDERR.set(pipe);
}

/// For a process that is about to end: ends each upstream, after time to finish.
pub async fn stop_upstreams() {
    let (children, stop) = &*CHILDREN;
    stop.cancel();
    children.close();
    children.wait().await;
}

/// Returns where to send its lines. Dropping that ends it.
pub(crate) fn start(
    settings: &settings::Upstream,
    inbox: Arc<Inbox>,
) -> Result<mpsc::UnboundedSender<String>, String> {
    let (program, arguments) = settings.command.split_first().ok_or("it has no command")?;
    let mut command = tokio::process::Command::new(program);
    // A group of its own, since the server itself is often a child of `sh` or `npx`.
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    if let Some(folder) = &settings.cwd {
        command.current_dir(folder);
    }
    if let Some(Ok(pipe)) = UPSTREAM_STDERR.get().map(PipeWriter::try_clone) {
        command.stderr(pipe);
    }
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        // The gate's own keys are none of the upstream's business.
        if text.starts_with("ONCEGATE_")
            || !settings.inherit_env && !BASIC_VARIABLES.contains(&&*text)
        {
            command.env_remove(&name);
        }
    }
    command.envs(settings.env.iter().map(|(name, value)| (name, value.reveal())));
    let child = command.spawn().map_err(|error| format!("`{program}` does not start: {error}"))?;
    let id = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or("it has ended")?;
    let (lines, to_write) = mpsc::unbounded_channel();
    CHILDREN.0.spawn(attend(Group { child, id, has_ended: false }, to_write, inbox));
    Ok(lines)
}

async fn attend(
    mut group: Group,
    mut to_write: mpsc::UnboundedReceiver<String>,
    inbox: Arc<Inbox>,
) {
    let (Some(mut input), Some(output)) = (group.child.stdin.take(), group.child.stdout.take())
    else {
        return;
    };
    let write = async move {
        while let Some(line) = to_write.recv().await {
            // A child that has closed its input is about to end, which the reader reports.
            _ = input.write_all(line.as_bytes()).await;
        }
    };
    let heard = inbox.clone();
    // It reads on while the child finishes, which must not die of a closed pipe.
    let mut read = tokio::spawn(async move {
        let codec =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MESSAGE_BYTES_MAX);
        let mut lines = FramedRead::new(output, codec);
        while let Some(line) = lines.next().await {
            match line {
                Ok(line) => heard.receive(&String::from_utf8_lossy(&line), None),
                Err(_) => return heard.close("printed a line that is too long"),
            }
        }
    });
    tokio::select! { () = write => {}, _ = &mut read => {}, () = CHILDREN.1.cancelled() => {} }
    match timeout(EXIT, group.child.wait()).await {
        Ok(Ok(status)) => {
            inbox.close(&format!("has ended ({status})"));
            group.wait().await;
        }
        _ => inbox.close("has closed its output"),
    }
    if !group.has_ended {
        _ = kill_process_group(group.id, Signal::TERM);
        group.wait().await;
    }
}

/// Dropping it kills whatever is left.
struct Group {
    child: Child,
    id: Pid,
    has_ended: bool,
}

impl Group {
    async fn wait(&mut self) {
        let all_end = async {
            _ = self.child.wait().await;
            while test_kill_process_group(self.id).is_ok() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        self.has_ended = timeout(EXIT, all_end).await.is_ok();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = kill_process_group(self.id, Signal::KILL);
        }
    }
}
