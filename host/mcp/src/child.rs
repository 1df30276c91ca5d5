//! An upstream that is a program, from its start to the end of all that it has started.

use std::io::PipeWriter;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use oncegate::settings;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::inbox::Inbox;
use crate::message::MESSAGE_BYTES_MAX;
use crate::process_group::Group;

/// How long a child has to end once its input is closed, and again once it is told to.
const EXIT: Duration = Duration::from_secs(2);
const BASIC_VARIABLES: &str = if cfg!(windows) {
    "APPDATA COMSPEC LOCALAPPDATA PATH PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME \
     USERPROFILE"
} else {
    "HOME LANG LOGNAME PATH SHELL TERM TMPDIR TZ USER"
};

static UPSTREAM_STDERR: OnceLock<PipeWriter> = OnceLock::new();
static CHILDREN: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
static STOP: LazyLock<Mutex<CancellationToken>> = LazyLock::new(Mutex::default);

/// Upstreams that start from now on write their standard error here, instead of sharing this
/// process's, where they would hang if nobody read it.
pub fn send_upstream_stderr_to(pipe: PipeWriter) {
    _ = UPSTREAM_STDERR.set(pipe);
}

/// Ends each upstream, after time to finish. Once that is done, others can start.
pub async fn stop_upstreams() {
    STOP.lock().cancel();
    CHILDREN.close();
    CHILDREN.wait().await;
    *STOP.lock() = CancellationToken::new();
}

/// Returns where to send its lines. Dropping that ends it.
pub(crate) fn start(
    settings: &settings::Upstream,
    inbox: Arc<Inbox>,
) -> Result<mpsc::UnboundedSender<String>, String> {
    let (program, arguments) = settings.command.split_first().ok_or("it has no command")?;
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    if let Some(folder) = &settings.cwd {
        command.current_dir(folder);
    }
    if let Some(Ok(pipe)) = UPSTREAM_STDERR.get().map(PipeWriter::try_clone) {
        command.stderr(pipe);
    }
    let inherits = settings.inherit_env == Some(true);
    for (name, _) in std::env::vars_os() {
        let text = if cfg!(windows) { name.to_ascii_uppercase() } else { name.clone() };
        let is_basic = BASIC_VARIABLES.split(' ').any(|basic| text == basic);
        // The gate's own keys are none of the upstream's business.
        if text.as_encoded_bytes().starts_with(b"ONCEGATE_") || !inherits && !is_basic {
            command.env_remove(&name);
        }
    }
    command.envs(settings.env.iter().map(|(name, value)| (name, value.reveal())));
    let group =
        Group::start(command).map_err(|error| format!("`{program}` does not start: {error}"))?;
    let (lines, to_write) = mpsc::unbounded_channel();
    CHILDREN.spawn(attend(group, to_write, inbox));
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
    let stop = STOP.lock().clone();
    tokio::select! { () = write => {}, _ = &mut read => {}, () = stop.cancelled() => {} }
    match timeout(EXIT, group.child.wait()).await {
        Ok(Ok(status)) => {
            inbox.close(&format!("has ended ({status})"));
            group.wait(EXIT).await;
        }
        _ => inbox.close("has closed its output"),
    }
    group.end(EXIT).await;
}
