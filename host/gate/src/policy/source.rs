use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use oncegate_core::Digest;

use super::pack::{self, Pack};
use super::{ModuleKind, built_in, version};
use crate::base::files::{decode_text, read_bytes, too_large};
use crate::base::{Error, Result};
use crate::settings::Limits;

/// A policy before it is loaded: a module and its configuration.
#[derive(Clone)]
pub struct PolicySource {
    pub(crate) name: String,
    pub(crate) module: Arc<Cow<'static, [u8]>>,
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
        Self { module: Arc::new(component.into()), pack: None, ..self }
    }

    /// Labels it in messages and lists. The label is no part of the version.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: format!("{name:.256}"), ..self }
    }

    /// The SHA-256 of the module's SHA-256 followed by the configuration's.
    pub fn version(&self) -> Digest {
        version(Digest::of(&self.module[..]), Digest::of(&self.config))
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
        ModuleKind::of(&self.module, Digest::of(&self.module[..]))
    }

    /// The component, unless it is this binary's built-in one.
    pub fn custom_module(&self) -> Option<&[u8]> {
        Some(&self.module[..]).filter(|module| *module != built_in::MODULE)
    }
}
