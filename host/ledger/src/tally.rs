//! Budgets in memory, under the ledger's own rules, for going through a log again. A log may have
//! millions of owners, so each takes few bytes.

use std::collections::HashMap;
use std::convert::Infallible;

use oncegate_core::{Balances, Charge, Debit, Decimal, OwnerKey, Time, Window};

use crate::counter::{Raise, Raises, Sums};

/// What has been spent so far.
#[derive(Default)]
pub struct Tally {
    /// Each budget with each of its units, and the place in `counters` of each owner's.
    kinds: Vec<(Kind, HashMap<OwnerKey, CounterId>)>,
    kind_places: HashMap<Kind, u32>,
    counters: Vec<(u32, OwnerKey, Sums)>,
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
            let spent = self.counters.get(id.0 as usize)?.2.since(since);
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
        let id = self.find_or_add(debit)?;
        let (_, _, sums) = self.counters.get_mut(id.0 as usize)?;
        sums.add(debit.amount, (window, window.start(now).unwrap_or_default()), now);
        Some(id)
    }

    /// Gives the counter of `debit` that much more room, for a time.
    pub fn raise(&mut self, debit: &Debit, (from, until): (Time, Time)) {
        if let Some(id) = self.find_or_add(debit) {
            self.raises.entry(id).or_default().add(Raise { from, until, amount: debit.amount });
        }
    }

    /// Whether any counter has ever been raised.
    pub fn has_raises(&self) -> bool {
        !self.raises.is_empty()
    }

    /// Returns `amount` to the time that paid it, and says what was returned.
    pub fn refund(&mut self, id: CounterId, amount: Decimal, charged_at: Time) -> Option<Debit> {
        let (kind, owner, sums) = self.counters.get_mut(id.0 as usize)?;
        sums.refund(amount, charged_at);
        let (budget, unit) = self.kinds.get(*kind as usize)?.0.clone();
        Some(Debit { budget, owner: *owner, amount, unit })
    }

    /// The counter that `debit` goes to, if it has one yet.
    pub fn find(&self, debit: &Debit) -> Option<CounterId> {
        let (_, owners) = self.kinds.get(*self.kind_places.get(&kind_of(debit))? as usize)?;
        owners.get(&debit.owner).copied()
    }

    fn find_or_add(&mut self, debit: &Debit) -> Option<CounterId> {
        let kind = *self.kind_places.entry(kind_of(debit)).or_insert_with(|| {
            self.kinds.push((kind_of(debit), HashMap::new()));
            self.kinds.len() as u32 - 1
        });
        let (_, owners) = self.kinds.get_mut(kind as usize)?;
        Some(*owners.entry(debit.owner).or_insert_with(|| {
            self.counters.push((kind, debit.owner, Sums::default()));
            CounterId(self.counters.len() as u32 - 1)
        }))
    }
}

fn kind_of(debit: &Debit) -> Kind {
    (debit.budget.clone(), debit.unit.clone())
}
