//! Budgets in memory, under the ledger's own rules, for going through a log again. A log may have
//! millions of owners, so each takes few bytes.

use std::collections::HashMap;
use std::convert::Infallible;

use oncegate_core::{Balances, Charge, Debit, Decimal, OwnerKey, Time, Window};

use crate::counter::Sums;

/// What has been spent so far.
#[derive(Default)]
pub struct Tally {
    /// Each budget with each of its units, and the place in `counters` of each owner's.
    kinds: Vec<(Kind, HashMap<OwnerKey, CounterId>)>,
    kind_places: HashMap<Kind, u32>,
    counters: Vec<(u32, OwnerKey, Sums)>,
}

type Kind = (String, String);

/// One counter of a [`Tally`].
#[derive(Clone, Copy)]
pub struct CounterId(u32);

impl Tally {
    /// What is left of the budget of each charge.
    pub fn balances<'c>(&self, charges: &'c [Charge]) -> Balances<'c> {
        let Ok(balances) = Balances::new::<Infallible>(charges, |charge| {
            Ok(self.sums(&charge.debit).map(|sums| sums.since(charge.since)).unwrap_or_default())
        });
        balances
    }

    /// Charges `debit` to a budget with this `window`.
    pub fn charge(&mut self, debit: &Debit, window: &Window, now: Time) -> Option<CounterId> {
        let kind = *self.kind_places.entry(kind_of(debit)).or_insert_with(|| {
            self.kinds.push((kind_of(debit), HashMap::new()));
            self.kinds.len() as u32 - 1
        });
        let (_, owners) = self.kinds.get_mut(kind as usize)?;
        let id = *owners.entry(debit.owner).or_insert_with(|| {
            self.counters.push((kind, debit.owner, Sums::default()));
            CounterId(self.counters.len() as u32 - 1)
        });
        let (_, _, sums) = self.counters.get_mut(id.0 as usize)?;
        sums.add(debit.amount, (window, window.start(now).unwrap_or_default()), now);
        Some(id)
    }

    /// Returns `amount` to the time that paid it, and says what was returned.
    pub fn refund(&mut self, id: CounterId, amount: Decimal, charged_at: Time) -> Option<Debit> {
        let (kind, owner, sums) = self.counters.get_mut(id.0 as usize)?;
        sums.refund(amount, charged_at);
        let (budget, unit) = self.kinds.get(*kind as usize)?.0.clone();
        Some(Debit { budget, owner: *owner, amount, unit })
    }

    fn sums(&self, debit: &Debit) -> Option<&Sums> {
        let (_, owners) = self.kinds.get(*self.kind_places.get(&kind_of(debit))? as usize)?;
        Some(&self.counters.get(owners.get(&debit.owner)?.0 as usize)?.2)
    }
}

fn kind_of(debit: &Debit) -> Kind {
    (debit.budget.clone(), debit.unit.clone())
}
