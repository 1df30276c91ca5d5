//! Loading policies, keeping the recent ones ready, and swapping the active one.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use oncegate_core::{Digest, Manifest};
use oncegate_ledger::{Activation, StoredPolicy, Wait};
use oncegate_sandbox::{Fault, LoadError, Module, Sandbox};
use parking_lot::Mutex;

use crate::case::Halt;
use crate::files::{create_private_dir, too_large};
use crate::pack::require_trusted;
use crate::settings::Limits;
use crate::view::{Declared, PolicyDetails, Swap};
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
    /// Its digests, contract, tools and budgets, as plain data.
    pub fn details(&self) -> PolicyDetails {
        PolicyDetails {
            policy_version: self.version,
            module_digest: self.module_digest,
            config_digest: self.config_digest,
            contract: self.module.contract().into(),
            tools: self.manifest.tools.clone(),
            budgets: self.manifest.budgets.clone(),
        }
    }
}

/// Loads policies without a gate, to check or inspect them. Clones share their compiled modules.
#[derive(Clone)]
pub struct Checker {
    sandbox: Sandbox,
    pub(crate) limits: Limits,
    loaded: Arc<Mutex<VecDeque<Arc<Policy>>>>,
    /// So that after a swap one caller compiles, not all of them.
    fetching: Arc<Mutex<()>>,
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
            fetching: Arc::default(),
        })
    }

    /// Compiles the module and has it read its configuration.
    pub fn load(&self, source: &PolicySource) -> Result<Arc<Policy>> {
        let PolicySource { name, module: bytes, module_name, config, .. } = source;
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
            fault => Error::Unavailable(fault.to_string()),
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

    /// The same sandbox, for policies that must not be found among a gate's own.
    pub(crate) fn apart(&self) -> Self {
        Self { loaded: Arc::default(), ..self.clone() }
    }

    pub(crate) fn find_or_load(
        &self,
        version: Digest,
        fetch: impl FnOnce() -> Result<PolicySource>,
    ) -> Result<Arc<Policy>> {
        let loaded = || self.find(|policy| policy.version == version);
        if let Some(policy) = loaded() {
            return Ok(policy);
        }
        let _fetching = self.fetching.lock();
        let policy = loaded().map_or_else(|| self.load(&fetch()?), Ok)?;
        match policy.version == version {
            true => Ok(policy),
            false => Err(Error::Invalid(format!("the policy {version:.12} has been altered"))),
        }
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

    pub(crate) fuel_used: AtomicU64,
}

impl Policies {
    pub(crate) fn new(checker: Checker, active: Digest) -> Self {
        Self { checker, likely_active: Mutex::new(active), fuel_used: AtomicU64::default() }
    }
}

impl Gate {
    /// Loads a policy and stores it, without activating it. One that does not load is not stored.
    pub fn push_policy(&self, source: &PolicySource) -> Result<Arc<Policy>> {
        source.admit(self.settings(), &self.shared.policies.checker)?;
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
        self.swap(version, Activation::To { version, replaces: None })
    }

    /// [`Gate::activate_policy`], unless a policy other than `active` has become the active one.
    pub fn replace_policy(&self, active: Digest, version: Digest) -> Result<Swap> {
        self.swap(version, Activation::To { version, replaces: Some(active) })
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
        self.shared.policies.checker.find_or_load(version, || {
            let stored = self.stored_policy(version)?;
            require_trusted(self.settings(), version, &stored.signatures)?;
            self.stored_source(&stored)
        })
    }

    /// [`Gate::policy`], for a decision.
    pub(crate) fn policy_for(&self, wait: Wait, version: Digest) -> Result<Arc<Policy>, Halt> {
        match wait {
            Wait::Here => Ok(self.policy(version)?),
            Wait::Elsewhere => self
                .shared
                .policies
                .checker
                .find(|policy| policy.version == version)
                .ok_or(Halt::NotBrief),
        }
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
        // It must be stored, be trusted and load here before anyone depends on it.
        require_trusted(self.settings(), version, &self.stored_policy(version)?.signatures)?;
        let new = self.policy(version)?;
        let (actor, now) = (self.actor.clone(), self.now());
        let previous_version =
            self.shared.ledger.commit(move |txn| txn.activate(change, actor.name(), now))?;
        *self.shared.policies.likely_active.lock() = version;
        let old = previous_version.and_then(|version| self.policy(version).ok());
        Ok(Swap {
            policy_version: version,
            previous_version,
            declared: Declared::between(old.as_deref(), &new),
        })
    }

    pub(crate) fn stored_policy(&self, version: Digest) -> Result<StoredPolicy> {
        let stored = self.shared.ledger.read(|txn| txn.policy(version))?;
        let stored =
            stored.filter(|stored| source::version(stored.module, stored.config) == version);
        stored.ok_or_else(|| Error::NotFound(format!("no policy has the version {version}")))
    }

    pub(crate) fn stored_source(&self, stored: &StoredPolicy) -> Result<PolicySource> {
        let (module, config) = self
            .shared
            .ledger
            .read(|txn| Ok((txn.content(stored.module)?, txn.content(stored.config)?)))?;
        let config = String::from_utf8_lossy(&config).into();
        Ok(PolicySource { config, ..PolicySource::new("").named(&stored.name).module(module) })
    }
}

pub(crate) fn stored(source: &PolicySource, policy: &Policy, now: crate::Time) -> StoredPolicy {
    // The rest of a path says more about the operator's machine than about the policy.
    let name = Path::new(&source.name).file_name().unwrap_or_default().to_string_lossy().into();
    let (version, module, config) = (policy.version, policy.module_digest, policy.config_digest);
    let signatures = source.pack.iter().map(|pack| pack.note.clone()).collect();
    StoredPolicy { version, module, config, name, pushed_at: now, signatures }
}
