//! Atomic state: intents, budgets, policies and the audit log.
//!
//! The rules are written once, in `rules`, against a [`Txn`]. A back end supplies a map, a log and
//! an atomic commit. This crate is a part of `oncegate`.

mod commit;
mod copy;
mod counter;
mod format;
mod rules;
mod store;
mod tally;
mod txn;
mod upgrade;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use oncegate_core::{Digest, IntentId, TaskId, Time};

pub use counter::Counter;
pub use rules::{
    Activation, Answer, AttemptCheck, CHAPTER, CallIdCheck, Continuity, Direction, Edit, Executor,
    FACTS_MAX, Facts, IntentPage, IntentSet, Outlook, Proposal, Refusal, Repeat, Repeats, Report,
    Ruling, Shown, Spend, Step, Term, Thawed, Vouched, Whose, grant_keys,
};
pub use tally::{CounterId, Tally};
pub use txn::Txn;
pub use values::{Archive, BulkRevocation, Head, Segment, StoredPolicy, TreeEdge, Upcoming};

/// What the rules may be told from outside.
#[derive(Clone)]
pub struct Options {
    /// Read at the start of each transaction. One that then has to wait long for its turn starts again.
    pub clock: Arc<dyn Fn() -> Time + Send + Sync>,
    /// How long a request waits for a person.
    pub approval_seconds: u32,
    /// How long an approval waits for collection.
    pub collection_seconds: u32,
    /// How long a rejection answers for the same call.
    pub rejection_seconds: u32,
    /// How long an intent is kept after its last deadline.
    pub retention_seconds: u32,
    /// How long a standing task keeps a fact.
    pub fact_seconds: u32,
    /// How many requests of one agent for one user may wait for a person.
    pub pending_per_agent: usize,
    /// How long to wait for another process's commit.
    pub lock_timeout: Duration,
    /// How long to wait for a database server's answer.
    pub network_timeout: Duration,
    /// Use a database server whose settings could lose a commit.
    pub accept_risk: bool,
    /// The same, for only these of its settings.
    pub accepted_risks: Vec<String>,
    /// The PEM roots for a database server's certificate, instead of the system's.
    pub root_certificate: Option<PathBuf>,
    /// When an agent is frozen with no operator.
    pub auto_freeze: AutoFreeze,
}

/// So many within a window freeze an agent. Zero is never.
#[derive(Clone, Copy, Default)]
pub struct AutoFreeze {
    /// Tokens that were shown with another call.
    pub mismatches: u16,
    /// Refusals of any kind that the agent caused.
    pub refusals: u16,
    /// The window.
    pub window_seconds: u32,
}

/// Why an operation has no ruling.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The store failed. Nothing in the batch may be taken as done.
    #[error("the ledger is unavailable: {0}")]
    Unavailable(String),
    /// The store is not one that this version can use.
    #[error("{0}")]
    Incompatible(String),
    /// The call was judged by a policy that is no longer active: judge it again by this one.
    #[error("the active policy has changed")]
    Stale(Digest),
    /// Another process has changed the archive meanwhile. Nothing was written, so begin the step again.
    #[error("another process keeps changing the archive")]
    Overtaken,
    /// The store has never held a ledger.
    #[error("the database holds no gate")]
    Absent,
    /// An attempt of this id has spent a call under this policy: see whether that is this call.
    #[error("the attempt has been made under another policy")]
    AttemptedUnder(Digest),
    /// The credential with which the caller was let in no longer holds.
    #[error("the credential is unknown, expired or revoked")]
    CredentialLapsed,
    /// No such intent, or not the caller's.
    #[error("no intent has the id {0}")]
    UnknownIntent(IntentId),
    /// No such task.
    #[error("no task has the id {0}")]
    UnknownTask(TaskId),
    /// No such grant, it has ended, or it is not the caller's.
    #[error("no live grant has the id {0}")]
    UnknownGrant(IntentId),
    /// The caller may not do this to this intent.
    #[error("{0}")]
    Forbidden(String),
    /// The operation does not fit the state.
    #[error("{0}")]
    Conflict(String),
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("a stored value is damaged: {cause}"))
}

/// The result of a rule.
pub type Result<T> = std::result::Result<T, Error>;

/// Where an async operation waits for a disk or the network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// On the thread that polls it, which saves a change of threads.
    Here,
    /// On another, since this one serves many callers.
    Elsewhere,
}

impl Wait {
    /// Runs `work` there.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> T {
        if self == Self::Here { work() } else { blocking::unblock(work).await }
    }

    /// Lets the thread's other callers catch up. A decision's code is far larger than a processor's
    /// caches, so it runs faster stage by stage for many callers than caller by caller.
    pub async fn between_stages(self) {
        if self == Self::Elsewhere {
            futures_lite::future::yield_now().await;
        }
    }
}

/// What opening does with a store that has never held a ledger.
#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    /// It makes an empty one.
    Create,
    /// It writes nothing, and fails with [`Error::Absent`].
    Fail,
}

/// When a scrub writes the store's files anew, where that would hold up commits.
#[derive(Clone, Copy, PartialEq)]
pub enum Rewrite {
    /// Only if they are so small that it takes a moment.
    IfSmall,
    /// However long it takes.
    Always,
}

/// A ledger. Clones share it.
#[derive(Clone)]
pub struct Ledger(Arc<Shared>, Option<Arc<str>>);

struct Shared {
    backend: Box<dyn store::Backend>,
    options: Options,
    queue: parking_lot::Mutex<commit::Queue>,
    /// Whether the latest commit failed.
    is_failing: AtomicBool,
    /// The log was at least this long after this process's latest commit.
    known_length: AtomicU64,
    pruning_allowance: parking_lot::Mutex<(usize, Time)>,
}

impl Ledger {
    /// Opens the SQLite file at `path`, which must exist.
    pub fn open_sqlite(path: &Path, options: Options, if_absent: IfAbsent) -> Result<Self> {
        Ok(Self::over(store::sqlite::Sqlite::open(path, options.lock_timeout, if_absent)?, options))
    }

    /// Opens the ledger in a database server.
    pub fn connect(url: &str, options: Options, if_absent: IfAbsent) -> Result<Self> {
        match url.split_once("://").unzip().0 {
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => {
                Ok(Self::over(store::postgres::open(url, &options, if_absent)?, options))
            }
            #[cfg(feature = "redis")]
            Some("redis" | "rediss") => {
                Ok(Self::over(store::redis::open(url, &options, if_absent)?, options))
            }
            // The URL is not quoted: it may hold a password.
            _ => {
                _ = (options, if_absent);
                let message = "a ledger's URL starts with `sqlite:` or, in a build with that Cargo \
                    feature, with `postgres://`, `redis://` or `rediss://`";
                Err(Error::Incompatible(message.into()))
            }
        }
    }

    /// The same ledger, whose records name this credential.
    #[must_use]
    pub fn with_credential(&self, credential: Option<Arc<str>>) -> Self {
        Self(self.0.clone(), credential)
    }

    /// Whether it is in a database server.
    pub fn is_remote(&self) -> bool {
        self.0.backend.is_remote()
    }

    /// Takes what has been erased out of the store's files too, or says what is left.
    pub fn scrub(&self, rewrite: Rewrite) -> Result<()> {
        self.0.backend.scrub(rewrite)
    }

    /// How many intents this process's commits could have pruned since it last asked, and the time of the last.
    pub fn take_pruning_allowance(&self) -> (usize, Time) {
        std::mem::take(&mut self.0.pruning_allowance.lock())
    }

    /// Fails if the latest commit did, and a write of a few pages still does, as on a full disk.
    pub fn check_writable(&self) -> Result<()> {
        if self.0.is_failing.load(Ordering::Relaxed) {
            for bytes in [rand::random::<[u8; 32]>().repeat(2048), Vec::new()] {
                self.commit(move |txn| {
                    txn.put_bytes(format::Space::Probe, &[], bytes.clone());
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// Runs `rule` on what has been committed, and throws away what it writes.
    pub fn read<T>(&self, rule: impl FnOnce(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        rule(&mut Txn::begin(&*self.0.backend.snapshot()?, &self.0.options, false)?)
    }

    /// [`Ledger::read`], for a decision. The rule may run more than once, which saves round trips.
    /// SQLite's readers wait for nobody, so they stay on this thread.
    pub async fn read_async<T: Send + 'static>(
        &self,
        wait: Wait,
        rule: impl Fn(&mut Txn<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (shared, wait) = (self.0.clone(), if self.is_remote() { wait } else { Wait::Here });
        let read = move || {
            let mut result = None;
            shared.backend.read(&mut |snapshot| {
                result = Some(rule(&mut Txn::begin(snapshot, &shared.options, false)?)?);
                Ok(())
            })?;
            result.ok_or_else(|| Error::Unavailable("a read was interrupted".into()))
        };
        wait.run(read).await
    }

    fn over(backend: impl store::Backend + 'static, options: Options) -> Self {
        Self(
            Arc::new(Shared {
                backend: Box::new(backend),
                options,
                queue: Default::default(),
                is_failing: false.into(),
                known_length: 0.into(),
                pruning_allowance: Default::default(),
            }),
            None,
        )
    }
}
