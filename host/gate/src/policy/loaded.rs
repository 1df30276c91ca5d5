//! A policy that has loaded, and its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oncegate_core::{Diagnostic, Digest, Manifest, Stack};
use oncegate_sandbox::{LoadError, Module};

use super::{Guards, ModuleKind, PolicySource};
use crate::base::{Report, Result, Severity};
use crate::model::view::PolicyDetails;

/// After a configuration, this has the built-in module load it even if a rule does not. The tools
/// that such a rule touches then ask. No TOML can end so.
const STORED_MARK: &str = "\0stored";

/// A policy that has loaded.
#[non_exhaustive]
pub struct Policy {
    /// The SHA-256 of its module's SHA-256 and its configuration's, or of the list of its layers.
    pub version: Digest,
    /// The tools and budgets of all its layers.
    pub manifest: Manifest,
    /// What may not be meant.
    pub warnings: Report,
    pub(crate) stack: Stack,
    pub(crate) layers: BTreeMap<String, Arc<Layer>>,
    pub(super) tool_layers: BTreeMap<String, Arc<Layer>>,
    pub(super) budget_layers: BTreeMap<String, Arc<Layer>>,
    pub(crate) guards: Guards,
}

/// One module with its configuration.
pub(crate) struct Layer {
    pub(crate) name: String,
    /// Of its file, for messages.
    pub(super) file: String,
    pub(crate) config: String,
    pub(crate) module: Module,
    pub(crate) module_kind: ModuleKind,
    /// If a layer's key pushed it, the only targets that its tools may use.
    pub(crate) targets: Option<BTreeSet<String>>,
    /// The rules that were admitted once, and no longer load.
    pub(crate) broken_rules: Report,
    /// Those are rules that name a tool or a mark which no layer has.
    pub(super) lacks_names: bool,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) inherited_rules: BTreeMap<String, Digest>,
}

impl Policy {
    pub(crate) fn layer_of(&self, tool: &str) -> Option<&Layer> {
        self.tool_layers.get(tool).map(Arc::as_ref)
    }

    pub(crate) fn tools_of(&self, layer: &str) -> impl Iterator<Item = &String> {
        self.tool_layers.iter().filter(move |(_, own)| own.name == layer).map(|(tool, _)| tool)
    }

    pub(crate) fn layer_of_budget(&self, budget: &str) -> Option<&Layer> {
        self.budget_layers.get(budget).map(Arc::as_ref)
    }

    pub(crate) fn module_with(&self, digest: Digest) -> Option<&Module> {
        self.layers.values().map(|layer| &layer.module).find(|module| module.digest() == digest)
    }

    /// The configuration of the layer that declares `tool`, or else of the main one.
    pub fn config_of(&self, tool: &str) -> &str {
        let main = || self.layers.get(oncegate_core::MAIN_LAYER).map(Arc::as_ref);
        self.layer_of(tool).or_else(main).map_or("", |layer| &layer.config)
    }

    /// The configuration of each layer, by its name.
    pub fn configs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.layers.iter().map(|(name, layer)| (name.as_str(), layer.config.as_str()))
    }

    /// What may not be meant in one layer. A mark that another layer reads is not set in vain.
    pub fn warnings_of(&self, layer: &str) -> Report {
        let Some(layer) = self.layers.get(layer) else { return Report::default() };
        let others = self.guards.iter().filter(|guard| guard.layer != layer.name);
        let read = BTreeSet::from_iter(others.flat_map(|guard| guard.marks_read()));
        let is_read_mark = |warning: &&Diagnostic| {
            let text = warning.bytes.clone().and_then(|bytes| layer.config.get(bytes));
            let name =
                text.and_then(|text| text.strip_prefix(['"', '\''])?.strip_suffix(['"', '\'']));
            name.is_some_and(|name| read.contains(name))
        };
        let warnings = layer.warnings.iter().filter(|warning| !is_read_mark(warning));
        Report::new(
            Severity::Warning,
            &layer.file,
            &layer.config,
            &Vec::from_iter(warnings.cloned()),
        )
    }

    /// Its digests, contract, tools and budgets, as plain data.
    pub fn details(&self) -> PolicyDetails {
        if let (Some(_), Some(main)) = (self.stack.as_plain(), self.layers.values().next()) {
            return main.details(&self.manifest);
        }
        let contracts =
            BTreeSet::from_iter(self.layers.values().map(|layer| layer.module.contract()));
        let owners =
            self.tool_layers.iter().map(|(tool, layer)| (tool.clone(), layer.name.clone()));
        PolicyDetails {
            contract: Vec::from_iter(contracts).join(", "),
            layers: self
                .stack
                .0
                .iter()
                .map(|(name, entry)| (name.clone(), entry.version))
                .collect(),
            tool_layers: owners.collect(),
            ..PolicyDetails::new(
                Digest::of(Stack::MODULE),
                Digest::of(self.stack.to_json()),
                &self.manifest,
            )
        }
    }
}

impl Layer {
    /// Has the module read its configuration. `lacking` says which of its rules name what no layer has.
    pub(super) fn load(
        source: &PolicySource,
        module: &Module,
        lacking: Option<&Report>,
    ) -> Result<(Self, Manifest)> {
        let config = &source.config;
        let module_kind = source.module_kind();
        if module_kind.is_built_in() && config.ends_with(STORED_MARK) {
            return Err(
                Report::error(&source.name, "", None, "TOML cannot hold a NUL character").into()
            );
        }
        let leniently = || module.load(&[config, STORED_MARK].concat());
        let mut broken_rules = lacking.cloned().unwrap_or_default();
        let loaded = match module.load(config) {
            Err(LoadError::Config(errors)) if source.is_stored && module_kind.is_built_in() => {
                let own = Report::new(Severity::Error, &source.name, config, &errors);
                broken_rules = [own, broken_rules].into_iter().collect();
                leniently().or(Err(LoadError::Config(errors)))
            }
            Ok(_) if lacking.is_some() => leniently(),
            loaded => loaded,
        };
        let mut manifest = loaded.map_err(|error| source.refused(error))?;
        let layer = Self {
            name: source.layer.clone(),
            file: source.name.clone(),
            config: config.clone(),
            module: module.clone(),
            module_kind,
            targets: source.targets.clone(),
            broken_rules,
            lacks_names: lacking.is_some(),
            warnings: std::mem::take(&mut manifest.warnings),
            inherited_rules: source.inherited_rules.clone(),
        };
        Ok((layer, manifest))
    }

    /// Whether a layer's key has pushed or activated it.
    pub(crate) fn is_from_a_team(&self) -> bool {
        self.targets.is_some()
    }

    /// Its configuration, as its module was given it.
    pub(crate) fn config_as_loaded(&self) -> String {
        let mark = if self.broken_rules.problems.is_empty() { "" } else { STORED_MARK };
        [&self.config, mark].concat()
    }

    pub(super) fn details(&self, manifest: &Manifest) -> PolicyDetails {
        PolicyDetails {
            contract: self.module.contract().into(),
            ..PolicyDetails::new(self.module.digest(), Digest::of(&self.config), manifest)
        }
    }
}
