//! Group commit. A caller that finds no commit under way runs everything that is queued, in one
//! transaction. A lone caller therefore never changes threads, and a crowd shares one sync.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::{Error, Ledger, Result, Txn};

#[derive(Default)]
pub(crate) struct Queue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    jobs: Vec<Arc<dyn Job>>,
    has_leader: bool,
}

/// A rule with its caller, whatever its result's type.
trait Job: Send + Sync {
    fn run(&self, txn: &mut Txn<'_>) -> Result<()>;
    fn wake(&self, signal: Signal);
}

enum Signal {
    /// It is this caller's turn to run the queue.
    Lead,
    /// The batch is durable, or else not to be believed.
    Finished(Result<()>),
}

struct Ticket<F, T> {
    rule: F,
    /// INVARIANT: not handed out before `Signal::Finished(Ok)`.
    result: Mutex<Option<Result<T>>>,
    signal: Mutex<(Option<Signal>, Option<Waker>)>,
}

impl Ledger {
    /// Runs `rule` atomically, and returns once its writes are durable. That includes the audit
    /// record of a rule that returns an error. The rule may run more than once.
    pub fn commit<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Txn<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        pollster::block_on(self.commit_async(rule))
    }

    /// [`Ledger::commit`], in which only the one caller who leads a batch holds a thread.
    /// Others may be waiting for this one to lead, so it must be polled to its end.
    pub async fn commit_async<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Txn<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (result, signal) = Default::default();
        let ticket = Arc::new(Ticket { rule, result, signal });
        let has_leader = {
            let mut waiting = self.queue.0.lock();
            waiting.jobs.push(ticket.clone());
            std::mem::replace(&mut waiting.has_leader, true)
        };
        if !has_leader {
            self.lead();
        }
        loop {
            match poll_fn(|context| ticket.poll(context.waker())).await {
                Signal::Lead => self.lead(),
                Signal::Finished(committed) => {
                    committed?;
                    return ticket.result.lock().take().unwrap_or_else(|| Err(interrupted()));
                }
            }
        }
    }

    fn lead(&self) {
        let jobs = std::mem::take(&mut self.queue.0.lock().jobs);
        let mut batch = Batch { queue: &self.queue, jobs, committed: None };
        batch.committed = Some(self.backend.commit(&mut |snapshot| {
            let mut txn = Txn::begin(snapshot, &self.options, true)?;
            batch.jobs.iter().try_for_each(|job| job.run(&mut txn))?;
            txn.finish()
        }));
    }
}

/// Hands over and answers on drop, so that even a panic strands no caller.
struct Batch<'q> {
    queue: &'q Queue,
    jobs: Vec<Arc<dyn Job>>,
    committed: Option<Result<()>>,
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        let committed = self.committed.take().unwrap_or_else(|| Err(interrupted()));
        for job in self.jobs.drain(..) {
            job.wake(Signal::Finished(committed.clone()));
        }
        let mut waiting = self.queue.0.lock();
        match waiting.jobs.first() {
            Some(next) => next.wake(Signal::Lead),
            None => waiting.has_leader = false,
        }
    }
}

impl<F, T> Ticket<F, T> {
    fn poll(&self, waker: &Waker) -> Poll<Signal> {
        let (signal, waiter) = &mut *self.signal.lock();
        *waiter = Some(waker.clone());
        signal.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<F: Fn(&mut Txn<'_>) -> Result<T> + Send + Sync, T: Send> Job for Ticket<F, T> {
    fn run(&self, txn: &mut Txn<'_>) -> Result<()> {
        match (self.rule)(txn) {
            // The rule may have stopped half way, so the whole batch is given up.
            Err(error @ Error::Unavailable(_)) => return Err(error),
            result => *self.result.lock() = Some(result),
        }
        Ok(())
    }

    fn wake(&self, signal: Signal) {
        let (_, waiter) = std::mem::replace(&mut *self.signal.lock(), (Some(signal), None));
        waiter.into_iter().for_each(Waker::wake);
    }
}

fn interrupted() -> Error {
    Error::Unavailable("a commit was interrupted".into())
}
