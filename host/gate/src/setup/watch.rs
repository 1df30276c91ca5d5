//! The gate's side of a watched policy file: each content of it is acted on once.

use oncegate_core::{Digest, Event, MAIN_LAYER};
use oncegate_ledger::Txn;

use crate::admin::LayerChange;
use crate::audit::Search;
use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::model::Actor;
use crate::policy::PolicySource;

const WATCHER: &str = "policy watch";

impl Admin {
    /// Activates `source` unless it is what the watched file last held, so that an operator's
    /// rollback is not undone. Returns whether the active policy has changed.
    #[doc(hidden)]
    pub fn follow_watched_policy(&self, source: &PolicySource) -> Result<bool> {
        let gate = self.acting_as(Actor::operator(WATCHER));
        let (layer, watched) = (source.layer.clone(), source.version());
        let noted = gate.shared.ledger.read(|txn| txn.watched(&layer))?;
        if noted == Some(watched) {
            return Ok(false);
        }
        // A file that comes with no module keeps the layer's own.
        let has_no_module = source.custom_module().is_none() && source.pack.is_none();
        let source = &match gate.admin().active_custom_module(&layer)?.filter(|_| has_no_module) {
            Some(module) => source.clone().module(module),
            None => source.clone(),
        };
        let active = || Ok::<_, Error>(gate.active_stack()?.version_of(&source.layer));
        let is_same = |other: Option<Digest>| gate.admin().is_same_file(other, source);
        let is_first = noted.is_none() && layer == MAIN_LAYER;
        let is_known = is_same(active()?)?
            || is_same(noted)?
            || is_first && is_same(gate.admin().last_activated_by_watch()?)?;
        let note = move |txn: &mut Txn<'_>| txn.set_watched(&layer, watched);
        if !is_known {
            let version = gate.admin().push_policy(source)?.version;
            // Another replica that watches the same file may have been quicker.
            if active()? != Some(version) {
                let change = LayerChange::Activate { version, replaces: None };
                return gate.admin().swap(&source.layer, change, note).map(|_| true);
            }
        }
        gate.shared.ledger.commit(note)?;
        Ok(false)
    }

    /// Whether `version` came from the same text. A new built-in module is no change of the file.
    fn is_same_file(&self, version: Option<Digest>, source: &PolicySource) -> Result<bool> {
        let Some(version) = version else { return Ok(false) };
        // What was noted of a file is not stored if the file kept the gate's own module.
        let stored = match self.stored_policy(version) {
            Err(Error::NotFound(_)) => return Ok(false),
            stored => stored?,
        };
        Ok(version == source.version()
            || stored.config == Digest::of(&source.config)
                && source.is_on_built_in_module()
                && self.module_kind(&stored)?.is_built_in())
    }

    /// For a ledger of the first release, which has only its log to tell.
    fn last_activated_by_watch(&self) -> Result<Option<Digest>> {
        let mut search =
            Search { agent: Some(WATCHER.into()), before: Some(u64::MAX), ..Search::default() };
        while search.before.is_some() {
            let found = self.audit().search_audit(&search)?;
            if let Some(record) = found
                .items
                .iter()
                .find(|record| record.event == Event::PolicyActivate && record.layer.is_none())
            {
                return Ok(record.policy_version);
            }
            search.before = found.next;
        }
        Ok(None)
    }
}
