//! JSON lines on standard error, which never wait for a reader.
//!
//! A file takes each line at once. For a pipe, a socket or a terminal, lines go through a bounded
//! queue. Those that do not fit are dropped, and a later line says how many.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::json;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

const QUEUE_BYTES_MAX: usize = 1 << 20;
/// A longer line of an upstream's is passed on in pieces.
const PIECE_BYTES_MAX: u64 = 16 << 10;
/// How long the exit waits for a reader to take what is queued.
const FLUSH: Duration = Duration::from_secs(2);

/// Dropping it writes what is still queued.
#[must_use]
pub(crate) struct Log(Option<Arc<Queue>>);

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped: u64,
    is_writing: bool,
}

pub(crate) fn start(level: &str) -> Result<Log> {
    let level: tracing::Level = level.parse().context("`server.log_level`")?;
    // A handle of its own, so that a write which hangs holds no lock that others need.
    let stderr = File::from(cfg_select! {
        unix => { std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()? }
        _ => { std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned()? }
    });
    // On Windows, a console has no metadata.
    let (writer, log) = if stderr.metadata().is_ok_and(|about| about.is_file()) {
        (BoxMakeWriter::new(io::stderr), Log(None))
    } else {
        let queue = Queue::start(stderr).context("cannot start the log")?;
        (BoxMakeWriter::new(queue.clone()), Log(Some(queue)))
    };
    // Libraries log URLs and headers, which may hold secrets.
    let own = tracing_subscriber::filter::Targets::new().with_target("oncegate", level);
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(writer);
    tracing_subscriber::registry().with(lines).with(own).try_init()?;
    Ok(log)
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            let is_busy = |state: &mut State| state.is_writing || state.has_more();
            queue.emptied.wait_while_for(&mut queue.state.lock(), is_busy, FLUSH);
        }
    }
}

impl Queue {
    fn start(stderr: File) -> io::Result<Arc<Self>> {
        let (queue, (from_upstreams, to_log)) = (Arc::new(Self::default()), io::pipe()?);
        let (writer, reader) = (queue.clone(), queue.clone());
        let thread = || std::thread::Builder::new().name("log".into());
        thread().spawn(move || writer.write_to(stderr))?;
        thread().spawn(move || reader.read_from(from_upstreams))?;
        oncegate_mcp::send_upstream_stderr_to(to_log);
        Ok(queue)
    }

    fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.bytes + line.len() > QUEUE_BYTES_MAX {
            state.dropped += 1;
        } else {
            state.bytes += line.len();
            state.lines.push_back(line.to_vec());
        }
        self.filled.notify_one();
    }

    fn write_to(&self, mut stderr: File) {
        let mut state = self.state.lock();
        loop {
            self.filled.wait_while(&mut state, |state| !state.has_more());
            let lines = std::mem::take(&mut state.lines);
            let dropped = std::mem::take(&mut state.dropped);
            (state.bytes, state.is_writing) = (0, true);
            MutexGuard::unlocked(&mut state, || {
                // One write for each line keeps it whole among those of other processes.
                for line in lines.into_iter().chain((dropped > 0).then(|| notice(dropped))) {
                    // There is nowhere left to report a failure to log.
                    _ = stderr.write_all(&line);
                }
            });
            state.is_writing = false;
            self.emptied.notify_all();
        }
    }

    fn read_from(&self, pipe: PipeReader) {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while let Ok(1..) = (&mut pipe).take(PIECE_BYTES_MAX).read_until(b'\n', &mut line) {
            self.push(&line);
            line.clear();
        }
    }
}

impl State {
    fn has_more(&self) -> bool {
        !self.lines.is_empty() || self.dropped > 0
    }
}

/// The subscriber hands over each event in one write.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn notice(dropped: u64) -> Vec<u8> {
    let timestamp = format!("{:.6}", jiff::Timestamp::now());
    let line = json!({"timestamp": timestamp, "level": "WARN", "event": "log_lines_dropped", "count": dropped});
    format!("{line}\n").into_bytes()
}
