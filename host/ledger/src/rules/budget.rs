//! Holding a call's charges against their counters.

use oncegate_core::{Balances, Charge, Debit, Decimal, Decision, Shortfall, Time};

use crate::format::Space;
use crate::{Counter, Result, Txn};

impl Txn<'_> {
    /// Up to `limit` counters that `wanted` accepts, each with the cursor that goes on after it.
    pub fn counters(
        &mut self,
        after: &[u8],
        limit: usize,
        wanted: impl Fn(&Counter) -> bool,
    ) -> Result<Vec<(Vec<u8>, Counter)>> {
        let mut found = Vec::new();
        self.scan(Space::Counter, after, |_, id, counter| {
            if wanted(&counter) {
                found.push((id.to_vec(), counter));
            }
            Ok(found.len() < limit)
        })?;
        Ok(found)
    }

    /// All that the counter of `debit` holds from `since` on.
    pub fn spent(&mut self, debit: &Debit, since: Time) -> Result<Decimal> {
        Ok(self.counter(debit, false)?.spent_since(since))
    }

    pub(super) fn balances<'c>(&mut self, charges: &'c [Charge]) -> Result<Balances<'c>> {
        Balances::new(charges, |charge| self.spent(&charge.debit, charge.since))
    }

    /// INVARIANT: called only once every budget has been checked, so that it is all or none.
    pub(super) fn charge(&mut self, charges: &[Charge], now: Time) -> Result<()> {
        for charge in charges {
            let counter = self.counter(&charge.debit, true)?;
            counter.charge(charge, now);
            let latest = counter.last_charged();
            self.note_charge(latest)?;
        }
        Ok(())
    }
}

pub(super) fn over_budget(shortfall: Shortfall<'_>, balances: &Balances<'_>) -> Decision {
    let mut decision = Decision::new(shortfall.code(), shortfall.to_string());
    (decision.rule, decision.entry) = (Some("budgets".into()), Some(shortfall.budget().into()));
    balances.attach(decision)
}
