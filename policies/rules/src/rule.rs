//! All that a decision knows about one tool.

use oncegate_guest::field::{Fields, Payment};
use oncegate_guest::{Amount, Charge, Object, Overrun, Owner, Quorum, Refusal, Risk, Terms};
use serde::{Deserialize, Serialize};

use crate::summary::Summary;

/// One tool's part of the configuration.
#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub(crate) fields: Fields,
    /// Arguments that are dropped before anything else.
    pub(crate) ignore: Vec<String>,
    /// Some field is `ordered`.
    pub(crate) keeps_order: bool,
    pub(crate) risk: Risk,
    pub(crate) summary: Summary,
    pub(crate) quorum: Quorum,
    /// Each budget that the tool or one of its fields charges.
    pub(crate) budgets: Vec<BudgetRule>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BudgetRule {
    pub(crate) name: String,
    pub(crate) per: Per,
    pub(crate) overrun: Overrun,
    pub(crate) limits: Vec<Amount>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Per {
    Fixed(Owner),
    Field(String),
}

impl Rule {
    pub(crate) fn evaluate(
        &self,
        arguments: &Object<'_>,
        extend: impl FnOnce(&mut Terms) -> Result<(), Refusal>,
    ) -> Result<Terms, Refusal> {
        let mut terms = Terms::new(self.risk, self.summary.render(arguments));
        terms.quorum = self.quorum.clone();

        let mut sums = Ok(());
        for payment in self.fields.evaluate(arguments, &mut terms)? {
            for budget in self.budgets.iter().filter(|b| payment.options.budgets.contains(&b.name))
            {
                let charge = budget.charge(&payment.amount, arguments);
                terms.charges.push(charge.ok_or_else(|| budget.cannot_hold(&payment))?);
            }
            sums = sums.and(payment.evaluate(&mut terms));
        }
        let one_call = Amount::calls(1);
        terms.charges.extend(self.budgets.iter().filter_map(|b| b.charge(&one_call, arguments)));
        extend(&mut terms)?;
        // The host refuses a total that no empty budget could hold, and names that budget.
        if terms.charges.iter().any(|charge| self.can_never_hold(charge)) {
            Ok(terms)
        } else {
            sums.map(|()| terms)
        }
    }

    fn can_never_hold(&self, charge: &Charge) -> bool {
        let denies =
            |budget: &BudgetRule| budget.name == charge.budget && budget.overrun == Overrun::Deny;
        charge.amount.steps > charge.limit && self.budgets.iter().any(denies)
    }
}

impl BudgetRule {
    pub(crate) fn counts_calls(&self) -> bool {
        Amount::calls(1).limit_among(&self.limits).is_some()
    }

    /// `None` if the budget has no limit in this unit, or the amount is too large for its steps.
    fn charge(&self, amount: &Amount, arguments: &Object<'_>) -> Option<Charge> {
        let limit = amount.limit_among(&self.limits)?;
        // A field may count in finer or coarser steps than the limit is written in.
        let scale = amount.scale.max(limit.scale);
        let amount = Amount { unit: amount.unit.clone(), scale, steps: amount.steps_at(scale)? };
        let limit = limit.steps_at(scale)?;
        let owner = match &self.per {
            Per::Fixed(owner) => owner.clone(),
            // `load` saw to it that the field is required.
            Per::Field(name) => Owner::Other(
                arguments.get(name).map(|v| v.to_plain_text().into()).unwrap_or_default(),
            ),
        };
        Some(Charge { budget: self.name.clone(), owner, amount, limit })
    }

    fn cannot_hold(&self, payment: &Payment<'_>) -> Refusal {
        let (field, unit, name) = (&payment.field, &payment.amount.unit, &self.name);
        let message = match payment.amount.limit_among(&self.limits) {
            None => format!("`{field}` is in {unit}, in which the budget `{name}` has no limit"),
            Some(_) => format!("`{field}` is too large for the budget `{name}`"),
        };
        Refusal::new("VALUE_NOT_ALLOWED", message).field(field)
    }
}
