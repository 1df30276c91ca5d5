//! Loading policies, and keeping the recent ones ready.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use oncegate_core::Digest;
use oncegate_sandbox::{Module, Sandbox};
use parking_lot::Mutex;

use super::compose::compose;
use super::{Layer, Policy, PolicySource, account_cache};
use crate::base::files::too_large;
use crate::base::private::create_private_dir;
use crate::base::{Error, Result};
use crate::keys::note;
use crate::model::view::PolicyDetails;
use crate::settings::{Limits, Settings};

/// A token is held against the policy that recorded it, so a few past ones stay loaded.
const LOADED_MAX: usize = 16;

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
        // Without a folder to write in, modules are compiled each time.
        let cache = match &settings.cache.dir {
            Some(dir) => create_private_dir(dir).is_ok().then(|| dir.clone()),
            None => account_cache(),
        };
        Self::with_cache(settings, cache.as_deref(), true)
    }

    pub(crate) fn with_cache(
        settings: &Settings,
        cache: Option<&Path>,
        show_panics: bool,
    ) -> Result<Self> {
        settings.validate()?;
        let of_layers = settings.layers.values().flat_map(|layer| &layer.publishers);
        if of_layers.chain(&settings.policy.publishers).any(|key| note::key_name(key).is_none()) {
            let message = "each of `policy.publishers`, or of a layer's, is a public key, as `oncegate policy keygen` prints it";
            return Err(Error::Invalid(message.into()));
        }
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
        self.load_layers(std::slice::from_ref(source))
    }

    /// Loads several layers as one policy, and holds each one's rules against the tools of all.
    pub fn load_layers(&self, layers: &[PolicySource]) -> Result<Arc<Policy>> {
        self.try_layers(layers).inspect(|policy| self.keep(policy))
    }

    /// The same, for a policy that no decision may find until it has been checked further.
    pub(crate) fn try_layers(&self, layers: &[PolicySource]) -> Result<Arc<Policy>> {
        let mut compiled = Vec::<(&PolicySource, Module)>::new();
        for source in layers {
            let module = self.module_of(source, compiled.iter().map(|(_, module)| module))?;
            compiled.push((source, module));
        }
        compose(&compiled).map(Arc::new)
    }

    /// What one layer declares, whatever its rules need of others.
    pub fn inspect(&self, source: &PolicySource) -> Result<PolicyDetails> {
        let (layer, manifest) = Layer::load(source, &self.module_of(source, [].iter())?, None)?;
        Ok(layer.details(&manifest))
    }

    fn module_of<'m>(
        &self,
        source: &PolicySource,
        mut at_hand: impl Iterator<Item = &'m Module>,
    ) -> Result<Module> {
        if source.config.len() > self.limits.config_bytes {
            return Err(too_large(&source.name, self.limits.config_bytes, "`limits.config_bytes`"));
        }
        if source.module.len() > self.limits.module_bytes {
            return Err(too_large("the module", self.limits.module_bytes, "`limits.module_bytes`"));
        }
        let digest = source.module_digest();
        let known = at_hand.find(|module| module.digest() == digest).cloned().or_else(|| {
            self.loaded.lock().iter().find_map(|policy| policy.module_with(digest).cloned())
        });
        let compile = || self.sandbox.compile_hashed(&source.module, digest);
        known.map_or_else(compile, Ok).map_err(|fault| source.faulty(fault))
    }

    pub(crate) fn keep(&self, policy: &Arc<Policy>) {
        let mut loaded = self.loaded.lock();
        loaded.retain(|other| other.version != policy.version);
        loaded.push_front(policy.clone());
        let evicted = (loaded.len() > LOADED_MAX).then(|| loaded.pop_back());
        // Unloading is slow, and decisions wait for this lock.
        drop((loaded, evicted));
    }

    /// The same sandbox, for policies that must not be found among a gate's own.
    pub(crate) fn apart(&self) -> Self {
        Self { loaded: Arc::default(), ..self.clone() }
    }

    pub(crate) fn find_or_load(
        &self,
        version: Digest,
        fetch: impl FnOnce() -> Result<Vec<PolicySource>>,
    ) -> Result<Arc<Policy>> {
        let loaded = || self.find(|policy| policy.version == version);
        if let Some(policy) = loaded() {
            return Ok(policy);
        }
        let _fetching = self.fetching.lock();
        let policy = match loaded() {
            Some(policy) => policy,
            None => self.load_layers(&fetch()?)?,
        };
        match policy.version == version {
            true => Ok(policy),
            false => Err(Error::Invalid(format!("the policy {version:.12} has been altered"))),
        }
    }

    pub(crate) fn find(&self, wanted: impl Fn(&Policy) -> bool) -> Option<Arc<Policy>> {
        let mut loaded = self.loaded.lock();
        let index = loaded.iter().position(|policy| wanted(policy))?;
        loaded.make_contiguous().get_mut(..=index)?.rotate_right(1);
        loaded.front().cloned()
    }
}
