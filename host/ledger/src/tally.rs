//! Budgets in memory, under the ledger's own rules, for going through a log again.

use std::collections::HashMap;
use std::convert::Infallible;

use oncegate_core::{Balances, Charge, Debit, Time, Window};

use crate::Counter;

/// What has been spent so far.
#[derive(Default)]
pub struct Tally(HashMap<Vec<u8>, Counter>);

impl Tally {
    /// What is left of the budget of each charge.
    pub fn balances<'c>(&self, charges: &'c [Charge]) -> Balances<'c> {
        let Ok(balances) = Balances::new::<Infallible>(charges, |charge| {
            let counter = self.0.get(&Counter::id(&charge.debit));
            Ok(counter.map(|counter| counter.spent_since(charge.since)).unwrap_or_default())
        });
        balances
    }

    /// Charges `debit` to a budget with this `window`.
    pub fn charge(&mut self, debit: &Debit, window: &Window, now: Time) {
        let counter = self.0.entry(Counter::id(debit)).or_insert_with(|| Counter::new(debit));
        counter.add(debit.amount, (window, window.start(now).unwrap_or_default()), now);
    }

    /// Returns `debit` to the time that paid it.
    pub fn refund(&mut self, debit: &Debit, charged_at: Time) {
        if let Some(counter) = self.0.get_mut(&Counter::id(debit)) {
            counter.refund(debit.amount, charged_at);
        }
    }
}
