//! Voiding intents, and the read-only switch.

use std::sync::Arc;

use oncegate_core::{Event, Freeze, FreezeScope, Intent, IntentId, Record, folded_name};
use oncegate_ledger::{BulkRevocation, IntentSet, Thawed, Whose};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::Revocation;
use crate::model::checks::{check_name, checked_reason};

impl Gate {
    /// Voids open intents, and returns their ids. They are void from the first commit on, though
    /// closing and listing many of them takes a while.
    pub fn revoke(&self, which: &Revocation) -> Result<Vec<IntentId>> {
        let mut record = self.own_record(Event::Revoke);
        let whose = match which {
            &Revocation::Intent(id) => {
                self.ledger().commit(move |txn| txn.revoke(id, record.clone()))?;
                return Ok(vec![id]);
            }
            Revocation::All => Whose::All,
            Revocation::User(name) => {
                check_name("user", name).map_err(Error::Invalid)?;
                record.personal.note = Some(format!("all open intents of the user {name}"));
                record.personal.acting_on_behalf_of = Some(name.clone());
                Whose::User(name)
            }
            Revocation::Agent(name) => {
                check_name("agent", name).map_err(Error::Invalid)?;
                record.personal.note = Some(format!("all open intents of the agent {name}"));
                record.personal.subject = Some(name.clone());
                Whose::Agent(name)
            }
        };
        let (key, first) = (whose.key(), record.clone());
        let bulk = self.ledger().commit(move |txn| txn.revoke_in_bulk(&[key], first.clone()))?;
        self.close_revoked(&whose, vec![bulk], &record)
    }

    /// For a server: finishes the revocations of a process that was killed half way.
    #[doc(hidden)]
    pub fn finish_revocations(&self) -> Result<()> {
        let mut revocations = self.shared.ledger.read(|txn| Ok(txn.head().revocations.clone()))?;
        revocations.retain(|bulk| !self.now().is_within(bulk.at, bulk.at.plus_seconds(3600)));
        self.close_revoked(&Whose::All, revocations, &self.own_record(Event::Revoke)).map(drop)
    }

    /// Closes the intents that `revocations` have voided, each with a copy of `record`.
    ///
    /// INVARIANT: `revocations` cover nothing but intents of `whose`.
    pub(super) fn close_revoked(
        &self,
        whose: &Whose<'_>,
        revocations: Vec<BulkRevocation>,
        record: &Record,
    ) -> Result<Vec<IntentId>> {
        let (revocations, mut closed) = (Arc::new(revocations), Vec::new());
        if revocations.is_empty() {
            return Ok(closed);
        }
        let is_revoked = |intent: &Intent| revocations.iter().any(|bulk| bulk.covers(intent));
        self.each_step_of(IntentSet::Open, whose, is_revoked, |intents| {
            let (revocations, record) = (revocations.clone(), record.clone());
            closed.extend(self.step(move |txn| {
                let mut ids = Vec::new();
                for intent in &intents {
                    if txn.close_revoked(intent.id, &revocations, record.clone())? {
                        ids.push(intent.id);
                    }
                }
                Ok(ids)
            })?);
            Ok(())
        })?;
        self.ledger().commit(move |txn| {
            txn.finish_bulk_revocations(&revocations);
            Ok(())
        })?;
        Ok(closed)
    }

    /// Refuses wide tools and every action but `read`, and voids the intents that are open for
    /// them. Once this returns, no such call is allowed by any process.
    pub fn freeze(&self) -> Result<()> {
        self.freeze_scope(&FreezeScope::All, None)
    }

    /// Lifts the freeze of everyone, and no other. What it voided stays void. It fails if only single
    /// agents, users or tools are frozen.
    pub fn thaw(&self) -> Result<()> {
        self.thaw_scope(&FreezeScope::All, None)
    }

    /// [`Gate::freeze`], for the calls in `scope` alone. A tool must be one that the policy declares.
    pub fn freeze_scope(&self, scope: &FreezeScope, reason: Option<&str>) -> Result<()> {
        let record = self.switch_record(Event::Freeze, scope, reason)?;
        // A brake must work while the policy does not load.
        if let FreezeScope::Tool(name) = scope
            && let Ok(policy) = self.active_policy()
            && !policy.manifest.tools.keys().any(|tool| folded_name(tool) == folded_name(name))
        {
            return Err(Error::NotFound(format!(
                "the policy does not declare the tool `{name}`, so nothing was frozen; `oncegate policy inspect` lists its tools"
            )));
        }
        let scope = scope.clone();
        Ok(self.ledger().commit(move |txn| txn.freeze(&scope, record.clone()))?)
    }

    /// Lifts the freeze of this very scope. Its calls may still be in another.
    pub fn thaw_scope(&self, scope: &FreezeScope, reason: Option<&str>) -> Result<()> {
        let record = self.switch_record(Event::Thaw, scope, reason)?;
        let own = scope.clone();
        let Thawed::Lifted(revocations) =
            self.ledger().commit(move |txn| txn.thaw(&own, record.clone()))?
        else {
            return Err(Error::NotFound(self.say_what_is_frozen(scope)?));
        };
        let mut closing = self.own_record(Event::Revoke);
        closing.personal.note = Some("a freeze had voided it".into());
        self.close_revoked(&Whose::All, revocations, &closing).map(drop)
    }

    fn say_what_is_frozen(&self, not_frozen: &FreezeScope) -> Result<String> {
        const NAMED_MAX: usize = 10;
        let describe = |kind: &str, name: Option<&str>| match name {
            Some(name) => format!("the {kind} `{name}`"),
            None if kind == "all" => "the gate as a whole".into(),
            None => format!("an erased {kind}"),
        };
        let (kind, name) = not_frozen.parts();
        let message =
            format!("nothing was thawed, since {} has no freeze of its own", describe(kind, name));
        let freezes = self.freezes()?;
        if freezes.is_empty() {
            return Ok(message);
        }
        let named =
            freezes.iter().take(NAMED_MAX).map(|own| describe(&own.scope, own.name.as_deref()));
        let more = if freezes.len() > NAMED_MAX { " and more" } else { "" };
        Ok(format!(
            "{message}; frozen are {}{more}, each until it is thawed by its own scope",
            Vec::from_iter(named).join(", ")
        ))
    }

    /// The freezes that are on, oldest first.
    pub fn freezes(&self) -> Result<Vec<Freeze>> {
        Ok(self.shared.ledger.read(|txn| txn.freezes())?)
    }

    fn switch_record(
        &self,
        event: Event,
        scope: &FreezeScope,
        reason: Option<&str>,
    ) -> Result<Record> {
        if let (kind, Some(name)) = scope.parts() {
            check_name(kind, name).map_err(Error::Invalid)?;
        }
        let mut record = self.own_record(event);
        record.personal.note = checked_reason(reason)?;
        Ok(record)
    }
}
