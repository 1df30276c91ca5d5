//! The open connections, and which of them must close when the server is full.
//!
//! Whoever has taken the most gives way first. All connections that have proved no credential count
//! as one caller's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use oncegate::{Digest, settings};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Connections past the limit, on which only a brake is served.
pub(crate) const SPARES_MAX: usize = 32;
/// So few connections that have only just opened are callers about to speak, and no flood.
const NEWCOMERS_MAX: usize = 4;
const NEWCOMER_AGE: Duration = Duration::from_secs(2);

pub(crate) struct Connections {
    regular_max: usize,
    /// A credential has no use for more connections than it may have requests.
    per_credential: usize,
    unsent_bytes_max: usize,
    /// Oldest first.
    open: Mutex<Vec<Arc<Connection>>>,
}

pub(crate) struct Connection {
    pub(crate) is_spare: bool,
    /// Cancelled when it must give way.
    pub(crate) evicted: CancellationToken,
    opened: Instant,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    /// The credential that it proved last.
    owner: Option<Digest>,
    is_busy: bool,
    answered: Instant,
    unsent_bytes: usize,
}

/// A large answer, which counts against its connection until the socket has taken all of it.
struct Unsent {
    answer: Bytes,
    counted_bytes: usize,
    connection: Arc<Connection>,
}

impl Connections {
    pub(crate) fn new(settings: &settings::Server) -> Self {
        Self {
            regular_max: settings.connections,
            per_credential: settings.requests_per_credential,
            unsent_bytes_max: settings.answer_bytes,
            open: Mutex::default(),
        }
    }

    /// A place for a new connection, unless even the spare ones all serve brakes. Also says whether
    /// the server was full.
    pub(crate) fn add(&self) -> (Option<Arc<Connection>>, bool) {
        let mut open = self.open.lock();
        let spares = open.iter().filter(|connection| connection.is_spare).count();
        let is_full = open.len() - spares >= self.regular_max;
        let mut is_spare = false;
        if is_full {
            let mut victim = self.regular_victim(&open);
            is_spare = victim.is_none();
            if is_spare && spares >= SPARES_MAX {
                victim = open.iter().position(|other| other.is_spare && !other.serves_an_owner());
                if victim.is_none() {
                    return (None, true);
                }
            }
            if let Some(victim) = victim {
                open.remove(victim).evicted.cancel();
            }
        }
        let opened = Instant::now();
        let state = State { owner: None, is_busy: false, answered: opened, unsent_bytes: 0 };
        let evicted = CancellationToken::new();
        let connection = Arc::new(Connection { is_spare, evicted, opened, state: state.into() });
        open.push(connection.clone());
        (Some(connection), is_full)
    }

    pub(crate) fn remove(&self, connection: &Arc<Connection>) {
        self.open.lock().retain(|other| !Arc::ptr_eq(other, connection));
    }

    /// Counts `answer` until it has been sent. To make room, this closes connections whose answers
    /// lie unread, and says whether it had to.
    pub(crate) fn hold_answer(&self, connection: &Arc<Connection>, answer: Bytes) -> (Bytes, bool) {
        // One huge answer, such as a stored module, must not be cut off for its own size.
        let counted_bytes = answer.len().min(self.unsent_bytes_max / 4);
        connection.state.lock().unsent_bytes += counted_bytes;
        let unsent = Unsent { answer, counted_bytes, connection: connection.clone() };
        let (mut open, mut was_full) = (self.open.lock(), false);
        while let Some(victim) = self.unread_victim(&open) {
            open.remove(victim).evicted.cancel();
            was_full = true;
        }
        (Bytes::from_owner(unsent), was_full)
    }

    /// The oldest connection with no credential, or an idle one of a credential that has too many.
    fn regular_victim(&self, open: &[Arc<Connection>]) -> Option<usize> {
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for (index, connection) in open.iter().enumerate().filter(|(_, other)| !other.is_spare) {
            let state = *connection.state.lock();
            by_owner.entry(state.owner).or_default().push((index, connection.opened, state));
        }
        let candidates = by_owner.iter().filter_map(|(owner, own)| {
            let victim = match owner {
                None => own.first().filter(|(_, opened, _)| {
                    own.len() > NEWCOMERS_MAX || opened.elapsed() > NEWCOMER_AGE
                }),
                Some(_) if own.len() > self.per_credential => {
                    let idle = own.iter().filter(|(.., state)| !state.is_busy);
                    idle.min_by_key(|(.., state)| state.answered)
                }
                Some(_) => None,
            };
            victim.map(|(index, ..)| (own.len(), *index))
        });
        candidates.max().map(|(_, index)| index)
    }

    /// Past the limit, the oldest unread answer of the caller who has left the most unread.
    fn unread_victim(&self, open: &[Arc<Connection>]) -> Option<usize> {
        let states = open.iter().map(|connection| *connection.state.lock()).enumerate();
        let unread: Vec<_> = states.filter(|(_, state)| state.unsent_bytes > 0).collect();
        let mut by_owner = HashMap::<_, usize>::new();
        for (_, state) in &unread {
            *by_owner.entry(state.owner).or_default() += state.unsent_bytes;
        }
        if by_owner.values().sum::<usize>() <= self.unsent_bytes_max {
            return None;
        }
        let (owner, _) = by_owner.into_iter().max_by_key(|(_, bytes)| *bytes)?;
        let own = unread.iter().filter(|(_, state)| state.owner == owner);
        own.min_by_key(|(_, state)| state.answered).map(|(index, _)| *index)
    }
}

impl Connection {
    pub(crate) fn prove(&self, credential: Digest) {
        self.state.lock().owner = Some(credential);
    }

    pub(crate) fn begin_request(&self) {
        self.state.lock().is_busy = true;
    }

    pub(crate) fn end_request(&self) {
        let mut state = self.state.lock();
        (state.is_busy, state.answered) = (false, Instant::now());
    }

    fn serves_an_owner(&self) -> bool {
        let state = self.state.lock();
        state.is_busy && state.owner.is_some()
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.connection.state.lock().unsent_bytes -= self.counted_bytes;
    }
}
