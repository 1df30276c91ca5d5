//! Loading policies, and keeping the recent ones ready.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use oncegate_core::{Digest, Manifest, TaskRule, Time};
use oncegate_ledger::{Continuity, StoredPolicy};
use oncegate_sandbox::{Fault, LoadError, Module, Sandbox};
use parking_lot::Mutex;

use super::{Guard, Guards, MAIN_LAYER, ModuleKind, PolicySource, account_cache};
use crate::base::files::too_large;
use crate::base::private::create_private_dir;
use crate::base::{Error, Report, Result, Severity};
use crate::keys::note;
use crate::model::view::PolicyDetails;
use crate::settings::{Limits, Settings};

/// A token is held against the policy that recorded it, so a few past ones stay loaded.
const LOADED_MAX: usize = 16;
/// After a configuration, this has the built-in module load it even if a rule does not. The tools
/// that such a rule touches then ask. No TOML can end so.
const STORED_MARK: &str = "\0stored";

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
    /// The rules that an earlier release loaded and this one does not.
    pub(crate) broken_rules: Report,
    pub(crate) module: Module,
    pub(crate) guards: Guards,
    pub(crate) module_kind: ModuleKind,
    inherited_rules: BTreeMap<String, Digest>,
}

impl Policy {
    /// Its entry in the ledger.
    pub(crate) fn to_stored(&self, source: &PolicySource, now: Time) -> StoredPolicy {
        // The rest of a path says more about the operator's machine than about the policy.
        let name = Path::new(&source.name).file_name().unwrap_or_default().to_string_lossy().into();
        let (version, module, config) = (self.version, self.module_digest, self.config_digest);
        let signatures = source.pack.iter().map(|pack| pack.note.clone()).collect();
        StoredPolicy {
            version,
            module,
            config,
            name,
            pushed_at: now,
            signatures,
            inherited_rules: self.inherited_rules.clone(),
        }
    }

    /// Its configuration, as its module was given it.
    pub(crate) fn config_as_loaded(&self, config: &str) -> String {
        let mark = if self.broken_rules.problems.is_empty() { "" } else { STORED_MARK };
        [config, mark].concat()
    }

    /// What holds on when `new` takes this one's place.
    pub(crate) fn continuity_with(&self, new: &Self) -> Continuity {
        let changed = self
            .rules_with_grants()
            .into_iter()
            .filter(|(tool, rule)| new.rule_digest(tool) != Some(*rule));
        Continuity {
            from: Some(self.version),
            has_same_task_rules: self.has_task_rules_of(new),
            changed_tools: changed.map(|(tool, _)| tool).collect(),
        }
    }

    /// Each tool that offers a grant, with the digest of its rule.
    pub(crate) fn rules_with_grants(&self) -> BTreeMap<String, Digest> {
        let granting = self.manifest.approval_rules.iter().filter(|(_, rule)| rule.grant.is_some());
        granting.filter_map(|(tool, _)| Some((tool.clone(), self.rule_digest(tool)?))).collect()
    }

    /// Of all that the policy says about one tool. A move to a newer built-in module does not change it.
    pub(crate) fn rule_digest(&self, name: &str) -> Option<Digest> {
        if let Some(inherited) = self.inherited_rules.get(name) {
            return Some(*inherited);
        }
        let Manifest { tools, task_rules, approval_rules, .. } = &self.manifest;
        let tool = tools.get(name)?;
        let declared =
            serde_json::to_vec(&(tool, task_rules.get(name), approval_rules.get(name))).ok()?;
        Some(Digest::of_parts(&[&self.module_digest.0, &declared, &tool.rule]))
    }

    /// Whether what tasks have learnt under one of the two policies holds under the other.
    pub(crate) fn has_task_rules_of(&self, other: &Self) -> bool {
        let (own, others) = (self.marks_and_sources(), other.marks_and_sources());
        // Another module may read the same declarations in another way.
        let read_alike = self.module_digest == other.module_digest
            || self.module_kind.is_built_in() && other.module_kind.is_built_in();
        own == others && (own.is_empty() || read_alike)
    }

    /// Whether the same results vouch under both.
    pub(crate) fn has_sources_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|policy| {
            let rules =
                policy.manifest.task_rules.iter().filter(|(_, rule)| !rule.vouches.is_empty());
            Vec::from_iter(rules.map(|(tool, rule)| (tool, &rule.vouches, &rule.targets)))
        });
        own == others
    }

    fn marks_and_sources(&self) -> Vec<(&String, TaskRule)> {
        let mut rules = Vec::new();
        for (tool, rule) in &self.manifest.task_rules {
            let mut rule = rule.clone();
            if rule.vouches.is_empty() {
                rule.targets.clear();
            }
            if rule != TaskRule::default() {
                rules.push((tool, rule));
            }
        }
        rules
    }

    /// Its digests, contract, tools and budgets, as plain data.
    pub fn details(&self) -> PolicyDetails {
        PolicyDetails {
            policy_version: self.version,
            module_digest: self.module_digest,
            config_digest: self.config_digest,
            contract: self.module.contract().into(),
            tools: self.manifest.tools.clone(),
            budgets: self.manifest.budgets.clone(),
            task_rules: self.manifest.task_rules.clone(),
            approval_rules: self.manifest.approval_rules.clone(),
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
        if settings.policy.publishers.iter().any(|key| note::key_name(key).is_none()) {
            let message = "each of `policy.publishers` is a public key, as `oncegate policy keygen` prints it";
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
        let module_kind = ModuleKind::of(bytes, module_digest);
        if module_kind.is_built_in() && config.ends_with(STORED_MARK) {
            return Err(Report::error(name, "", None, "TOML cannot hold a NUL character").into());
        }
        let mut broken_rules = Report::default();
        let loaded = match module.load(config) {
            Err(LoadError::Config(errors)) if source.is_stored && module_kind.is_built_in() => {
                broken_rules = Report::new(Severity::Error, name, config, &errors);
                module.load(&[config, STORED_MARK].concat()).or(Err(LoadError::Config(errors)))
            }
            loaded => loaded,
        };
        let refused = |error| match error {
            LoadError::Module(fault) => faulty(fault),
            LoadError::Config(errors) => Report::new(Severity::Error, name, config, &errors).into(),
        };
        let mut manifest = loaded.map_err(refused)?;
        let mut guards = Vec::new();
        if manifest.has_rules {
            let is_whole = !manifest.tools.is_empty();
            let book = module.load_rules(config, &manifest, is_whole).map_err(refused)?;
            manifest.budgets.extend(book.budgets.clone());
            guards.push(Guard { layer: MAIN_LAYER.into(), module: module.clone(), book });
        }
        let version = super::version(module_digest, config_digest);
        let policy = Arc::new(Policy {
            version,
            module_digest,
            config_digest,
            warnings: Report::new(Severity::Warning, name, config, &manifest.warnings),
            manifest,
            broken_rules,
            module,
            guards: Guards::new(guards),
            module_kind,
            inherited_rules: source.inherited_rules.clone(),
        });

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
        let policy = match loaded() {
            Some(policy) => policy,
            None => self.load(&PolicySource { is_stored: true, ..fetch()? })?,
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
