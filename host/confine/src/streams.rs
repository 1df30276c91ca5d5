//! The program's standard streams. One that is a file outside becomes a pipe: through `/proc`, the
//! program could open that file anew, and so write what it was given to read, or the reverse.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};

use crate::terminal::{self, Terminal};

/// What stands between the program's streams and the gate's.
#[derive(Default)]
pub(crate) struct Relays {
    pub(crate) terminal: Option<Terminal>,
    input: Option<Input>,
    outputs: Vec<JoinHandle<()>>,
}

struct Input {
    file: File,
    unread: PipeReader,
    is_over: Arc<AtomicBool>,
    /// Gives the place in the file up to which it has filled the pipe.
    feeding: JoinHandle<u64>,
}

/// The program's standard input, output and error.
pub(crate) fn relayed() -> Result<([OwnedFd; 3], Relays)> {
    let mut input = io::stdin().as_fd().try_clone_to_owned()?;
    let mut output = io::stdout().as_fd().try_clone_to_owned()?;
    let mut errors = io::stderr().as_fd().try_clone_to_owned()?;
    let mut relays = Relays::default();
    if file_of(&input)?.is_some() {
        let relay = relays.input.insert(Input::start(input.into())?);
        input = relay.unread.try_clone()?.into();
    }
    let output_file = file_of(&output)?;
    if output_file.is_some() {
        output = relays.pipe_to(output.into())?;
    }
    match file_of(&errors)? {
        // One pipe keeps the order of what is written to both.
        Some(file) if Some(file) == output_file => errors = output.try_clone()?,
        Some(_) => errors = relays.pipe_to(errors.into())?,
        None => {}
    }
    let mut streams = [input, output, errors];
    relays.terminal = terminal::stand_in_for(&mut streams)?;
    Ok((streams, relays))
}

impl Relays {
    /// Passes on what is left. Nothing inside may be running.
    pub(crate) fn finish(self) {
        if let Some(terminal) = self.terminal {
            terminal.finish();
        }
        self.input.map(Input::finish);
        for output in self.outputs {
            _ = output.join();
        }
    }

    fn pipe_to(&mut self, mut file: File) -> io::Result<OwnedFd> {
        let (mut reader, writer) = io::pipe()?;
        self.outputs.push(std::thread::spawn(move || drop(io::copy(&mut reader, &mut file))));
        Ok(writer.into())
    }
}

impl Input {
    fn start(mut file: File) -> io::Result<Self> {
        let (unread, writer) = io::pipe()?;
        let is_over = Arc::new(AtomicBool::new(false));
        let start = file.stream_position()?;
        let source = file.try_clone()?;
        let stop = is_over.clone();
        let feeding = std::thread::spawn(move || feed(&source, start, writer, &stop));
        Ok(Self { file, unread, is_over, feeding })
    }

    /// Whoever reads the file next goes on where the program stopped.
    fn finish(mut self) -> Option<u64> {
        self.is_over.store(true, Ordering::Relaxed);
        let left = io::copy(&mut self.unread, &mut io::sink()).ok()?;
        let fed = self.feeding.join().ok()?;
        self.file.seek(SeekFrom::Start(fed.checked_sub(left)?)).ok()
    }
}

fn feed(file: &File, mut place: u64, mut pipe: PipeWriter, is_over: &AtomicBool) -> u64 {
    let mut buffer = [0; 16 << 10];
    while !is_over.load(Ordering::Relaxed)
        && let Ok(count @ 1..) = file.read_at(&mut buffer, place)
        && pipe.write_all(buffer.get(..count).unwrap_or_default()).is_ok()
    {
        place += count as u64;
    }
    place
}

/// Its device and number, if the stream is a file on a disk.
fn file_of(stream: &OwnedFd) -> Result<Option<(u64, u64)>> {
    let facts = File::from(stream.try_clone()?).metadata()?;
    ensure!(!facts.is_dir(), "a standard stream is a folder, which would be a way out");
    let is_stored = facts.is_file() || facts.file_type().is_block_device();
    Ok(is_stored.then(|| (facts.dev(), facts.ino())))
}
