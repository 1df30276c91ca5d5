//! Holding a call's charges against their counters.

use oncegate_core::{Charge, Code, Debit, Decimal, Decision, Overrun, Remaining, Time, Window};

use crate::txn::Space;
use crate::{Counter, Result, Txn};

/// Each charge of a call, with what is left of its budget.
pub(crate) struct Balances<'c>(Vec<(&'c Charge, Decimal)>);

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
            found.extend(wanted(&counter).then(|| (id.to_vec(), counter)));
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
    pub(super) fn charge(&mut self, balances: &mut Balances<'_>, now: Time) -> Result<()> {
        for (charge, left) in &mut balances.0 {
            self.counter(&charge.debit, true)?.charge(charge, now);
            *left = left.saturating_sub(charge.debit.amount);
        }
        Ok(())
    }
}

impl<'c> Balances<'c> {
    pub(crate) fn new(
        charges: &'c [Charge],
        mut spent: impl FnMut(&Charge) -> Result<Decimal>,
    ) -> Result<Self> {
        let balance =
            |charge: &'c Charge| Ok((charge, charge.limit.saturating_sub(spent(charge)?)));
        charges.iter().map(balance).collect::<Result<_>>().map(Self)
    }

    /// The refusal for a charge that does not fit a budget with this `overrun`; a day's first.
    pub(crate) fn overrun(&self, overrun: Overrun) -> Option<Decision> {
        let over = self.0.iter().filter(|(c, left)| c.overrun == overrun && c.debit.amount > *left);
        let is_daily = |charge: &Charge| matches!(charge.window, Window::Day(_));
        let (charge, left) = over.min_by_key(|(charge, _)| !is_daily(charge))?;
        let code = if is_daily(charge) { Code::OverDailyCap } else { Code::OverBudget };
        let Charge { debit, .. } = charge;
        let message = format!(
            "the budget `{}` has {}, and this call needs {}",
            debit.budget,
            describe(charge, *left),
            debit.amount
        );
        Some(self.attach(Decision::new(code, message)))
    }

    pub(super) fn attach(&self, mut decision: Decision) -> Decision {
        let remaining =
            self.0.iter().map(|(charge, left)| Remaining::new(&charge.debit, shown(charge, *left)));
        decision.remaining = remaining.collect();
        decision
    }

    /// The answer to a call that has just been charged.
    pub(super) fn allow(&self) -> Decision {
        let lines: Vec<_> = self.0.iter().map(|(charge, left)| describe(charge, *left)).collect();
        let message =
            if lines.is_empty() { "the call may run, once".into() } else { lines.join("; ") };
        self.attach(Decision::new(Code::Ok, message))
    }
}

fn describe(charge: &Charge, left: Decimal) -> String {
    format!("{} {} left {}", shown(charge, left), charge.debit.unit, charge.window)
}

fn shown(charge: &Charge, left: Decimal) -> Decimal {
    let mut left = if left > Decimal::ZERO { left } else { Decimal::ZERO };
    left.rescale(left.scale().max(charge.limit.scale()));
    left
}
