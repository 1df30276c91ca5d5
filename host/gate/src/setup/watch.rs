//! The gate's side of a watched policy file: each content of it is acted on once.

use oncegate_core::{Digest, Event};
use oncegate_ledger::Activation;

use crate::audit::Search;
use crate::base::Result;
use crate::gate::Gate;
use crate::model::Actor;
use crate::policy::{PolicySource, is_outdated_built_in};

const WATCHER: &str = "policy watch";

impl Gate {
    /// Activates `source` unless it is what the watched file last held, so that an operator's
    /// rollback is not undone. Returns whether the active policy has changed.
    #[doc(hidden)]
    pub fn follow_watched_policy(&self, source: &PolicySource) -> Result<bool> {
        let (gate, version) = (self.acting_as(Actor::operator(WATCHER)), source.version());
        let (noted, active) =
            gate.shared.ledger.read(|txn| Ok((txn.watched()?, txn.head().active)))?;
        if noted == Some(version) {
            return Ok(false);
        }
        let is_same = |other: Option<Digest>| gate.is_same_file(other, source);
        let activates = !is_same(active)?
            && !is_same(noted)?
            && (noted.is_some() || !is_same(gate.last_activated_by_watch()?)?);
        let mut continuity = Default::default();
        if activates {
            let pushed = gate.push_policy(source)?;
            gate.let_servers_compile(&pushed)?;
            continuity = gate.continuity_with(&pushed);
        }
        let now = gate.now();
        Ok(gate.shared.ledger.commit(move |txn| {
            // Another replica that watches the same file may have been quicker.
            let activates = activates && txn.head().active != Some(version);
            if activates {
                txn.activate(
                    Activation::To { version, replaces: None },
                    &continuity,
                    WATCHER,
                    now,
                )?;
            }
            txn.set_watched(version)?;
            Ok(activates)
        })?)
    }

    /// Whether `version` came from the same text. A new built-in module is no change of the file,
    /// since replicas of the earlier release could not run it.
    fn is_same_file(&self, version: Option<Digest>, source: &PolicySource) -> Result<bool> {
        let Some(version) = version else { return Ok(false) };
        let stored = self.stored_policy(version)?;
        let is_built_in = source.custom_module().is_none() && source.pack.is_none();
        Ok(version == source.version()
            || is_built_in
                && is_outdated_built_in(stored.module)
                && stored.config == Digest::of(&source.config))
    }

    /// For a ledger of the first release, which has only its log to tell.
    fn last_activated_by_watch(&self) -> Result<Option<Digest>> {
        let mut search =
            Search { agent: Some(WATCHER.into()), before: Some(u64::MAX), ..Search::default() };
        while search.before.is_some() {
            let found = self.search_audit(&search)?;
            if let Some(record) =
                found.items.iter().find(|record| record.event == Event::PolicyActivate)
            {
                return Ok(record.policy_version);
            }
            search.before = found.next;
        }
        Ok(None)
    }
}
