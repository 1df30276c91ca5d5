//! Changing one layer of the active policy, for every process that shares the ledger.

use std::sync::Arc;

use oncegate_core::{Digest, Stack};
use oncegate_ledger::{self as ledger, Activation, Continuity, Direction, Txn};

use crate::base::{Error, Result};
use crate::gate::{Admin, require_not_later};
use crate::model::view::{Declared, Swap};
use crate::policy::{Policy, PolicySource};

/// What to do with a layer. No call is dropped, and no spending is forgotten.
#[derive(Clone, Copy, Debug)]
pub enum LayerChange {
    /// Run a version that was pushed for it.
    Activate {
        /// That version.
        version: Digest,
        /// Only if this is the active version of the layer, or of the whole policy.
        replaces: Option<Digest>,
    },
    /// Go back to the version that it ran before. Repeating it goes further back.
    Rollback,
    /// Take it out of the policy. A rollback brings it back.
    Remove,
}

/// The policy before and after a change of one layer.
pub(super) struct Plan {
    /// Unless it no longer loads.
    old: Option<Arc<Policy>>,
    pub(super) new: Arc<Policy>,
    others: Vec<PolicySource>,
}

impl Plan {
    pub(super) fn continuity(&self, layer: &str) -> Continuity {
        let Some(old) = &self.old else { return Continuity::default() };
        Continuity {
            dropped_tools: old.tools_dropped_by(&self.new, layer),
            ..old.continuity_with(&self.new)
        }
    }
}

impl Admin {
    /// Activates a stored policy in the layer that it was pushed for.
    pub fn activate_policy(&self, version: Digest) -> Result<Swap> {
        self.change_layer(
            &self.layer_for(version)?,
            LayerChange::Activate { version, replaces: None },
        )
    }

    /// Changes one layer, and leaves the others as they are by then.
    pub fn change_layer(&self, layer: &str, change: LayerChange) -> Result<Swap> {
        self.swap(layer, change, |_| Ok(()))
    }

    /// `also` goes into the same commit.
    pub(crate) fn swap(
        &self,
        layer: &str,
        change: LayerChange,
        also: impl Fn(&mut Txn<'_>) -> ledger::Result<()> + Clone + Send + Sync + 'static,
    ) -> Result<Swap> {
        self.actor.may_change(layer).map_err(Error::Forbidden)?;
        // Each further round is for a swap that another operator committed.
        loop {
            let before = self.active_stack()?;
            let (source, direction) = self.outcome_of(change, layer, &before)?;
            let plan = self.plan(before.clone(), layer, source.as_ref())?;
            if plan.others.iter().all(|other| self.require_runnable(other).is_ok()) {
                self.shared.checker.keep(&plan.new);
            }
            // A rollback is urgent, and servers have compiled its module before.
            if matches!(change, LayerChange::Activate { .. }) {
                self.let_servers_compile(&plan.new, plan.old.as_deref())?;
            }
            let activation = Activation {
                from: Some(before.version()),
                stack: plan.new.stack.clone(),
                layer: layer.into(),
                direction,
                continuity: plan.continuity(layer),
            };
            let (actor, now, also) = (self.actor.clone(), self.now(), also.clone());
            let committed = self.ledger().commit(move |txn| {
                txn.activate(&activation, actor.name(), now)?;
                also(txn)
            });
            if matches!(committed, Err(ledger::Error::Stale(_))) {
                continue;
            }
            committed?;
            *self.shared.likely_active.lock() = plan.new.version;
            let old = plan.old.as_ref().map(|old| &old.manifest);
            return Ok(Swap {
                policy_version: plan.new.version,
                previous_version: Some(before.version()),
                layer: layer.into(),
                layer_version: plan.new.stack.version_of(layer),
                previous_layer_version: before.version_of(layer),
                declared: Declared::between(old, &plan.new.manifest),
            });
        }
    }

    /// What the layer is to run, if anything.
    fn outcome_of(
        &self,
        change: LayerChange,
        layer: &str,
        active: &Stack,
    ) -> Result<(Option<PolicySource>, Direction)> {
        match change {
            LayerChange::Activate { version, replaces } => {
                Ok((Some(self.pushed_for(layer, version)?), Direction::Forwards { replaces }))
            }
            LayerChange::Rollback => {
                let earlier = self.shared.ledger.read(|txn| txn.rollback_target(layer))?;
                let earlier = earlier.ok_or_else(|| {
                    Error::Conflict(format!(
                        "no policy was active before this one in the layer `{layer:.64}`"
                    ))
                })?;
                Ok((Some(self.pushed_for(layer, earlier)?), Direction::Back(earlier)))
            }
            LayerChange::Remove if active.version_of(layer).is_none() => {
                Err(Error::NotFound(format!("no active layer is named `{layer:.64}`")))
            }
            LayerChange::Remove if active.0.len() == 1 => Err(Error::Conflict(
                "this is the only layer; to refuse every call, activate an empty policy".into(),
            )),
            LayerChange::Remove => Ok((None, Direction::Forwards { replaces: None })),
        }
    }

    /// A stored version as `layer` would run it, if this gate trusts it there.
    fn pushed_for(&self, layer: &str, version: Digest) -> Result<PolicySource> {
        let Some(mut targets) = self.stored_policy(version)?.layers.remove(layer) else {
            return Err(Error::Invalid(format!(
                "the policy {version:.12} was not pushed for the layer `{layer:.64}`"
            )));
        };
        if let Some(key) = &self.actor.layer_key {
            targets = Some(targets.map_or_else(|| key.targets.clone(), |own| &own & &key.targets));
        }
        let source = self.stored_source(&self.stored_policy(self.successor_of(version)?)?)?;
        let source = PolicySource { targets, ..source.in_layer(layer) };
        self.require_runnable(&source).map(|()| source)
    }

    /// Loads the `active` layers with `source` as `layer`, or else without that layer.
    pub(super) fn plan(
        &self,
        active: Stack,
        layer: &str,
        source: Option<&PolicySource>,
    ) -> Result<Plan> {
        let old = self.policy(active.version());
        let mut others = Vec::new();
        for (name, entry) in active.0 {
            let stored = self.stored_policy(entry.version);
            // A damaged policy must not stop its own replacement.
            if name == layer {
                stored.and_then(|own| self.module_kind(&own)).map_or(Ok(()), require_not_later)?;
                continue;
            }
            let other = self.stored_source(&stored?)?.in_layer(&name);
            require_not_later(other.module_kind())?;
            others.push(PolicySource { targets: entry.targets, ..other });
        }
        let layers = Vec::from_iter(others.iter().chain(source).cloned());
        let new = self.shared.checker.try_layers(&layers)?;
        match &old {
            Ok(old) => {
                new.require_rules_kept(old, layer)?;
                self.require_returning_tools_kept(old, &new, layer)?;
            }
            Err(cause) if self.actor.layer_key.is_some() => {
                return Err(Error::Conflict(format!(
                    "only a key for all layers can change a policy that does not load: {cause}"
                )));
            }
            Err(_) => {}
        }
        Ok(Plan { old: old.ok(), new, others })
    }

    /// A team could otherwise retype a tool by dropping it first. A key for all layers may.
    fn require_returning_tools_kept(&self, old: &Policy, new: &Policy, layer: &str) -> Result<()> {
        if !new.layers.get(layer).is_some_and(|own| own.is_from_a_team()) {
            return Ok(());
        }
        let dropped = self.shared.ledger.read(|txn| txn.dropped_tools())?;
        for tool in new.tools_of(layer).filter(|tool| !old.manifest.tools.contains_key(*tool)) {
            if let Some(version) = dropped.get(tool) {
                new.require_tool_kept(&*self.policy(*version)?, tool, layer)?;
            }
        }
        Ok(())
    }
}
