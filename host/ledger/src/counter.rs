//! What one owner has spent of one budget in one unit, and when.
//!
//! A counter knows no window, so a new limit, window or time zone still counts what was spent. It
//! stays small by merging neighbouring sums. Nothing is ever dropped, and a sum that a window cuts
//! through counts whole, so merging can only make the gate stricter.

use oncegate_core::{Charge, Debit, Decimal, OwnerKey, Time, Window};

/// Up to this many charges, every window is exact. Each decision reads and writes all the sums, and
/// only a rolling window needs many: the edge of any other stays between two of them.
fn sums_max(window: &Window) -> usize {
    if matches!(window, Window::Rolling(_)) { 128 } else { 32 }
}

/// The spending on one budget, owner and unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// The budget's name.
    pub budget: String,
    /// Whose it is.
    pub owner_key: OwnerKey,
    /// Whose it is in words, unless that may be a secret.
    pub owner: Option<String>,
    /// What is counted.
    pub unit: String,
    /// As of the last charge.
    pub limit: Decimal,
    pub(crate) sums: Sums,
    pub(crate) raises: Raises,
}

/// More room than the policy gives, each for a time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Raises(pub(crate) Vec<Raise>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Raise {
    pub(crate) from: Time,
    pub(crate) until: Time,
    pub(crate) amount: Decimal,
}

/// In time order, and never overlapping.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sums(pub(crate) Vec<Sum>);

/// All that was charged from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sum {
    pub(crate) first: Time,
    pub(crate) last: Time,
    pub(crate) amount: Decimal,
}

impl Counter {
    pub(crate) fn id(debit: &Debit) -> Vec<u8> {
        id(&debit.budget, debit.owner, &debit.unit)
    }

    /// Where a list of counters goes on after this one.
    pub fn cursor(&self) -> Vec<u8> {
        id(&self.budget, self.owner_key, &self.unit)
    }

    pub(crate) fn new(debit: &Debit) -> Self {
        let (budget, unit) = (debit.budget.clone(), debit.unit.clone());
        Self {
            budget,
            owner_key: debit.owner,
            owner: None,
            unit,
            limit: Decimal::ZERO,
            sums: Sums::default(),
            raises: Raises::default(),
        }
    }

    /// All that was spent at or after `since`. That includes what a faster clock has recorded, so
    /// a slow one cannot reopen a day.
    pub fn spent_since(&self, since: Time) -> Decimal {
        spent_since(&self.sums.0, since)
    }

    /// What its raises add at `now`, and when the first of them ends.
    pub fn raised(&self, now: Time) -> (Decimal, Option<Time>) {
        (self.raises.at(now), self.raises.live(now).map(|raise| raise.until).min())
    }

    /// The date of its latest charge.
    pub fn last_charged(&self) -> Time {
        self.sums.0.last().map_or_else(Time::default, |sum| sum.last)
    }

    pub(crate) fn charge(&mut self, charge: &Charge, now: Time) {
        self.limit = charge.limit;
        self.owner.clone_from(&charge.owner);
        self.sums.add(charge.debit.amount, (&charge.window, charge.since), now);
    }
}

fn id(budget: &str, owner: OwnerKey, unit: &str) -> Vec<u8> {
    let length = (budget.len() as u64).to_be_bytes();
    [&length[6..], budget.as_bytes(), &owner.0, unit.as_bytes()].concat()
}

impl Raises {
    pub(crate) fn add(&mut self, raise: Raise) {
        self.0.retain(|earlier| earlier.until > raise.from);
        self.0.push(raise);
    }

    pub(crate) fn at(&self, now: Time) -> Decimal {
        self.live(now).fold(Decimal::ZERO, |sum, raise| sum.saturating_add(raise.amount))
    }

    pub(crate) fn live(&self, now: Time) -> impl Iterator<Item = &Raise> {
        self.0.iter().filter(move |raise| now.is_within(raise.from, raise.until))
    }
}

/// All that `sums` hold from `since` on.
pub(crate) fn spent_since(sums: &[Sum], since: Time) -> Decimal {
    let counted = sums.iter().rev().take_while(|sum| sum.last >= since);
    counted.fold(Decimal::ZERO, |total, sum| total.saturating_add(sum.amount))
}

impl Sums {
    /// `window` is the budget's, with where it starts now.
    pub(crate) fn add(&mut self, amount: Decimal, window: (&Window, Time), now: Time) {
        if self.0.is_empty() {
            // Most owners in a long log are charged once.
            self.0.reserve_exact(1);
        }
        let index = self.position(now);
        match self.0.get_mut(index).filter(|sum| sum.first <= now) {
            Some(sum) => sum.amount = sum.amount.saturating_add(amount),
            None => self.0.insert(index, Sum { first: now, last: now, amount }),
        }
        for _ in sums_max(window.0)..self.0.len() {
            self.merge_one_pair(window.0, window.1, now);
        }
    }

    /// Returns `amount` to the time that paid it.
    pub(crate) fn refund(&mut self, amount: Decimal, charged_at: Time) {
        let index = self.position(charged_at);
        if let Some(sum) = self.0.get_mut(index) {
            sum.amount = sum.amount.saturating_sub(amount).max(Decimal::ZERO);
        }
    }

    fn position(&self, time: Time) -> usize {
        self.0.partition_point(|sum| sum.last < time)
    }

    /// Merges the pair that blurs time the least: old sums may grow coarse, but the edge of a
    /// rolling window passes over each sum inside it, so those stay evenly fine.
    fn merge_one_pair(&mut self, window: &Window, since: Time, now: Time) {
        let blur = |[a, b]: &[Sum; 2]| {
            let span = b.last.unix_ms().saturating_sub(a.first.unix_ms()) as f64;
            match *window {
                _ if a.last < since && b.last >= since => f64::INFINITY,
                Window::Rolling(seconds) if a.last >= since => span / (f64::from(seconds) * 50.0),
                _ => span / (1.0 + now.unix_ms().abs_diff(b.last.unix_ms()) as f64),
            }
        };
        let pairs = self.0.array_windows().map(blur).enumerate();
        let Some((index, _)) = pairs.min_by(|(_, a), (_, b)| a.total_cmp(b)) else { return };
        let later = self.0.remove(index + 1);
        if let Some(sum) = self.0.get_mut(index) {
            (sum.last, sum.amount) = (later.last, sum.amount.saturating_add(later.amount));
        }
    }
}

#[cfg(test)]
mod tests {
    use oncegate_core::Overrun;

    use super::*;

    const MINUTE: i64 = 60;

    /// Charges one call a minute for ten days, and gives `look` what counts after each.
    fn every_minute(window: &Window, mut look: impl FnMut(i64, Decimal)) -> Counter {
        let (budget, unit) = ("b".to_owned(), "calls".to_owned());
        let debit = Debit { budget, owner: OwnerKey([0; 16]), amount: Decimal::ONE, unit };
        let mut counter = Counter::new(&debit);
        for minute in 0..14_400 {
            let now = Time::from_unix_seconds(minute * MINUTE);
            let (debit, since, window) =
                (debit.clone(), window.start(now).unwrap(), window.clone());
            let (owner, limit, overrun) = (None, Decimal::MAX, Overrun::Deny);
            counter.charge(
                &Charge {
                    layer: String::new(),
                    debit,
                    owner,
                    spellings: Vec::new(),
                    limit,
                    window,
                    since,
                    overrun,
                },
                now,
            );
            look(minute, counter.spent_since(since));
        }
        assert_eq!(counter.sums.0.len(), sums_max(window));
        assert_eq!(counter.spent_since(Time::default()), Decimal::from(14_400));
        counter
    }

    #[test]
    fn merging_keeps_calendar_windows_exact() {
        let mut counter = every_minute(&Window::Day("UTC".into()), |minute, spent| {
            assert_eq!(spent, Decimal::from(minute % 1440 + 1));
        });
        let today = Time::from_unix_seconds(9 * 1440 * MINUTE);
        counter.sums.refund(Decimal::ONE, today.plus_seconds(-MINUTE));
        assert_eq!(counter.spent_since(today), Decimal::from(1440));
        assert_eq!(counter.spent_since(Time::default()), Decimal::from(14_399));
    }

    #[test]
    fn merging_never_undercounts_a_rolling_window_and_overcounts_by_under_three_percent() {
        every_minute(&Window::Rolling(86_400), |minute, spent| {
            let exact = Decimal::from((minute + 1).min(1440));
            assert!(exact <= spent && spent <= exact + Decimal::from(43), "{minute}: {spent}");
        });
    }
}
