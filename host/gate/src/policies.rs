//! Loading policies, keeping the recent ones ready, and swapping the active one.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use oncegate_core::{Digest, Manifest};
use oncegate_ledger::{Activation, Ledger, StoredPolicy};
use oncegate_sandbox::{Fault, LoadError, Module, Sandbox};
use parking_lot::Mutex;

use crate::files::{create_private_dir, too_large};
use crate::settings::Limits;
use crate::view::Swap;
use crate::{Error, Gate, PolicySource, Report, Result, Settings, Severity, source};

/// A token is held against the policy that recorded it, so a few past ones stay loaded.
const LOADED_MAX: usize = 16;

/// A policy that has loaded.
#[non_exhaustive]
pub struct Policy {
    /// The SHA-256 of `module_digest` followed by `config_digest`.
    pub version: Digest,
    /// The SHA-256 of the component.
    pub module_digest: Digest,
    /// The SHA-256 of the configuration.
    pub config_digest: Digest,
    /// Its tools and budgets.
    pub manifest: Manifest,
    /// What may not be meant.
    pub warnings: Report,
    pub(crate) module: Module,
}

impl Policy {
    /// The interface that the module exports, with its version.
    pub fn contract(&self) -> &str {
        self.module.contract()
    }
}

/// Loads policies without a gate, to check or inspect them. Clones share their compiled modules.
#[derive(Clone)]
pub struct Checker {
    sandbox: Sandbox,
    pub(crate) limits: Limits,
    loaded: Arc<Mutex<VecDeque<Arc<Policy>>>>,
}

impl Checker {
    /// A checker under the limits of `settings`. A fault shows the module's panic message.
    pub fn new(settings: &Settings) -> Result<Self> {
        let account_cache = || dirs::cache_dir().map(|cache| cache.join("oncegate"));
        // Without a home to write in, modules are compiled each time.
        let cache = settings.cache.dir.clone().or_else(account_cache);
        let cache = cache.filter(|cache| create_private_dir(cache).is_ok());
        Self::with_cache(settings, cache.as_deref(), true)
    }

    pub(crate) fn with_cache(
        settings: &Settings,
        cache: Option<&Path>,
        show_panics: bool,
    ) -> Result<Self> {
        settings.validate()?;
        let limits = settings.limits.clone();
        let guest = oncegate_sandbox::Limits {
            memory_bytes: limits.guest_memory_bytes,
            fuel: limits.guest_fuel,
            // Well above the limit on arguments, so that a call which merely grows is not a fault.
            output_bytes: limits.arguments_bytes.saturating_mul(8).max(8 << 20),
        };
        let cache =
            cache.map(|dir| std::path::absolute(dir).map_err(Error::file(dir))).transpose()?;
        let sandbox = Sandbox::new(guest, cache.as_deref(), show_panics);
        Ok(Self {
            sandbox: sandbox.map_err(|fault| Error::Unavailable(fault.to_string()))?,
            limits,
            loaded: Arc::default(),
        })
    }

    /// Compiles the module and has it read its configuration.
    pub fn load(&self, source: &PolicySource) -> Result<Arc<Policy>> {
        let PolicySource { name, module: bytes, module_name, config } = source;
        if config.len() > self.limits.config_bytes {
            return Err(too_large(name, self.limits.config_bytes, "`limits.config_bytes`"));
        }
        if bytes.len() > self.limits.module_bytes {
            return Err(too_large("the module", self.limits.module_bytes, "`limits.module_bytes`"));
        }
        let (module_digest, config_digest) = (Digest::of(&bytes[..]), Digest::of(config));
        let faulty = |fault| match fault {
            Fault::Module(message) => {
                Report::error(module_name.as_ref().unwrap_or(name), "", None, message).into()
            }
            Fault::Host(message) => Error::Unavailable(message),
        };
        let module = match self.find(|policy| policy.module_digest == module_digest) {
            Some(sibling) => sibling.module.clone(),
            None => self.sandbox.compile(bytes).map_err(faulty)?,
        };
        let manifest = module.load(config).map_err(|error| match error {
            LoadError::Module(fault) => faulty(fault),
            LoadError::Config(errors) => Report::new(Severity::Error, name, config, &errors).into(),
        })?;
        let warnings = Report::new(Severity::Warning, name, config, &manifest.warnings);
        let version = source::version(module_digest, config_digest);
        let policy =
            Arc::new(Policy { version, module_digest, config_digest, manifest, warnings, module });

        let mut loaded = self.loaded.lock();
        loaded.retain(|other| other.version != version);
        loaded.push_front(policy.clone());
        let evicted = (loaded.len() > LOADED_MAX).then(|| loaded.pop_back());
        // Unloading is slow, and decisions wait for this lock.
        drop((loaded, evicted));
        Ok(policy)
    }

    fn find(&self, wanted: impl Fn(&Policy) -> bool) -> Option<Arc<Policy>> {
        let mut loaded = self.loaded.lock();
        let index = loaded.iter().position(|policy| wanted(policy))?;
        loaded.make_contiguous().get_mut(..=index)?.rotate_right(1);
        loaded.front().cloned()
    }
}

/// A gate's loaded policies.
pub(crate) struct Policies {
    pub(crate) checker: Checker,
    /// Only a guess: each commit checks it against the ledger.
    pub(crate) likely_active: Mutex<Digest>,
    /// So that after a swap one caller compiles, not all of them.
    fetching: Mutex<()>,
    pub(crate) fuel_used: AtomicU64,
}

impl Policies {
    pub(crate) fn new(checker: Checker, active: Digest) -> Self {
        let (fetching, fuel_used) = Default::default();
        Self { checker, likely_active: Mutex::new(active), fetching, fuel_used }
    }

    pub(crate) fn get(&self, version: Digest, ledger: &Ledger) -> Result<Arc<Policy>> {
        let loaded = || self.checker.find(|policy| policy.version == version);
        if let Some(policy) = loaded() {
            return Ok(policy);
        }
        let _fetching = self.fetching.lock();
        loaded().map_or_else(|| self.checker.load(&fetch(version, ledger)?), Ok)
    }
}

fn fetch(version: Digest, ledger: &Ledger) -> Result<PolicySource> {
    let stored = ledger.read(|txn| {
        let stored =
            txn.policy(version)?.filter(|p| source::version(p.module, p.config) == version);
        stored.map(|p| Ok((txn.content(p.module)?, txn.content(p.config)?, p.name))).transpose()
    })?;
    let (module, config, name) =
        stored.ok_or_else(|| Error::NotFound(format!("no policy has the version {version}")))?;
    let config = String::from_utf8_lossy(&config).into();
    Ok(PolicySource { name, module: Arc::new(module.into()), module_name: None, config })
}

impl Gate {
    /// Loads a policy and stores it, without activating it. One that does not load is not stored.
    pub fn push_policy(&self, source: &PolicySource) -> Result<Arc<Policy>> {
        let policy = self.shared.policies.checker.load(source)?;
        let stored = stored(source, &policy, self.now());
        let (source, actor) = (source.clone(), self.actor.clone());
        self.shared
            .ledger
            .commit(move |txn| txn.push(&stored, &source.module, &source.config, actor.name()))?;
        Ok(policy)
    }

    /// Makes a stored policy the active one, for every process that shares the ledger. No call is
    /// dropped, and no spending is forgotten.
    pub fn activate_policy(&self, version: Digest) -> Result<Swap> {
        self.swap(version, Activation::To(version))
    }

    /// Goes back to the policy that was active before this one. Repeating it goes further back.
    pub fn rollback_policy(&self) -> Result<Swap> {
        let target = self.shared.ledger.read(|txn| Ok(txn.rollback_target()))?;
        let version =
            target.ok_or_else(|| Error::Conflict("no policy was active before this one".into()))?;
        self.swap(version, Activation::Back(version))
    }

    /// A stored policy, loaded.
    pub fn policy(&self, version: Digest) -> Result<Arc<Policy>> {
        self.shared.policies.get(version, &self.shared.ledger)
    }

    /// The active policy, loaded.
    pub fn active_policy(&self) -> Result<Arc<Policy>> {
        self.policy(self.status()?.policy_version)
    }

    /// The one stored version that starts with `prefix`.
    pub fn find_policy(&self, prefix: &str) -> Result<Digest> {
        let versions = self.policies()?.into_iter().map(|policy| policy.policy_version);
        let prefix = prefix.trim().to_ascii_lowercase();
        let found: Vec<_> =
            versions.filter(|version| version.to_string().starts_with(&prefix)).collect();
        match found[..] {
            [version] if !prefix.is_empty() => Ok(version),
            [] => Err(Error::NotFound(format!("no policy has the version {prefix:.64}"))),
            _ => Err(Error::Invalid(format!("`{prefix}` is too short to name one version"))),
        }
    }

    fn swap(&self, version: Digest, change: Activation) -> Result<Swap> {
        // It must load here before anyone depends on it.
        self.policy(version)?;
        let (actor, now) = (self.actor.clone(), self.now());
        let previous_version =
            self.shared.ledger.commit(move |txn| txn.activate(change, actor.name(), now))?;
        *self.shared.policies.likely_active.lock() = version;
        Ok(Swap { policy_version: version, previous_version })
    }
}

pub(crate) fn stored(source: &PolicySource, policy: &Policy, now: crate::Time) -> StoredPolicy {
    // The rest of a path says more about the operator's machine than about the policy.
    let name = Path::new(&source.name).file_name().unwrap_or_default().to_string_lossy().into();
    let (version, module, config) = (policy.version, policy.module_digest, policy.config_digest);
    StoredPolicy { version, module, config, name, pushed_at: now }
}
