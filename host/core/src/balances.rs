//! A call's charges, each held against what is left of its budget.

use std::fmt;

use crate::{Charge, Code, Decimal, Decision, Overrun, Remaining, Window};

/// Each charge of a call, with what is left of its budget.
pub struct Balances<'c>(Vec<(&'c Charge, Decimal)>);

/// A charge that does not fit its budget.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall<'c> {
    charge: &'c Charge,
    left: Decimal,
}

impl<'c> Balances<'c> {
    /// `spent` says what a charge's counter already holds in its window.
    pub fn new<E>(
        charges: &'c [Charge],
        mut spent: impl FnMut(&Charge) -> Result<Decimal, E>,
    ) -> Result<Self, E> {
        let mut balances = Vec::new();
        for charge in charges {
            balances.push((charge, charge.limit.saturating_sub(spent(charge)?)));
        }
        Ok(Self(balances))
    }

    /// The charges that do not fit budgets with this `overrun`; those of a day first.
    pub(crate) fn shortfalls(&self, overrun: Overrun) -> Vec<Shortfall<'c>> {
        let over = self.0.iter().filter(|(c, left)| c.overrun == overrun && c.debit.amount > *left);
        let mut shortfalls = Vec::from_iter(over.map(|&(charge, left)| Shortfall { charge, left }));
        shortfalls.sort_by_key(|shortfall| !is_daily(shortfall.charge));
        shortfalls
    }

    /// Adds what is left of each budget to `decision`.
    #[must_use]
    pub fn attach(&self, mut decision: Decision) -> Decision {
        let remaining =
            self.0.iter().map(|(charge, left)| Remaining::new(&charge.debit, shown(charge, *left)));
        decision.remaining = remaining.collect();
        decision
    }

    /// The answer to a call that has just been charged, with what is left after it.
    pub fn allow(mut self) -> Decision {
        for (charge, left) in &mut self.0 {
            *left = left.saturating_sub(charge.debit.amount);
        }
        let lines: Vec<_> = self.0.iter().map(|(charge, left)| describe(charge, *left)).collect();
        let message =
            if lines.is_empty() { "the call may run, once".into() } else { lines.join("; ") };
        self.attach(Decision::new(Code::Ok, message))
    }
}

impl<'c> Shortfall<'c> {
    /// The budget's name.
    pub fn budget(&self) -> &'c str {
        &self.charge.debit.budget
    }

    /// The budget's layer.
    pub fn layer(&self) -> &'c str {
        &self.charge.layer
    }

    /// The code with which it refuses a call.
    pub fn code(&self) -> Code {
        if is_daily(self.charge) { Code::OverDailyCap } else { Code::OverBudget }
    }
}

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (debit, left) = (&self.charge.debit, describe(self.charge, self.left));
        write!(f, "the budget `{}` has {left}, and this call needs {}", debit.budget, debit.amount)
    }
}

fn is_daily(charge: &Charge) -> bool {
    matches!(charge.window, Window::Day(_))
}

fn describe(charge: &Charge, left: Decimal) -> String {
    format!("{} {} left {}", shown(charge, left), charge.debit.unit, charge.window)
}

fn shown(charge: &Charge, left: Decimal) -> Decimal {
    let mut left = if left > Decimal::ZERO { left } else { Decimal::ZERO };
    left.rescale(left.scale().max(charge.limit.scale()));
    left
}
