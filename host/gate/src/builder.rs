//! Making and opening a gate's directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oncegate_ledger::{Activation, Ledger, Options};
use zeroize::Zeroizing;

use crate::files::{create_private_dir, write_private};
use crate::policies::{self, Policies};
use crate::secret::Secret;
use crate::token::Tokens;
use crate::{
    Actor, Algorithm, Checker, Clock, Error, Gate, KeySigner, PolicySource, Result, Settings,
    Shared, Signer, SystemClock, read_text, settings,
};

const SECRET_FILE: &str = "keys/secret.key";
const SIGNING_KEY_FILE: &str = "keys/signing.key";

/// Opens or makes a [`Gate`] with parts of your own.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Option<Settings>,
    clock: Option<Arc<dyn Clock>>,
    signer: Option<Arc<dyn Signer>>,
    algorithm: Algorithm,
    pub(crate) checker: Option<Checker>,
}

impl Gate {
    /// Opens the gate in `dir`. Several processes may do so at once.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(dir)
    }

    /// Makes a gate in `dir` with new keys and `policy` active. Fails if there already is one.
    pub fn init(dir: impl AsRef<Path>, policy: &PolicySource) -> Result<Self> {
        Self::builder().init(dir, policy)
    }

    /// Makes a gate whose keys and ledger are removed when its last clone is dropped.
    pub fn temporary(policy: &PolicySource) -> Result<Self> {
        Self::builder().temporary(policy)
    }

    /// For a gate with its own settings, clock or signer.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Uses these instead of the settings file and the environment.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// Uses this instead of the machine's clock.
    pub fn clock(self, clock: impl Clock + 'static) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// Uses this instead of the key in the directory.
    pub fn signer(self, signer: impl Signer + 'static) -> Self {
        Self { signer: Some(Arc::new(signer)), ..self }
    }

    /// The kind of key that a new gate gets.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// See [`Gate::open`].
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Gate> {
        let dir = dir.as_ref();
        let settings = self.settings_for(dir)?;
        if !ledger_path(dir, &settings)?.exists() {
            return Err(Error::NoGate(dir.into()));
        }
        let checker = self.checker_for(dir, &settings)?;
        let ledger = open_ledger(dir, &settings)?;
        self.assemble(dir, settings, checker, ledger, None)
    }

    /// See [`Gate::init`].
    pub fn init(self, dir: impl AsRef<Path>, policy: &PolicySource) -> Result<Gate> {
        self.create(dir.as_ref(), policy, None)
    }

    /// Opens the gate in `dir`, or makes one with `policy` if there is none.
    pub fn open_or_init(self, dir: impl AsRef<Path>, policy: &PolicySource) -> Result<Gate> {
        match self.clone().open(&dir) {
            Err(Error::NoGate(_)) => match self.clone().init(&dir, policy) {
                // Another process was quicker.
                Err(Error::Conflict(_)) => self.open(dir),
                made => made,
            },
            opened => opened,
        }
    }

    /// See [`Gate::temporary`].
    pub fn temporary(mut self, policy: &PolicySource) -> Result<Gate> {
        let dir = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let mut settings = self.settings_for(dir.path())?;
        // Whatever the environment says, this gate must not touch a real one's ledger.
        settings.ledger = settings::Ledger::default();
        self.checker = Some(self.checker.map_or_else(|| Checker::new(&settings), Ok)?);
        let path = dir.path().to_owned();
        self.settings(settings).create(&path, policy, Some(dir))
    }

    fn create(
        self,
        dir: &Path,
        source: &PolicySource,
        temporary: Option<tempfile::TempDir>,
    ) -> Result<Gate> {
        let settings = self.settings_for(dir)?;
        let ledger_path = ledger_path(dir, &settings)?;
        let checker = self.checker_for(dir, &settings)?;
        let policy = checker.load(source)?;

        let exists = || {
            format!(
                "there already is a gate in {}; `oncegate policy push` changes its policy",
                dir.display()
            )
        };
        create_private_dir(&dir.join("keys"))?;
        write_private(&ledger_path, b"", false)?;
        let ledger = open_ledger(dir, &settings)?;
        if ledger.read(|txn| Ok(txn.head().active.is_some()))? {
            return Err(Error::Conflict(exists()));
        }
        write_private(&dir.join(settings::FILE_NAME), first_settings(&settings).as_bytes(), false)?;
        write_private(&dir.join(SECRET_FILE), Secret::generate().as_bytes(), false)?;
        if self.signer.is_none() {
            write_private(
                &dir.join(SIGNING_KEY_FILE),
                KeySigner::generate_pem(self.algorithm)?.as_bytes(),
                false,
            )?;
        }

        let (check, now) = (read_secret(dir)?.check(), self.clock_or_default().now());
        let (stored, source, exists) =
            (policies::stored(source, &policy, now), source.clone(), exists());
        ledger.commit(move |txn| {
            if txn.head().active.is_some() {
                return Err(oncegate_ledger::Error::Conflict(exists.clone()));
            }
            txn.claim(check)?;
            let actor = Actor::default();
            txn.push(&stored, &source.module, &source.config, actor.name())?;
            txn.activate(Activation::To(stored.version), actor.name(), now)
        })?;
        self.assemble(dir, settings, checker, ledger, temporary)
    }

    /// Writes nothing unless the signer is new, so that a gate opens while another holds the lock.
    fn assemble(
        self,
        dir: &Path,
        settings: Settings,
        checker: Checker,
        ledger: Ledger,
        _temporary: Option<tempfile::TempDir>,
    ) -> Result<Gate> {
        let head = ledger.read(|txn| Ok(txn.head().clone()))?;
        let active = head.active.ok_or_else(|| Error::NoGate(dir.into()))?;
        let secret = read_secret(dir)?;
        ledger.read(|txn| txn.claim(secret.check()))?;

        let clock = self.clock_or_default();
        let signer = match self.signer {
            Some(signer) => signer,
            None => Arc::new(KeySigner::from_pem(&read_key(&dir.join(SIGNING_KEY_FILE))?)?),
        };
        let key = signer.verifying_key();
        if let Some(jwk) = key.public_jwk.clone()
            && ledger.read(|txn| txn.signing_key(key.id()))?.is_none()
        {
            let (id, now) = (key.id().to_owned(), clock.now());
            ledger
                .commit(move |txn| txn.add_signing_key(&id, &jwk, Actor::default().name(), now))?;
        }
        let tokens = Tokens::new(&head.deployment, &settings.signing.audience, signer);
        let policies = Policies::new(checker, active);
        let shared = Shared { settings, clock, ledger, policies, tokens, secret, _temporary };
        Ok(Gate { shared: Arc::new(shared), actor: Actor::default() })
    }

    fn settings_for(&self, dir: &Path) -> Result<Settings> {
        self.settings.clone().map_or_else(|| Settings::read(dir), Ok)
    }

    fn checker_for(&self, dir: &Path, settings: &Settings) -> Result<Checker> {
        if let Some(checker) = &self.checker {
            return Ok(checker.clone());
        }
        let cache = dir.join(settings.cache.dir.as_deref().unwrap_or(Path::new("cache")));
        create_private_dir(&cache)?;
        Checker::with_cache(settings, Some(&cache), false)
    }

    fn clock_or_default(&self) -> Arc<dyn Clock> {
        self.clock.clone().unwrap_or_else(|| Arc::new(SystemClock))
    }
}

fn ledger_path(dir: &Path, settings: &Settings) -> Result<PathBuf> {
    // The URL is not quoted: it may hold a password.
    let path = settings.ledger.url.strip_prefix("sqlite:").ok_or_else(|| {
        Error::Invalid(
            "`ledger.url` must start with `sqlite:`, the only kind of ledger in this version"
                .into(),
        )
    })?;
    Ok(dir.join(path.strip_prefix("//").unwrap_or(path)))
}

fn open_ledger(dir: &Path, settings: &Settings) -> Result<Ledger> {
    let options = Options {
        approval_seconds: settings.lifetimes.approval_seconds,
        collection_seconds: settings.lifetimes.collection_seconds,
        rejection_seconds: settings.lifetimes.rejection_seconds,
        retention_seconds: settings.lifetimes.retention_seconds,
        pending_per_agent: settings.limits.pending_per_agent,
        lock_timeout: Duration::from_millis(settings.ledger.lock_timeout_ms),
    };
    Ok(Ledger::open_sqlite(&ledger_path(dir, settings)?, options)?)
}

/// Holds only what the next `open` could not do without.
fn first_settings(settings: &Settings) -> String {
    let url = serde_json::Value::from(settings.ledger.url.as_str());
    format!("# This gate's settings. What is left out has its default.\n\n[ledger]\nurl = {url}\n")
}

fn read_secret(dir: &Path) -> Result<Secret> {
    Secret::parse(&read_key(&dir.join(SECRET_FILE))?)
}

fn read_key(path: &Path) -> Result<Zeroizing<String>> {
    read_text(path, 64 << 10, "a key file").map(Zeroizing::new)
}
