//! Budgets in memory, under the ledger's own rules, for going through a log again.

use std::collections::HashMap;

use oncegate_core::{Charge, Code, Debit, Overrun, Time, Window};

use crate::Counter;
use crate::rules::Balances;

/// What has been spent so far.
#[derive(Default)]
pub struct Tally(HashMap<Vec<u8>, Counter>);

impl Tally {
    /// The refusal for a charge that does not fit a budget with this `overrun`, if there is one.
    pub fn overrun(&self, charges: &[Charge], overrun: Overrun) -> Option<Code> {
        let spent = |charge: &Charge| {
            let counter = self.0.get(&Counter::id(&charge.debit));
            Ok(counter.map(|counter| counter.spent_since(charge.since)).unwrap_or_default())
        };
        Balances::new(charges, spent).ok()?.overrun(overrun).map(|refusal| refusal.code)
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
