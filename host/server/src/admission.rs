//! What the server has room for. A request past a limit on their number is refused at once. One that
//! needs memory waits for it a while, and a brake is never refused.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use oncegate::{Digest, Gate, settings};
use oncegate_api::Problem;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::App;
use crate::lane::Lane;
use crate::memory::{Full, Pool, Reserved, working_bytes};
use crate::routes::Incoming;

const SECOND: Duration = Duration::from_secs(1);
/// At work at once for callers who have proved no credential yet.
const STRANGERS_MAX: usize = 16;
/// A call that takes no more than this is bounded by `server.requests` alone, and never waits.
const SMALL_WORKING_BYTES: usize = 128 << 10;

/// How many of one agent's small calls are decided at once. A call takes another turn for each
/// `TURN_BYTES`.
const AGENT_TURNS: u32 = 16;
const TURN_BYTES: usize = 2048;

pub(crate) struct Admission {
    work: Arc<Semaphore>,
    strangers: Arc<Semaphore>,
    /// For looking up who pulls a brake, so that made-up keys hold up no operator who is known.
    brake_strangers: Lane,
    bodies: Pool,
    working: Pool,
    answers: Pool,
    /// Only credentials that have proved themselves get an entry.
    by_credential: Mutex<HashMap<Digest, Usage>>,
}

/// How much an operation may read from the ledger, which is not known before it has.
#[derive(Clone, Copy)]
pub(crate) enum Reads {
    OneIntent,
    Page,
}

struct Usage {
    open: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    second_began: Instant,
    this_second: u32,
}

impl Admission {
    pub(crate) fn new(settings: &settings::Server) -> Self {
        Self {
            work: Arc::new(Semaphore::new(settings.requests)),
            strangers: Arc::new(Semaphore::new(STRANGERS_MAX)),
            brake_strangers: Lane::new(),
            // A client decides how long its body takes, so its share of those is the smallest.
            bodies: Pool::new("buffer_bytes", settings.buffer_bytes, 1),
            working: Pool::new("working_bytes", settings.working_bytes, 3),
            answers: Pool::new("answer_bytes", settings.answer_bytes, 2),
            by_credential: Mutex::default(),
        }
    }

    pub(crate) fn forget_idle(&self) {
        let is_busy = |usage: &Usage| {
            Arc::strong_count(&usage.open) > 1 || usage.second_began.elapsed() < SECOND
        };
        self.by_credential.lock().retain(|_, usage| is_busy(usage));
        [&self.bodies, &self.working, &self.answers].into_iter().for_each(Pool::forget_idle);
    }
}

impl App {
    /// A place for one request of `credential`, for as long as that lasts.
    pub(crate) fn admit(&self, credential: Digest) -> Result<OwnedSemaphorePermit, Problem> {
        let (settings, now) = (&self.gate.settings().server, Instant::now());
        let mut by_credential = self.admission.by_credential.lock();
        let usage = by_credential.entry(credential).or_insert_with(|| Usage {
            open: Arc::new(Semaphore::new(settings.requests_per_credential)),
            turns: Arc::new(Semaphore::new(AGENT_TURNS as usize)),
            second_began: now,
            this_second: 0,
        });
        if now.duration_since(usage.second_began) >= SECOND {
            (usage.second_began, usage.this_second) = (now, 0);
        }
        usage.this_second = usage.this_second.saturating_add(1);
        let too_many = |limit| self.shed(StatusCode::TOO_MANY_REQUESTS, "this credential", limit);
        if usage.this_second > settings.requests_per_second {
            return Err(too_many("requests_per_second"));
        }
        usage.open.clone().try_acquire_owned().map_err(|_| too_many("requests_per_credential"))
    }

    /// Runs `work` for a caller who has proved no credential. Such callers take turns, and none of
    /// the places of those who have.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Gate) -> oncegate::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = self.admission.strangers.clone().acquire_owned();
        let Ok(Ok(turn)) = tokio::time::timeout(self.patience(), turn).await else {
            let status = StatusCode::SERVICE_UNAVAILABLE;
            return Err(self.shed(status, "the gate", "client_timeout_seconds"));
        };
        Ok(self.with_gate(move |gate| (work(gate), turn).0).await?)
    }

    /// An agent's turn to have a call decided. Its other calls wait here, and not in the queues that all
    /// callers share.
    pub(crate) async fn turn(
        &self,
        credential: Digest,
        body_bytes: usize,
    ) -> Result<OwnedSemaphorePermit, Problem> {
        let turns =
            self.admission.by_credential.lock().get(&credential).map(|usage| usage.turns.clone());
        let weight = (1 + body_bytes / TURN_BYTES).min(AGENT_TURNS as usize) as u32;
        let turn = async { turns?.acquire_many_owned(weight).await.ok() };
        let turn = tokio::time::timeout(self.patience(), turn).await.ok().flatten();
        turn.ok_or_else(|| {
            self.shed(StatusCode::TOO_MANY_REQUESTS, "this credential", "client_timeout_seconds")
        })
    }

    /// Room for one request at work.
    pub(crate) fn place(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let place = self.admission.work.clone().try_acquire_owned();
        place.map_err(|_| self.shed(StatusCode::SERVICE_UNAVAILABLE, "the gate", "requests"))
    }

    /// Room to keep a body of this size.
    pub(crate) async fn reserve_body(
        &self,
        credential: Digest,
        bytes: usize,
    ) -> Result<Reserved, Problem> {
        self.reserve(&self.admission.bodies, credential, bytes).await
    }

    /// Room to parse `json` and decide on it.
    pub(crate) async fn reserve_working(
        &self,
        credential: Digest,
        json: &[u8],
    ) -> Result<Reserved, Problem> {
        match working_bytes(json) {
            ..=SMALL_WORKING_BYTES => Ok(Reserved::default()),
            bytes => self.reserve(&self.admission.working, credential, bytes).await,
        }
    }

    /// Whether parsing all of `json` stays within one credential's share.
    pub(crate) fn can_parse(&self, json: &[u8]) -> bool {
        self.admission.working.fits_a_share(working_bytes(json))
    }

    async fn reserve(
        &self,
        pool: &Pool,
        credential: Digest,
        bytes: usize,
    ) -> Result<Reserved, Problem> {
        let deadline = tokio::time::Instant::now() + self.patience();
        pool.reserve(credential, bytes, deadline).await.map_err(|full| match full {
            Full::Share => {
                self.shed(StatusCode::TOO_MANY_REQUESTS, "this credential", pool.setting)
            }
            Full::Pool => self.shed(StatusCode::SERVICE_UNAVAILABLE, "the gate", pool.setting),
        })
    }

    fn shed(&self, status: StatusCode, who: &str, limit: &'static str) -> Problem {
        self.metrics.shed(limit);
        Problem::new(
            status,
            format!("{who} has too many requests (`server.{limit}`); try again shortly"),
        )
    }
}

impl Incoming {
    /// Runs `work`, which finds out who the caller is.
    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> oncegate::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        match self.brake {
            Some(_) => Ok(self.app.admission.brake_strangers.run(work).await?),
            None => self.app.work(move |_| work()).await,
        }
    }

    /// Runs `work` for `credential` on a thread of its own. Its place is held even if the client has
    /// gone.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        credential: Digest,
        reads: Reads,
        work: impl FnOnce() -> oncegate::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        if let Some(lane) = &self.brake {
            return Ok(lane.run(work).await?);
        }
        let bytes = match reads {
            Reads::OneIntent => 512 << 10,
            Reads::Page => 8 << 20,
        };
        let reserved = self.app.reserve(&self.app.admission.answers, credential, bytes).await?;
        let place = self.app.place()?;
        Ok(crate::blocking(move || (work(), place, reserved).0).await?)
    }
}
