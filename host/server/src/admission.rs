//! Refuses at once what the server has no room for. Nothing waits in a queue.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use oncegate::{Digest, settings};
use oncegate_api::Problem;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::App;

const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct Admission {
    work: Arc<Semaphore>,
    /// Only credentials that have proved themselves get an entry.
    by_credential: Mutex<HashMap<Digest, Usage>>,
}

struct Usage {
    open: Arc<Semaphore>,
    second_began: Instant,
    this_second: u32,
}

impl Admission {
    pub(crate) fn new(settings: &settings::Server) -> Self {
        Self { work: Arc::new(Semaphore::new(settings.requests)), by_credential: Mutex::default() }
    }

    pub(crate) fn forget_idle(&self) {
        let is_busy = |usage: &Usage| {
            Arc::strong_count(&usage.open) > 1 || usage.second_began.elapsed() < SECOND
        };
        self.by_credential.lock().retain(|_, usage| is_busy(usage));
    }
}

impl App {
    /// A place for one request of `credential`, for as long as that lasts.
    pub(crate) fn admit(&self, credential: Digest) -> Result<OwnedSemaphorePermit, Problem> {
        let (settings, now) = (&self.gate.settings().server, Instant::now());
        let mut by_credential = self.admission.by_credential.lock();
        let usage = by_credential.entry(credential).or_insert_with(|| Usage {
            open: Arc::new(Semaphore::new(settings.requests_per_credential)),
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

    /// Runs `work` on a thread of its own. Its place is held even if the client has gone.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> oncegate::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let place = self.place()?;
        Ok(crate::blocking(move || (work(), place).0).await?)
    }

    /// Room for one request at work.
    pub(crate) fn place(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let place = self.admission.work.clone().try_acquire_owned();
        place.map_err(|_| self.shed(StatusCode::SERVICE_UNAVAILABLE, "the gate", "requests"))
    }

    fn shed(&self, status: StatusCode, who: &str, limit: &'static str) -> Problem {
        self.metrics.shed(limit);
        Problem::new(
            status,
            format!("{who} has too many requests (`server.{limit}`); try again shortly"),
        )
    }
}
