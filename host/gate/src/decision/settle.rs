//! What came of a call that ran.

use oncegate_core::{Event, IntentId, Outcome};

use crate::base::Result;
use crate::gate::Gate;
use crate::model::view;

impl Gate {
    /// Records what came of a spent intent. The first outcome is final, and only
    /// [`Outcome::Failed`] returns the charge: leave an unknown outcome unsettled.
    pub fn settle(&self, id: IntentId, outcome: Outcome) -> Result<view::Intent> {
        let (record, actor) = (self.own_record(Event::Settle), self.actor.clone());
        let settled = self.shared.ledger.commit(move |txn| {
            txn.settle(id, outcome, actor.settles_only_own.then(|| actor.name()), record.clone())
        });
        Ok(settled?.into())
    }
}
