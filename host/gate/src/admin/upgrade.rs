//! A policy on the built-in module always runs this binary's own. The move is a recorded swap, and
//! the old module stays in the ledger for replay.

use oncegate_core::Digest;
use oncegate_ledger::{Activation, StoredPolicy};

use crate::base::Result;
use crate::gate::Gate;
use crate::model::Actor;
use crate::policy::{ModuleKind, PolicySource, built_in};

const UPGRADER: &str = "upgrade";

impl Gate {
    /// Moves the active policy to this binary's module, if it is on a superseded one. Should it not
    /// load there, every call is refused until an operator pushes another.
    pub(crate) fn move_to_current_module(&self) -> Result<()> {
        let from = self.active_version()?;
        // A damaged policy refuses every call, and the gate must open for it to be replaced.
        let kind = self.stored_policy(from).and_then(|stored| self.module_kind(&stored));
        if !matches!(kind, Ok(ModuleKind::Superseded)) {
            return Ok(());
        }
        let gate = self.acting_as(Actor::operator(UPGRADER));
        let version = gate.successor_of(from)?;
        let continuity = match (self.policy(from), self.policy(version)) {
            (Ok(old), Ok(new)) => old.continuity_with(&new),
            _ => Default::default(),
        };
        let now = self.now();
        gate.ledger().commit(move |txn| {
            // Another process may have been quicker.
            if txn.head().active == Some(from) {
                txn.activate(Activation::InPlace(version), &continuity, UPGRADER, now)?;
            }
            Ok(())
        })?;
        *self.shared.likely_active.lock() = version;
        Ok(())
    }

    /// The version that runs when `version` is activated: itself, or else its configuration on this
    /// binary's module, which is stored here.
    pub(crate) fn successor_of(&self, version: Digest) -> Result<Digest> {
        let stored = self.stored_policy(version)?;
        if self.module_kind(&stored)? != ModuleKind::Superseded {
            return Ok(version);
        }
        let source = PolicySource::new(&self.stored_source(&stored)?.config);
        let successor = StoredPolicy {
            version: source.version(),
            module: *built_in::DIGEST,
            pushed_at: self.now(),
            inherited_rules: self
                .policy(version)
                .map(|old| old.rules_with_grants())
                .unwrap_or_default(),
            ..stored
        };
        self.store(&successor, &source).map(|()| successor.version)
    }
}
