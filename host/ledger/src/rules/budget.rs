//! Holding a call's charges against their counters, and what operators change by hand.

use oncegate_core::{
    Balances, Charge, Debit, Decimal, Intent, IntentId, Outcome, Record, State, Time,
};

use crate::counter::Raise;
use crate::format::Space;
use crate::{Counter, Error, Result, Txn};

const RAISES_MAX: usize = 16;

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

    /// All that the counter of `debit` holds from `since` on, less what its raises add at `now`.
    pub fn used(&mut self, debit: &Debit, since: Time, now: Time) -> Result<Decimal> {
        let counter = self.counter(debit)?;
        Ok(counter.spent_since(since).saturating_sub(counter.raises.at(now)))
    }

    pub(super) fn balances<'c>(
        &mut self,
        charges: &'c [Charge],
        now: Time,
    ) -> Result<Balances<'c>> {
        Balances::new(charges, |charge| {
            let mut used = self.used(&charge.debit, charge.since, now)?;
            if self.head.upgraded_seq > 0 {
                for earlier in charge.earlier_debits() {
                    used = used.saturating_add(self.used(&earlier, charge.since, now)?);
                }
            }
            Ok(used)
        })
    }

    /// Gives the counter of `debit`, whose owner is `owner` in words, that much more room until `until`.
    pub fn raise(
        &mut self,
        debit: &Debit,
        owner: Option<&str>,
        until: Time,
        mut record: Record,
    ) -> Result<Counter> {
        if self.counter(debit)?.raises.live(record.ts).count() >= RAISES_MAX {
            return Err(Error::Conflict(format!(
                "this owner already has {RAISES_MAX} raises of this budget"
            )));
        }
        let counter = self.counter_mut(debit)?;
        counter.raises.add(Raise { from: record.ts, until, amount: debit.amount });
        counter.owner = counter.owner.take().or(owner.map(Into::into));
        let counter = counter.clone();
        (record.adjusted, record.until) = (vec![debit.clone()], Some(until));
        self.append(record).map(|()| counter)
    }

    /// Makes `amount` what a spent intent is charged, on each of its budgets that `chosen` accepts.
    pub fn correct(
        &mut self,
        id: IntentId,
        amount: Decimal,
        chosen: impl Fn(&Debit) -> bool,
        mut record: Record,
    ) -> Result<Intent> {
        let mut intent = self.known_intent(id)?;
        let State::Spent { at, outcome: None | Some(Outcome::Done), .. } = intent.state else {
            return Err(Error::Conflict(format!(
                "intent {id} is {}, so it is not charged",
                intent.state.name()
            )));
        };
        if intent.request.uncorrected.is_empty() {
            intent.request.uncorrected = intent.debits.iter().map(|debit| debit.amount).collect();
        }
        let mut debits = Vec::from_iter(intent.debits.iter_mut().filter(|debit| chosen(debit)));
        let Some(unit) = debits.first().map(|first| first.unit.clone()) else {
            return Err(Error::Conflict(format!(
                "intent {id} has no such charge; `oncegate show` lists its charges"
            )));
        };
        if debits.iter().any(|debit| debit.unit != unit) {
            return Err(Error::Conflict(format!(
                "intent {id} is charged in several units; give the amount with its unit"
            )));
        }
        for debit in &mut debits {
            self.counter_mut(debit)?.sums.refund(debit.amount.saturating_sub(amount), at);
            debit.amount = amount;
            record.adjusted.push(debit.clone());
        }
        record.set_intent(&intent);
        self.save(&mut intent)?;
        self.append(record).map(|()| intent)
    }

    pub(super) fn charge(&mut self, charges: &[Charge], now: Time) -> Result<()> {
        for charge in charges {
            let counter = self.counter_mut(&charge.debit)?;
            counter.charge(charge, now);
            let latest = counter.last_charged();
            self.note_charge(latest)?;
        }
        Ok(())
    }
}
