//! The handle that holds a gate's parts together. The layers after this one give it its operations.

mod handles;
mod open;
mod policies;
mod steps;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use handles::{Admin, Audit};
use oncegate_core::{Digest, Entry, Event, Record, Time};
use oncegate_ledger::Ledger;
pub(crate) use open::{Parts, open_ledger, sqlite_path};
use parking_lot::Mutex;
pub(crate) use policies::require_not_later;
pub(crate) use steps::STEP;

use crate::base::{Clock, Error, Result};
use crate::keys::secret::Secret;
use crate::keys::{Tokens, VerifyingKey};
use crate::model::Actor;
use crate::model::view::SigningKey;
use crate::policy::Checker;
use crate::settings::Settings;

/// A running gate. It is cheap to clone and safe to share between threads.
///
/// Each method blocks until its answer is durable; `AsyncGate` has the same ones for async code.
/// A call always gets a [`Decision`](oncegate_core::Decision): whatever fails on the way is a
/// refusal, never an error that could be mistaken for a yes.
#[derive(Clone)]
pub struct Gate {
    pub(crate) shared: Arc<Shared>,
    pub(crate) actor: Actor,
}

/// Is told the operation, the tool if the policy declares it, and the decision.
pub(crate) type Observer = Box<dyn Fn(&str, Option<&str>, &oncegate_core::Decision) + Send + Sync>;

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    /// Its directory, as an absolute path.
    pub(crate) dir: PathBuf,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) ledger: Ledger,
    pub(crate) checker: Checker,
    /// Only a guess: each commit checks it against the ledger.
    pub(crate) likely_active: Mutex<Digest>,
    /// What modules have burnt, which fixtures report.
    pub(crate) fuel_used: AtomicU64,
    pub(crate) observer: std::sync::OnceLock<Observer>,
    pub(crate) tokens: Tokens,
    pub(crate) secret: Secret,
    /// The name and the records of the archive's segment that was last read.
    pub(crate) last_segment: Mutex<Option<(String, Arc<[Entry]>)>>,
    /// Last, so that the ledger is closed before a temporary gate's files are removed.
    _temporary: Option<tempfile::TempDir>,
}

impl Gate {
    /// The same gate, with `actor` named in the audit log for all that is done through it.
    #[must_use]
    pub fn acting_as(&self, mut actor: Actor) -> Self {
        actor.credential = actor.credential.or_else(|| self.actor.credential.clone());
        Self { shared: self.shared.clone(), actor }
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// The time by the gate's clock.
    pub fn now(&self) -> Time {
        self.shared.clock.now()
    }

    /// A hash of `text` from which nobody without the gate's secret can guess it.
    #[doc(hidden)]
    pub fn fingerprint(&self, text: &str) -> Digest {
        self.shared.secret.fingerprint(text)
    }

    /// The ledger, for commits whose records name this handle's credential.
    pub(crate) fn ledger(&self) -> Ledger {
        self.shared.ledger.with_credential(self.actor.credential.clone())
    }

    /// A record of something that is done now, through this handle.
    pub(crate) fn record(&self, event: Event) -> Record {
        let mut record = Record::new(event, self.now());
        record.personal.via = self.actor.name.as_deref().map(Into::into);
        record
    }

    /// A record of what this handle's actor does in its own name.
    pub(crate) fn own_record(&self, event: Event) -> Record {
        Record::new(event, self.now()).by(self.actor.name())
    }

    /// Writes nothing unless the key is new, so that a gate opens while another holds the lock.
    pub(crate) fn publish(&self, key: &VerifyingKey) -> Result<SigningKey> {
        let (id, ledger) = (key.id().to_owned(), self.ledger());
        let (is_retired, is_known) = ledger.read(|txn| {
            Ok((txn.head().retired_keys.contains(&id), txn.signing_key(&id)?.is_some()))
        })?;
        if is_retired {
            return Err(Error::Invalid(format!(
                "the signing key {id} is retired; use its successor"
            )));
        }
        if let (Some(jwk), false) = (key.public_jwk.clone(), is_known) {
            let (id, record) = (id.clone(), self.own_record(Event::SigningKeyAdd));
            ledger.commit(move |txn| txn.add_signing_key(&id, &jwk, record.clone()))?;
        }
        Ok(SigningKey { key_id: id, algorithm: key.algorithm().to_string() })
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").field("actor", &self.actor).finish_non_exhaustive()
    }
}
