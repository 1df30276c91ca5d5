//! A policy on the built-in module always runs this binary's own. The move is a recorded swap, and
//! the old module stays in the ledger for replay.

use oncegate_core::Digest;
use oncegate_ledger::{self as ledger, Activation, Direction, StoredPolicy};

use crate::base::Result;
use crate::gate::Admin;
use crate::model::Actor;
use crate::policy::{ModuleKind, PolicySource, built_in};

const UPGRADER: &str = "upgrade";

impl Admin {
    /// Moves each active layer that is on a superseded module to this binary's, in one swap. Should
    /// they not load there, every call is refused until an operator pushes another.
    pub(crate) fn move_to_current_module(&self) -> Result<()> {
        let gate = self.acting_as(Actor::operator(UPGRADER));
        let mut stack = self.active_stack()?;
        let from = stack.version();
        let mut moved = None;
        for (layer, entry) in &mut stack.0 {
            // A damaged policy refuses every call, and the gate must open for it to be replaced.
            let kind = self.stored_policy(entry.version).and_then(|own| self.module_kind(&own));
            if matches!(kind, Ok(ModuleKind::Superseded)) {
                entry.version = gate.admin().successor_of(entry.version)?;
                moved.get_or_insert_with(|| layer.clone());
            }
        }
        let Some(layer) = moved else { return Ok(()) };
        let (kept, version, now) = (stack.clone(), stack.version(), self.now());
        self.shared.ledger.commit(move |txn| txn.keep_stack(&kept, now))?;
        let continuity = match (self.policy(from), self.policy(version)) {
            (Ok(old), Ok(new)) => old.continuity_with(&new),
            _ => Default::default(),
        };
        let direction = Direction::InPlace;
        let change = Activation { from: Some(from), stack, layer, direction, continuity };
        match gate.ledger().commit(move |txn| txn.activate(&change, UPGRADER, now)) {
            // Another process was quicker.
            Err(ledger::Error::Stale(_)) => {}
            committed => committed?,
        }
        *self.shared.likely_active.lock() = self.active_version()?;
        Ok(())
    }

    /// The version that runs when `version` is activated: itself, or else its configuration on this
    /// binary's module, which is stored here.
    pub(super) fn successor_of(&self, version: Digest) -> Result<Digest> {
        let stored = self.stored_policy(version)?;
        if self.module_kind(&stored)? != ModuleKind::Superseded {
            return Ok(version);
        }
        let old = self.stored_source(&stored)?;
        let source = PolicySource::new(&old.config);
        let successor = StoredPolicy {
            version: source.version(),
            module: built_in::DIGEST,
            pushed_at: self.now(),
            inherited_rules: self
                .shared
                .checker
                .try_layers(&[old])
                .map(|old| old.rules_with_grants())
                .unwrap_or_default(),
            ..stored
        };
        self.store(&successor, &source).map(|()| successor.version)
    }
}
