use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use oncegate_core::{Digest, MAIN_LAYER, Stack, StackEntry, Time, policy_version};
use oncegate_ledger::StoredPolicy;
use oncegate_sandbox::{Fault, LoadError};

use super::pack::{self, Pack};
use super::{ModuleKind, built_in};
use crate::base::files::{decode_text, read_bytes, too_large};
use crate::base::{Error, Report, Result, Severity};
use crate::settings::Limits;

/// A policy before it is loaded: a module and its configuration.
#[derive(Clone)]
pub struct PolicySource {
    pub(crate) name: String,
    pub(crate) layer: String,
    /// If a layer's key pushed it, the only targets that its tools may use.
    pub(crate) targets: Option<BTreeSet<String>>,
    pub(crate) module: Arc<Cow<'static, [u8]>>,
    /// Of `module`, once it has been asked for.
    pub(crate) module_digest: Arc<OnceLock<Digest>>,
    pub(crate) module_name: Option<String>,
    pub(crate) config: String,
    pub(crate) pack: Option<Arc<Pack>>,
    /// It comes from a ledger or a log, so a rule that no longer loads must not stop it.
    pub(crate) is_stored: bool,
    /// What [`super::Policy::rules_with_grants`] gave before it was moved to this module.
    pub(crate) inherited_rules: BTreeMap<String, Digest>,
}

impl PolicySource {
    /// The built-in module with this TOML. A byte-order mark and CRLF line ends are dropped, so
    /// that they make no other version.
    pub fn new(config: &str) -> Self {
        Self {
            name: "policy.toml".into(),
            module: Arc::new(built_in::MODULE.into()),
            module_digest: Arc::new(built_in::DIGEST.into()),
            layer: MAIN_LAYER.into(),
            targets: None,
            module_name: None,
            pack: None,
            is_stored: false,
            inherited_rules: BTreeMap::new(),
            config: config.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        }
    }

    /// The refund desk, which `oncegate init` starts with.
    pub fn example() -> Self {
        Self::new(include_str!("../../assets/refunds.toml")).named("refunds.toml")
    }

    /// Reads a pack, or else a configuration and, if it is not for the built-in one, a module.
    pub fn read(config: &Path, module: Option<&Path>, limits: &Limits) -> Result<Self> {
        let bytes = read_bytes(config, limits.pack_bytes(), pack::PACK_LIMIT)?;
        let text = match (bytes.starts_with(pack::MAGIC.as_bytes()), module) {
            (true, None) => return Self::from_pack(bytes, limits),
            (true, Some(_)) => return Err(Error::Invalid("a pack holds its own module".into())),
            _ if bytes.len() > limits.config_bytes => {
                return Err(too_large(
                    &config.display().to_string(),
                    limits.config_bytes,
                    "`limits.config_bytes`",
                ));
            }
            _ => decode_text(config, &bytes)?,
        };
        let source = Self::new(&text).named(&config.display().to_string());
        let Some(module) = module else { return Ok(source) };
        let bytes = read_bytes(module, limits.module_bytes, "`limits.module_bytes`")?;
        Ok(Self { module_name: Some(module.display().to_string()), ..source.module(bytes) })
    }

    /// Reads a pack, and checks that it is as its publisher signed it. Whether that publisher is
    /// trusted is for a gate to say.
    pub fn from_pack(bytes: Vec<u8>, limits: &Limits) -> Result<Self> {
        let (pack, contents) = pack::open(bytes, limits)?;
        let source = Self::new(&contents.config).named(&contents.name).module(contents.module);
        if source.version() != contents.version {
            return Err(pack::refused("it is not the version that was signed"));
        }
        Ok(Self { pack: Some(Arc::new(pack)), ..source })
    }

    /// Uses this WebAssembly component instead of the built-in one.
    #[must_use]
    pub fn module(self, component: impl Into<Cow<'static, [u8]>>) -> Self {
        Self {
            module: Arc::new(component.into()),
            module_digest: Arc::default(),
            pack: None,
            ..self
        }
    }

    /// Makes it this layer of a policy, and not the main one. The layer is no part of the version.
    #[must_use]
    pub fn in_layer(self, layer: &str) -> Self {
        Self { layer: layer.into(), ..self }
    }

    /// The layer that it is for.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// If a layer's key pushed it, the only targets that its tools may use.
    pub fn targets(&self) -> Option<&BTreeSet<String>> {
        self.targets.as_ref()
    }

    /// Labels it in messages and lists. The label is no part of the version.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: format!("{name:.256}"), ..self }
    }

    /// The SHA-256 of the module's SHA-256 followed by the configuration's.
    pub fn version(&self) -> Digest {
        policy_version(self.module_digest(), Digest::of(&self.config))
    }

    /// The pack that it came in, if any, and the public key of its publisher.
    pub fn pack(&self) -> Option<(&str, &str)> {
        self.pack.as_ref().map(|pack| (&*pack.text, &*pack.publisher))
    }

    /// The component.
    pub fn component(&self) -> &[u8] {
        &self.module
    }

    /// The configuration's text.
    pub fn config(&self) -> &str {
        &self.config
    }

    /// Whether its module is the built-in one, of this release or another.
    pub fn is_on_built_in_module(&self) -> bool {
        self.module_kind().is_built_in()
    }

    pub(crate) fn module_kind(&self) -> ModuleKind {
        ModuleKind::of(&self.module, self.module_digest())
    }

    pub(crate) fn module_digest(&self) -> Digest {
        *self.module_digest.get_or_init(|| Digest::of(&self.module[..]))
    }

    /// Its entry in the ledger.
    pub(crate) fn to_stored(&self, now: Time) -> StoredPolicy {
        StoredPolicy {
            version: self.version(),
            module: self.module_digest(),
            config: Digest::of(&self.config),
            // The rest of a path says more about the operator's machine than about the policy.
            name: Path::new(&self.name).file_name().unwrap_or_default().to_string_lossy().into(),
            pushed_at: now,
            signatures: self.pack.iter().map(|pack| pack.note.clone()).collect(),
            inherited_rules: self.inherited_rules.clone(),
            layers: [(self.layer.clone(), self.targets.clone())].into(),
        }
    }

    pub(super) fn faulty(&self, fault: Fault) -> Error {
        let name = self.module_name.as_ref().unwrap_or(&self.name);
        match fault {
            Fault::Module(message) => Report::error(name, "", None, message).into(),
            fault => Error::Unavailable(fault.to_string()),
        }
    }

    pub(super) fn refused(&self, error: LoadError) -> Error {
        let name = match self.is_stored && self.layer != MAIN_LAYER {
            true => format!("{} of the layer `{}`", self.name, self.layer),
            false => self.name.clone(),
        };
        match error {
            LoadError::Module(fault) => self.faulty(fault),
            LoadError::Config(errors) => {
                Report::new(Severity::Error, &name, &self.config, &errors).into()
            }
        }
    }

    /// The component, unless it is this binary's built-in one.
    pub fn custom_module(&self) -> Option<&[u8]> {
        Some(&self.module[..]).filter(|module| *module != built_in::MODULE)
    }
}

/// The layers of the stored policy `version`. `fetch` gives what is stored under one version.
pub(crate) fn layers_in(
    version: Digest,
    fetch: impl Fn(Digest) -> Result<PolicySource>,
) -> Result<Vec<PolicySource>> {
    let whole = PolicySource { is_stored: true, ..fetch(version)? };
    if whole.component() != Stack::MODULE {
        return Ok(vec![whole]);
    }
    let Stack(entries) = serde_json::from_str(&whole.config)
        .map_err(|_| Error::Invalid(format!("the policy {version:.12} has been altered")))?;
    let layer = |(layer, StackEntry { version, targets })| {
        Ok(PolicySource { layer, targets, is_stored: true, ..fetch(version)? })
    };
    entries.into_iter().map(layer).collect()
}

pub(crate) fn stack_of<'s>(layers: impl IntoIterator<Item = &'s PolicySource>) -> Stack {
    let entry = |source: &PolicySource| {
        let entry = StackEntry { version: source.version(), targets: source.targets.clone() };
        (source.layer.clone(), entry)
    };
    Stack(layers.into_iter().map(entry).collect())
}
