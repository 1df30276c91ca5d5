use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use oncegate_core::Digest;

use crate::Result;
use crate::files::{read_bytes, read_text};
use crate::settings::Limits;

static RULES_MODULE: &[u8] = include_bytes!("../assets/rules.wasm");

/// A policy before it is loaded: a module and its configuration.
#[derive(Clone)]
pub struct PolicySource {
    pub(crate) name: String,
    pub(crate) module: Arc<Cow<'static, [u8]>>,
    pub(crate) module_name: Option<String>,
    pub(crate) config: String,
}

impl PolicySource {
    /// The built-in module with this TOML. A byte-order mark and CRLF line ends are dropped, so
    /// that they make no other version.
    pub fn new(config: &str) -> Self {
        Self {
            name: "policy.toml".into(),
            module: Arc::new(RULES_MODULE.into()),
            module_name: None,
            config: config.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        }
    }

    /// The refund desk, which `oncegate init` starts with.
    pub fn example() -> Self {
        Self::new(include_str!("../assets/refunds.toml")).named("refunds.toml")
    }

    /// Reads a configuration, and a module if it is not for the built-in one.
    pub fn read(config: &Path, module: Option<&Path>, limits: &Limits) -> Result<Self> {
        let text = read_text(config, limits.config_bytes, "`limits.config_bytes`")?;
        let source = Self::new(&text).named(&config.display().to_string());
        let Some(module) = module else { return Ok(source) };
        let bytes = read_bytes(module, limits.module_bytes, "`limits.module_bytes`")?;
        Ok(Self { module_name: Some(module.display().to_string()), ..source.module(bytes) })
    }

    /// Uses this WebAssembly component instead of the built-in one.
    #[must_use]
    pub fn module(self, component: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { module: Arc::new(component.into()), ..self }
    }

    /// Labels it in messages and lists. The label is no part of the version.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: format!("{name:.256}"), ..self }
    }

    /// The configuration's text.
    pub fn config(&self) -> &str {
        &self.config
    }

    /// The component, unless it is the built-in one.
    pub fn custom_module(&self) -> Option<&[u8]> {
        Some(&self.module[..]).filter(|module| *module != RULES_MODULE)
    }
}

/// The SHA-256 of the module's SHA-256 followed by the configuration's.
pub(crate) fn version(module: Digest, config: Digest) -> Digest {
    Digest::of([module.0, config.0].concat())
}
