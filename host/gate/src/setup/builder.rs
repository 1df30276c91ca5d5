//! The ways to get a gate.

use std::path::Path;
use std::slice::from_ref;
use std::sync::Arc;

use oncegate_ledger::IfAbsent;

use super::backup::require_complete;
use super::packs::admit;
use crate::base::private::{create_private_dir, hide_contents_from_git};
use crate::base::{Clock, Error, Result, SystemClock};
use crate::gate::{Gate, Parts, open_ledger, sqlite_path};
use crate::keys::{Algorithm, KEYS_FOLDER, SECRET_FILE, Signer};
use crate::policy::{Checker, PolicySource, account_cache};
use crate::settings::Settings;

/// For an account that has no cache folder of its own, as services often have none.
const OWN_CACHE: &str = "cache";

/// Opens or makes a [`Gate`] with parts of your own.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Option<Settings>,
    clock: Option<Arc<dyn Clock>>,
    signer: Option<Arc<dyn Signer>>,
    algorithm: Algorithm,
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
        let dir = dir.as_ref();
        let mut settings = Self::builder().settings_for(dir)?;
        settings.ledger.url = String::from(from).into();
        let no_gate = || Error::NotFound("the ledger to copy from holds no gate".into());
        if sqlite_path(dir, &settings).is_some_and(|path| !path.exists()) {
            return Err(no_gate());
        }
        let source = match open_ledger(dir, &settings, Arc::new(SystemClock), IfAbsent::Fail) {
            Err(Error::NoGate(_)) => return Err(no_gate()),
            opened => opened?,
        };
        source.read(|txn| Ok(txn.head().active))?.ok_or_else(no_gate)?;
        settings.ledger.url = String::from(to).into();
        Ok(source.copy_to(&open_ledger(
            dir,
            &settings,
            Arc::new(SystemClock),
            IfAbsent::Create,
        )?)?)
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
            return Err(Error::NoGate(if dir.join(KEYS_FOLDER).exists() {
                missing
            } else {
                dir.into()
            }));
        }
        let checker = checker_for(dir, &settings)?;
        let gate = self.into_parts(settings, checker).open(dir)?;
        // Earlier releases left the keys in Git's way. The directory may be read-only.
        let keys = dir.join(KEYS_FOLDER);
        if keys.read_dir().is_ok_and(|mut files| files.next().is_some()) {
            _ = hide_contents_from_git(&keys);
        }
        gate.audit().tie_archive_to_directory()?;
        gate.admin().move_to_current_module().map(|()| gate)
    }

    /// See [`Gate::init`].
    pub fn init(self, dir: impl AsRef<Path>, policy: &PolicySource) -> Result<Gate> {
        self.init_with_layers(dir.as_ref(), from_ref(policy))
    }

    /// The same, for a policy of several layers.
    pub fn init_with_layers(self, dir: &Path, layers: &[PolicySource]) -> Result<Gate> {
        let settings = self.settings_for(dir)?;
        let checker = checker_for(dir, &settings)?;
        layers.iter().try_for_each(|layer| admit(layer, &settings, &checker))?;
        let gate = self.into_parts(settings, checker).create(dir, layers, None)?;
        // Whoever serves it later may be an account that cannot make folders here.
        create_private_dir(&dir.join(OWN_CACHE))?;
        gate.admin().move_to_current_module().map(|()| gate)
    }

    /// Opens the gate in `dir`, or makes one with `policy` if there is none.
    pub fn open_or_init(self, dir: impl AsRef<Path>, policy: &PolicySource) -> Result<Gate> {
        match self.clone().open(&dir) {
            // A new gate in its place would have forgotten every budget, and run another policy.
            Err(Error::NoGate(ledger)) if self.has_lost_its_ledger(dir.as_ref())? => {
                Err(Error::Invalid(format!(
                    "the gate is incomplete: it has its keys, but {} is missing; restore a backup, or start anew with `oncegate init`",
                    ledger.display()
                )))
            }
            Err(Error::NoGate(_)) => match self.clone().init(&dir, policy) {
                // Another process was quicker.
                Err(Error::Conflict(_)) => self.open(dir),
                made => made,
            },
            opened => opened,
        }
    }

    /// See [`Gate::temporary`].
    pub fn temporary(self, policy: &PolicySource) -> Result<Gate> {
        self.temporary_with_layers(from_ref(policy))
    }

    /// The same, for a policy of several layers.
    pub fn temporary_with_layers(self, layers: &[PolicySource]) -> Result<Gate> {
        let settings = self.settings.clone().map_or_else(Settings::from_environment, Ok)?;
        let checker = Checker::new(&settings)?;
        layers.iter().try_for_each(|layer| admit(layer, &settings, &checker))?;
        let gate = self.into_parts(settings, checker).create_temporary(layers)?;
        gate.admin().move_to_current_module().map(|()| gate)
    }

    /// A new gate's ledger is made before its secret, so they are looked for the other way round.
    fn has_lost_its_ledger(&self, dir: &Path) -> Result<bool> {
        let ledger = sqlite_path(dir, &self.settings_for(dir)?);
        Ok(dir.join(SECRET_FILE).exists() && ledger.is_some_and(|path| !path.exists()))
    }

    fn settings_for(&self, dir: &Path) -> Result<Settings> {
        require_complete(dir)?;
        self.settings.clone().map_or_else(|| Settings::read(dir), Ok)
    }

    fn into_parts(self, settings: Settings, checker: Checker) -> Parts {
        let clock = self.clock.unwrap_or_else(|| Arc::new(SystemClock));
        Parts { settings, checker, clock, signer: self.signer, algorithm: self.algorithm }
    }
}

/// It keeps compiled modules where the settings say, or else with the account's, or else in `dir`.
fn checker_for(dir: &Path, settings: &Settings) -> Result<Checker> {
    let cache = match &settings.cache.dir {
        Some(cache) => dir.join(cache),
        None => account_cache().unwrap_or_else(|| dir.join(OWN_CACHE)),
    };
    create_private_dir(&cache)?;
    Checker::with_cache(settings, Some(&cache), false)
}
