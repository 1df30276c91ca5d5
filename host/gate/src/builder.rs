//! Making and opening a gate's directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oncegate_ledger::{Activation, Ledger, Options};

use crate::files::{create_private_dir, write_private};
use crate::keys::KeySource;
use crate::policies::{self, Policies};
use crate::token::Tokens;
use crate::{
    Actor, Algorithm, Checker, Clock, Error, Gate, PolicySource, Result, Settings, Shared, Signer,
    SystemClock, settings,
};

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

    /// Copies the whole ledger at the URL `from` to the empty one at `to`, and returns the length of
    /// its log. `dir` has the settings, and relative paths start there. No private key is copied.
    pub fn copy_ledger(from: &str, to: &str, dir: impl AsRef<Path>) -> Result<u64> {
        let (dir, mut settings) = (dir.as_ref(), Settings::read(dir.as_ref())?);
        settings.ledger.url = String::from(from).into();
        let is_there = sqlite_path(dir, &settings).is_none_or(|path| path.exists());
        let source = is_there.then(|| open_ledger(dir, &settings)).transpose()?;
        let is_gate =
            |source: &Ledger| source.read(|txn| Ok(txn.head().active.is_some())).unwrap_or(true);
        let source = source
            .filter(is_gate)
            .ok_or_else(|| Error::NotFound("the ledger to copy from holds no gate".into()))?;
        settings.ledger.url = String::from(to).into();
        Ok(source.copy_to(&create_ledger(dir, &settings)?)?)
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
        if let Some(missing) = sqlite_path(dir, &settings).filter(|path| !path.exists()) {
            return Err(Error::NoGate(if dir.join("keys").exists() {
                missing
            } else {
                dir.into()
            }));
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
        // Whatever the environment says, this gate must not touch a real one's ledger or keys.
        (settings.ledger, settings.signing) = Default::default();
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

        let checker = self.checker_for(dir, &settings)?;
        source.admit(&settings, &checker)?;
        let policy = checker.load(source)?;

        let exists = || {
            format!(
                "there already is a gate in {}; `oncegate policy push` changes its policy",
                dir.display()
            )
        };
        create_private_dir(dir)?;
        let ledger = create_ledger(dir, &settings)?;
        if ledger.read(|txn| Ok(txn.head().active.is_some()))? {
            return Err(Error::Conflict(exists()));
        }
        write_private(&dir.join(settings::FILE_NAME), first_settings(&settings).as_bytes(), false)?;
        let keys = self.key_source(dir, &settings);
        keys.create(self.algorithm)?;
        // A signer that cannot be reached must not leave half a gate behind.
        keys.signer()?;
        let (check, now) = (keys.secret()?.check(), self.clock_or_default().now());
        let (stored, source, exists) =
            (policies::stored(source, &policy, now), source.clone(), exists());
        ledger.commit(move |txn| {
            if txn.head().active.is_some() {
                return Err(oncegate_ledger::Error::Conflict(exists.clone()));
            }
            txn.claim(check)?;
            let actor = Actor::default();
            txn.push(&stored, &source.module, &source.config, actor.name())?;
            txn.activate(
                Activation::To { version: stored.version, replaces: None },
                actor.name(),
                now,
            )
        })?;
        self.assemble(dir, settings, checker, ledger, temporary)
    }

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
        let keys = self.key_source(dir, &settings);
        let (secret, signer) = (keys.secret()?, keys.signer()?);
        ledger.read(|txn| txn.claim(secret.check()))?;
        let clock = self.clock_or_default();
        let tokens = Tokens::new(&head.deployment, keys, signer.clone());
        let policies = Policies::new(checker, active);
        let shared = Shared { settings, clock, ledger, policies, tokens, secret, _temporary };
        let gate = Gate { shared: Arc::new(shared), actor: Actor::default() };
        gate.publish(signer.verifying_key()).map(|_| gate)
    }

    fn key_source(&self, dir: &Path, settings: &Settings) -> KeySource {
        KeySource { dir: dir.into(), settings: settings.signing.clone(), own: self.signer.clone() }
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

fn sqlite_path(dir: &Path, settings: &Settings) -> Option<PathBuf> {
    let path = settings.ledger.url.reveal().strip_prefix("sqlite:")?;
    Some(dir.join(path.strip_prefix("//").unwrap_or(path)))
}

fn create_ledger(dir: &Path, settings: &Settings) -> Result<Ledger> {
    sqlite_path(dir, settings).map(|path| write_private(&path, b"", false)).transpose()?;
    open_ledger(dir, settings)
}

fn open_ledger(dir: &Path, settings: &Settings) -> Result<Ledger> {
    let options = Options {
        approval_seconds: settings.lifetimes.approval_seconds,
        collection_seconds: settings.lifetimes.collection_seconds,
        rejection_seconds: settings.lifetimes.rejection_seconds,
        retention_seconds: settings.lifetimes.retention_seconds,
        pending_per_agent: settings.limits.pending_per_agent,
        lock_timeout: Duration::from_millis(settings.ledger.lock_timeout_ms),
        network_timeout: Duration::from_millis(settings.ledger.network_timeout_ms),
        accept_risk: settings.ledger.accept_risk,
    };
    Ok(match sqlite_path(dir, settings) {
        Some(path) => Ledger::open_sqlite(&path, options)?,
        None => Ledger::connect(settings.ledger.url.reveal(), options)?,
    })
}

/// Holds only what the next `open` could not do without.
fn first_settings(settings: &Settings) -> String {
    let url = serde_json::Value::from(settings.ledger.url.reveal());
    format!("# This gate's settings. What is left out has its default.\n\n[ledger]\nurl = {url}\n")
}
