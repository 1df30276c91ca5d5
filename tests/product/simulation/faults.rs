//! Makes a real store's next commit fail, or succeed and lose its answer.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use oncegate::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    CommitFails,
    AnswerIsLost,
}

/// The start of a row of Postgres's with a number, a null and a time.
const DRAFT_WRITTEN: &[u8] = b"D\0\0\0\x22\0\x03\0\0\0\x08";

type Armed = Arc<Mutex<Option<Fault>>>;

pub(super) enum Saboteur {
    /// SQLite has no answer to lose, so there the caller drops the gate's.
    Trigger,
    Wire(Armed),
}

impl Saboteur {
    /// Puts itself between the gate and a database server, if the settings name one.
    pub(super) fn new(settings: &mut Settings) -> Self {
        let url = settings.ledger.url.reveal();
        let Some((_, rest)) = url.split_once("localhost:") else { return Self::Trigger };
        let port: u16 = rest.split('/').next().unwrap().parse().unwrap();
        let (listener, armed) = (TcpListener::bind("127.0.0.1:0").unwrap(), Armed::default());
        let own = listener.local_addr().unwrap().to_string();
        settings.ledger.url = url.replace(&format!("localhost:{port}"), &own).into();
        let shared = armed.clone();
        std::thread::spawn(move || {
            for gate in listener.incoming() {
                relay(gate.unwrap(), TcpStream::connect(("127.0.0.1", port)).unwrap(), &shared);
            }
        });
        Self::Wire(armed)
    }

    pub(super) fn during<T>(&self, fault: Fault, dir: &Path, work: impl FnOnce() -> T) -> T {
        const FAIL: &str =
            "CREATE TRIGGER fail AFTER INSERT ON audit BEGIN SELECT RAISE(ABORT, 'planted'); END";
        match (self, fault) {
            (Self::Wire(armed), _) => {
                *armed.lock().unwrap() = Some(fault);
                work()
            }
            (Self::Trigger, Fault::AnswerIsLost) => work(),
            (Self::Trigger, Fault::CommitFails) => {
                let ledger = rusqlite::Connection::open(dir.join("ledger.sqlite")).unwrap();
                ledger.execute_batch(FAIL).unwrap();
                (work(), ledger.execute_batch("DROP TRIGGER fail").unwrap()).0
            }
        }
    }
}

fn relay(gate: TcpStream, database: TcpStream, armed: &Armed) {
    let has = |bytes: &[u8], word: &[u8]| bytes.windows(word.len()).any(|part| part == word);
    let (armed, loses_answer) = (armed.clone(), Arc::new(AtomicBool::new(false)));
    let (still_armed, must_lose) = (armed.clone(), loses_answer.clone());
    carry(&gate, &database, move |bytes| {
        // Redis also reads with scripts, but none of those touches the version.
        let is_commit = has(bytes, b"COMMIT\0")
            || (has(bytes, b"EVALSHA") && has(bytes, b"{oncegate}:version"));
        // A draft may write nothing, which only its answer tells.
        let strikes = |fault: &mut Fault| *fault == Fault::CommitFails || !has(bytes, b"guesses");
        let fault = armed.lock().unwrap().take_if(|fault| is_commit && strikes(fault));
        must_lose.fetch_or(fault.is_some(), Ordering::SeqCst);
        (fault != Some(Fault::CommitFails)).then_some(true)
    });
    carry(&database, &gate, move |bytes| {
        if has(bytes, DRAFT_WRITTEN) && still_armed.lock().unwrap().take().is_some() {
            loses_answer.store(true, Ordering::SeqCst);
        }
        match loses_answer.load(Ordering::SeqCst) {
            true => (!has(bytes, b"COMMIT\0") && bytes != b":1\r\n").then_some(false),
            false => Some(true),
        }
    });
}

/// `passes` says whether to pass some bytes on, or with `None` to cut the connection.
fn carry(
    source: &TcpStream,
    sink: &TcpStream,
    passes: impl Fn(&[u8]) -> Option<bool> + Send + 'static,
) {
    let (mut source, mut sink) = (source.try_clone().unwrap(), sink.try_clone().unwrap());
    sink.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = source.read(&mut buffer)
            && let Some(passes) = passes(&buffer[..length])
            && (!passes || sink.write_all(&buffer[..length]).is_ok())
        {}
        _ = (source.shutdown(Shutdown::Both), sink.shutdown(Shutdown::Both));
    });
}
