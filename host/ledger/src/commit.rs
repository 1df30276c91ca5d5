//! Group commit. Everything that is queued runs in one transaction, so a crowd shares one sync.
//! A lone caller who may block commits on its own thread; otherwise the ledger's own thread
//! does. No pool could stand in for that one, since callers who wait may fill any pool.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Sender, channel};
use std::task::{Poll, Waker};

use oncegate_core::Time;
use parking_lot::Mutex;

use crate::rules::prunable_for;
use crate::{Error, Ledger, Result, Txn, Wait};

#[derive(Default)]
pub(crate) struct Queue {
    jobs: Vec<Arc<dyn Job>>,
    has_leader: bool,
    /// The way to the ledger's thread, once it has been needed. That ends when this is dropped.
    committer: Option<Sender<Leader>>,
}

/// A rule with its caller, whatever its result's type.
trait Job: Send + Sync {
    fn run(&self, txn: &mut Txn<'_>) -> Result<()>;
    /// The batch is durable, or else not to be believed.
    fn finish(&self, committed: Result<()>);
}

struct Ticket<F, T> {
    rule: F,
    state: Mutex<Progress<T>>,
}

struct Progress<T> {
    /// INVARIANT: not handed out before `committed` is `Ok`.
    result: Option<Result<T>>,
    committed: Option<Result<()>>,
    caller: Option<Waker>,
}

impl Ledger {
    /// Runs `rule` atomically, and returns once its writes are durable. One that returns an error
    /// writes nothing, but for the record of a refused operation. The rule may run more than once.
    pub fn commit<T: Send + 'static>(
        &self,
        rule: impl Fn(&mut Txn<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        pollster::block_on(self.commit_async(Wait::Here, rule))
    }

    /// [`Ledger::commit`], as a future. Dropping that does not stop the commit.
    pub async fn commit_async<T: Send + 'static>(
        &self,
        wait: Wait,
        rule: impl Fn(&mut Txn<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let state = Mutex::new(Progress { result: None, committed: None, caller: None });
        let credential = self.1.clone();
        let rule = move |txn: &mut Txn<'_>| {
            txn.credential.clone_from(&credential);
            rule(txn)
        };
        let ticket = Arc::new(Ticket { rule, state });
        let leader = {
            let mut queue = self.0.queue.lock();
            queue.jobs.push(ticket.clone());
            (!std::mem::replace(&mut queue.has_leader, true)).then(|| Leader(self.clone()))
        };
        if let Some(leader) = leader
            && wait == Wait::Here
        {
            leader.commit_batch();
        }
        poll_fn(|context| ticket.poll(context.waker())).await
    }
}

/// The right to commit. Dropping it hands over what is still queued, even after a panic.
struct Leader(Ledger);

impl Leader {
    /// Whether anything was queued.
    fn commit_batch(&self) -> bool {
        let shared = &self.0.0;
        let jobs = std::mem::take(&mut shared.queue.lock().jobs);
        let mut batch = Batch { jobs, committed: Err(interrupted()) };
        if !batch.jobs.is_empty() {
            let mut earned = (0, Time::default());
            let known_length = shared.known_length.load(Ordering::Relaxed);
            let mut new_length = known_length;
            batch.committed = shared.backend.commit(&mut |snapshot| {
                let mut txn = Txn::begin(snapshot, &shared.options, true)?;
                txn.upgrade()?;
                if shared.backend.is_remote() {
                    txn.notice_lost_commits(known_length)?;
                }
                batch.jobs.iter().try_for_each(|job| job.run(&mut txn))?;
                txn.prune()?;
                earned = (prunable_for(txn.records_added()), txn.now);
                txn.keep_clock_history()?;
                let changes = txn.finish()?;
                new_length = changes.appended.last().map_or(known_length, |entry| entry.seq);
                Ok(changes)
            });
            if batch.committed.is_ok() {
                shared.known_length.store(new_length, Ordering::Relaxed);
            }
            shared.is_failing.store(batch.committed.is_err(), Ordering::Relaxed);
            if batch.committed.is_ok() && earned.0 > 0 {
                let mut allowance = shared.pruning_allowance.lock();
                *allowance = (allowance.0.saturating_add(earned.0), earned.1);
            }
        }
        !batch.jobs.is_empty()
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        let mut queue = self.0.0.queue.lock();
        queue.has_leader = !queue.jobs.is_empty();
        if !queue.has_leader {
            return;
        }
        if queue.committer.is_none() {
            queue.committer = start_committer();
        }
        let Some(committer) = queue.committer.clone() else {
            queue.has_leader = false;
            let committed = Err(Error::Unavailable("no thread can be started to commit".into()));
            let stranded = Batch { jobs: std::mem::take(&mut queue.jobs), committed };
            return drop((queue, stranded));
        };
        drop(queue);
        _ = committer.send(Leader(self.0.clone()));
    }
}

fn start_committer() -> Option<Sender<Leader>> {
    let (sender, leaders) = channel::<Leader>();
    let commit_all = move || {
        for leader in leaders {
            // The batch of a rule that panics is answered, and the thread goes on.
            _ = catch_unwind(AssertUnwindSafe(|| while leader.commit_batch() {}));
        }
    };
    std::thread::Builder::new().name("committer".into()).spawn(commit_all).ok()?;
    Some(sender)
}

/// Answers on drop, so that even a panic strands no caller.
struct Batch {
    jobs: Vec<Arc<dyn Job>>,
    committed: Result<()>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.jobs.drain(..).for_each(|job| job.finish(self.committed.clone()));
    }
}

impl<F, T> Ticket<F, T> {
    fn poll(&self, waker: &Waker) -> Poll<Result<T>> {
        let mut state = self.state.lock();
        let Some(committed) = state.committed.take() else {
            state.caller = Some(waker.clone());
            return Poll::Pending;
        };
        Poll::Ready(committed.and_then(|()| state.result.take().ok_or_else(interrupted)?))
    }
}

impl<F: Fn(&mut Txn<'_>) -> Result<T> + Send + Sync, T: Send> Job for Ticket<F, T> {
    fn run(&self, txn: &mut Txn<'_>) -> Result<()> {
        match txn.all_or_nothing(&self.rule) {
            // The store has failed, so no other rule of the batch can be believed either.
            Err(error @ Error::Unavailable(_)) => return Err(error),
            result => self.state.lock().result = Some(result),
        }
        Ok(())
    }

    fn finish(&self, committed: Result<()>) {
        let mut state = self.state.lock();
        state.committed = Some(committed);
        let caller = state.caller.take();
        drop(state);
        caller.into_iter().for_each(Waker::wake);
    }
}

fn interrupted() -> Error {
    Error::Unavailable("a commit was interrupted".into())
}
