//! Voiding intents, and the read-only switch.

use oncegate_core::{Event, IntentId};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::Revocation;
use crate::model::checks::check_name;

impl Gate {
    /// Voids open intents, and returns their ids.
    pub fn revoke(&self, which: &Revocation) -> Result<Vec<IntentId>> {
        let (mut record, which) = (self.own_record(Event::Revoke), which.clone());
        if let Revocation::User(name) | Revocation::Agent(name) = &which {
            let kind = if matches!(which, Revocation::User(_)) { "user" } else { "agent" };
            check_name(kind, name).map_err(Error::Invalid)?;
            record.personal.note = Some(format!("all open intents of the {kind} {name}"));
            record.personal.acting_on_behalf_of = (kind == "user").then(|| name.clone());
        }
        Ok(self.shared.ledger.commit(move |txn| match &which {
            Revocation::Intent(id) => txn.revoke(*id, record.clone()).map(|()| vec![*id]),
            Revocation::All => txn.revoke_all(|_| true, &record),
            Revocation::User(user) => txn.revoke_all(|open| open.caller.user == *user, &record),
            Revocation::Agent(agent) => txn.revoke_all(|open| open.caller.agent == *agent, &record),
        })?)
    }

    /// Refuses wide tools and every action but `read`, and voids the intents that are open for
    /// them. Once this returns, no such call is allowed by any process.
    pub fn freeze(&self) -> Result<()> {
        self.set_frozen(true)
    }

    /// Lets all tools run again. What the freeze voided stays void.
    pub fn thaw(&self) -> Result<()> {
        self.set_frozen(false)
    }

    fn set_frozen(&self, frozen: bool) -> Result<()> {
        let (actor, now) = (self.actor.clone(), self.now());
        Ok(self.shared.ledger.commit(move |txn| txn.set_frozen(frozen, actor.name(), now))?)
    }
}
