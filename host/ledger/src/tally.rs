//! Budgets in memory, under the ledger's own rules, for going through a log again. A log may have
//! millions of owners, so each takes few bytes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::RandomState;

use indexmap::{IndexMap, IndexSet};
use oncegate_core::{Balances, Charge, Debit, Decimal, OwnerKey, Time, Window};

use crate::counter::{Raise, Raises, Sum, Sums, spent_since};

/// What has been spent so far.
#[derive(Default)]
pub struct Tally {
    /// Each budget with each of its units.
    kinds: IndexSet<Kind, RandomState>,
    /// By the place of their kind, and their owner.
    counters: IndexMap<(u32, OwnerKey), Box<[Sum]>, RandomState>,
    raises: HashMap<CounterId, Raises>,
}

type Kind = (String, String);

/// One counter of a [`Tally`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CounterId(u32);

impl Tally {
    /// What is left of the budget of each charge at `now`.
    pub fn balances<'c>(&self, charges: &'c [Charge], now: Time) -> Balances<'c> {
        let used = |debit: &Debit, since| {
            let id = self.find(debit)?;
            let spent = spent_since(self.counters.get_index(id.0 as usize)?.1, since);
            let raised = self.raises.get(&id).map_or(Decimal::ZERO, |raises| raises.at(now));
            Some(spent.saturating_sub(raised))
        };
        let Ok(balances) = Balances::new::<Infallible>(charges, |charge| {
            let own = used(&charge.debit, charge.since).unwrap_or_default();
            let earlier = charge.earlier_debits().filter_map(|debit| used(&debit, charge.since));
            Ok(earlier.fold(own, Decimal::saturating_add))
        });
        balances
    }

    /// Charges `debit` to a budget with this `window`.
    pub fn charge(&mut self, debit: &Debit, window: &Window, now: Time) -> Option<CounterId> {
        let id = self.find_or_add(debit);
        let since = window.start(now).unwrap_or_default();
        self.change(id, |sums| sums.add(debit.amount, (window, since), now))?;
        Some(id)
    }

    /// Gives the counter of `debit` that much more room, for a time.
    pub fn raise(&mut self, debit: &Debit, from: Time, until: Time) {
        let id = self.find_or_add(debit);
        self.raises.entry(id).or_default().add(Raise { from, until, amount: debit.amount });
    }

    /// Whether any counter has ever been raised.
    pub fn has_raises(&self) -> bool {
        !self.raises.is_empty()
    }

    /// Returns `amount` to the time that paid it, and says what was returned.
    pub fn refund(&mut self, id: CounterId, amount: Decimal, charged_at: Time) -> Option<Debit> {
        let (kind, owner) = self.change(id, |sums| sums.refund(amount, charged_at))?;
        let (budget, unit) = self.kinds.get_index(kind as usize)?.clone();
        Some(Debit { budget, owner, amount, unit })
    }

    /// The counter that `debit` goes to, if it has one yet.
    pub fn find(&self, debit: &Debit) -> Option<CounterId> {
        let kind = self.kinds.get_index_of(&kind_of(debit))? as u32;
        Some(CounterId(self.counters.get_index_of(&(kind, debit.owner))? as u32))
    }

    fn find_or_add(&mut self, debit: &Debit) -> CounterId {
        let (kind, _) = self.kinds.insert_full(kind_of(debit));
        let entry = self.counters.entry((kind as u32, debit.owner));
        let id = CounterId(entry.index() as u32);
        entry.or_default();
        id
    }

    /// Returns the counter's kind and owner.
    fn change(&mut self, id: CounterId, change: impl FnOnce(&mut Sums)) -> Option<(u32, OwnerKey)> {
        let (key, stored) = self.counters.get_index_mut(id.0 as usize)?;
        let mut sums = Sums(std::mem::take(stored).into());
        change(&mut sums);
        *stored = sums.0.into();
        Some(*key)
    }
}

fn kind_of(debit: &Debit) -> Kind {
    (debit.budget.clone(), debit.unit.clone())
}
