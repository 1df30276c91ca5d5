//! Puts layers together. Each tool, route and budget has one layer, and each layer's rules are held
//! against the tools of all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oncegate_core::{Budget, Manifest, folded_name};
use oncegate_sandbox::Module;

use super::{Guard, Guards, Layer, Policy, PolicySource, stack_of};
use crate::base::{Error, Report, Result};
use crate::model::checks::check_layer;

const LAYERS_MAX: usize = 32;

pub(super) fn compose(sources: &[(&PolicySource, Module)]) -> Result<Policy> {
    let stack = stack_of(sources.iter().map(|(source, _)| *source));
    sources.iter().try_for_each(|(source, _)| check_layer(&source.layer))?;
    if stack.0.len() < sources.len() {
        return Err(Error::Invalid("two layers have one name".into()));
    }
    if sources.len() > LAYERS_MAX {
        return Err(Error::Conflict(format!("a policy has at most {LAYERS_MAX} layers")));
    }
    let mut lacking = BTreeMap::new();
    // Each further round is for one more stored layer whose rules name what is not there.
    loop {
        let mut policy = Policy {
            version: stack.version(),
            manifest: Manifest::default(),
            warnings: Report::default(),
            stack: stack.clone(),
            layers: BTreeMap::new(),
            tool_layers: BTreeMap::new(),
            budget_layers: BTreeMap::new(),
            guards: Guards::default(),
        };
        let mut guarding = Vec::new();
        for (source, module) in sources {
            let (layer, manifest) = Layer::load(source, module, lacking.get(&source.layer))?;
            // Beside other layers, even one with no rules says which marks it relies on.
            let is_guard = manifest.has_rules || sources.len() > 1 && module.is_guard();
            let layer = Arc::new(layer);
            policy.add(&layer, manifest)?;
            guarding.extend(is_guard.then_some((*source, layer)));
        }
        match policy.add_guards(&guarding) {
            Ok(()) => {
                let warnings = policy.layers.keys().map(|layer| policy.warnings_of(layer));
                return Ok(Policy { warnings: warnings.collect(), ..policy });
            }
            Err((source, Error::Rejected(report)))
                if source.is_stored
                    && source.is_on_built_in_module()
                    && !lacking.contains_key(&source.layer) =>
            {
                lacking.insert(source.layer.clone(), *report);
            }
            Err((_, error)) => return Err(error),
        }
    }
}

impl Policy {
    fn add(&mut self, layer: &Arc<Layer>, own: Manifest) -> Result<()> {
        self.require_new_tools(layer, &own)?;
        self.tool_layers.extend(own.tools.keys().map(|tool| (tool.clone(), layer.clone())));
        self.layers.insert(layer.name.clone(), layer.clone());
        self.add_budgets(layer, own.budgets)?;
        self.manifest.tools.extend(own.tools);
        self.manifest.task_rules.extend(own.task_rules);
        self.manifest.approval_rules.extend(own.approval_rules);
        self.manifest.fields.extend(own.fields);
        self.manifest.routes.merge(own.routes).map_err(|[rival, tool]| {
            let other = self.layer_of(&rival).map_or("", |other| &other.name);
            Error::Conflict(format!(
                "one request could fit the routes of both `{rival}`, in the layer `{other}`, and \
                 `{tool}`, in `{}`; a route belongs to one layer",
                layer.name
            ))
        })
    }

    fn require_new_tools(&self, layer: &Layer, own: &Manifest) -> Result<()> {
        if !self.tool_layers.is_empty() {
            let names = BTreeSet::from_iter(own.tools.keys().map(|tool| folded_name(tool)));
            let is_taken = |(tool, _): &(&String, _)| names.contains(&folded_name(tool));
            if let Some((tool, other)) = self.tool_layers.iter().find(is_taken) {
                return Err(declared_twice("tool", tool, other, layer));
            }
        }
        let Some(allowed) = &layer.targets else { return Ok(()) };
        for (tool, rule) in &own.task_rules {
            if let Some(target) = rule.targets.iter().find(|target| !allowed.contains(*target)) {
                return Err(Error::Forbidden(format!(
                    "the tool `{tool}` uses the target `{target}`, which the key of the layer `{}` \
                     does not name; a key that was made with `--target {target}` may",
                    layer.name
                )));
            }
        }
        Ok(())
    }

    fn add_budgets(&mut self, layer: &Arc<Layer>, budgets: BTreeMap<String, Budget>) -> Result<()> {
        for name in budgets.keys() {
            let other = self.budget_layers.insert(name.clone(), layer.clone());
            if let Some(other) = other.filter(|other| other.name != layer.name) {
                return Err(declared_twice("budget", name, &other, layer));
            }
        }
        self.manifest.budgets.extend(budgets);
        Ok(())
    }

    fn add_guards<'s>(
        &mut self,
        guarding: &[(&'s PolicySource, Arc<Layer>)],
    ) -> Result<(), (&'s PolicySource, Error)> {
        let mut guards = Vec::new();
        for (source, layer) in guarding {
            let is_whole = !self.manifest.tools.is_empty() && !layer.lacks_names;
            let loaded = layer.module.load_rules(&layer.config, &self.manifest, is_whole);
            let book = loaded.map_err(|error| (*source, source.refused(error)))?;
            self.add_budgets(layer, book.budgets.clone()).map_err(|error| (*source, error))?;
            let sees_secrets = !layer.is_from_a_team();
            let guard = Guard {
                layer: layer.name.clone(),
                module: layer.module.clone(),
                book,
                sees_secrets,
            };
            if !sees_secrets {
                self.require_no_secret_read(&guard).map_err(|error| (*source, error))?;
            }
            guards.push(guard);
        }
        // The same layers must find the same rule first, in whatever order they were given.
        guards.sort_by(|one, other| one.layer.cmp(&other.layer));
        self.guards = Guards::new(guards);
        Ok(())
    }
}

fn declared_twice(what: &str, name: &str, one: &Layer, other: &Layer) -> Error {
    Error::Conflict(format!(
        "the layers `{}` and `{}` both declare the {what} `{name}`, and a {what} belongs to one layer",
        one.name, other.name
    ))
}
