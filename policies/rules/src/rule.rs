//! All that a decision knows about one tool.

use oncegate_guest::field::{Fields, Payment, Stated};
use oncegate_guest::money::{DECIMALS_MAX, Decimals, STEPS_LIMIT};
use oncegate_guest::{
    Amount, Charge, Conditions, GrantOffer, Overrun, Owner, Quorum, Refusal, Request, Risk, Route,
    TaskRule, Terms, Verdict,
};
use serde::{Deserialize, Serialize};

use crate::summary::Summary;

/// One tool's part of the configuration.
#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub(crate) fields: Fields,
    /// For each of those, its place among them as they are written.
    pub(crate) written_order: Vec<usize>,
    /// In seconds.
    pub(crate) approval_waits: Option<u32>,
    /// Arguments that are dropped before anything else.
    pub(crate) ignore: Vec<String>,
    /// Some field is `ordered`.
    pub(crate) keeps_order: bool,
    pub(crate) risk: Risk,
    pub(crate) summary: Summary,
    pub(crate) quorum: Quorum,
    pub(crate) grant: Option<Grant>,
    /// Each budget that the tool or one of its fields charges.
    pub(crate) budgets: Vec<BudgetRule>,
    /// Those of them that count its calls.
    pub(crate) counted_by: Vec<String>,
    pub(crate) task_rule: TaskRule,
    pub(crate) ask_after: Vec<String>,
    /// It has no money field and no `approval`, so one yes may stand for later calls.
    pub(crate) approval_vouches: bool,
    /// The list for which a call asks if it leaves that empty and so names no destination at all.
    pub(crate) needs_destination: Option<String>,
    /// It is from a stored configuration, in which a rule that touches it no longer loads.
    pub(crate) needs_mending: bool,
    /// One of its own layer's `[rules]` is about it.
    pub(crate) has_rules: bool,
    pub(crate) route: Option<Route>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) offer: GrantOffer,
    pub(crate) is_lasting: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BudgetRule {
    pub(crate) name: String,
    pub(crate) per: Per,
    pub(crate) overrun: Overrun,
    /// Empty if the limit is stated.
    pub(crate) limits: Vec<Amount>,
    pub(crate) stated_limit: Option<Stated>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Per {
    Fixed(Owner),
    Field(String),
    Stated(Stated),
    Task,
}

/// One budget, as it stands for one call.
pub(crate) struct Counter<'b> {
    name: &'b str,
    owner: Owner,
    limits: Vec<Amount>,
}

impl Rule {
    pub(crate) fn evaluate(
        &self,
        request: Request<'_>,
        conditions: &mut Conditions,
    ) -> Result<Terms, Refusal> {
        let mut terms = Terms::new(self.risk, self.summary.render(&self.fields, request.arguments));
        terms.quorum = self.quorum.clone();
        let fields = self.fields.with_stated(request.call, conditions)?;
        let costs = fields.evaluate(request.arguments, conditions)?;
        if let Some(list) = self.needs_destination.as_ref().filter(|_| costs.destinations == 0) {
            let message =
                format!("`{list}` is empty, so nothing says where the call's effect goes");
            conditions.ask("ask_unless_vouched", list.clone(), message);
        }
        if !self.approval_vouches {
            conditions.keep_approval_to_this_call();
        }
        conditions.sets_marks.clone_from(&self.task_rule.marks);
        conditions.asks_after.clone_from(&self.ask_after);
        if self.grant.is_some() {
            conditions.sums = self.fields.sums(request.arguments);
        }

        let counters = self.budgets.iter().map(|budget| budget.counter(request, conditions));
        let counters = counters.collect::<Result<Vec<_>, _>>()?;
        for payment in costs.payments {
            for counter in counters
                .iter()
                .filter(|c| payment.options.budgets.iter().any(|name| name == c.name))
            {
                let charge = counter.charge(&payment.amount);
                terms
                    .charges
                    .push(charge.ok_or_else(|| {
                        counter.refuse(counter.cannot_hold(&payment), conditions)
                    })?);
            }
            payment.evaluate(conditions)?;
        }
        for counter in &counters {
            let items = costs
                .items
                .iter()
                .filter(|(name, _)| *name == counter.name)
                .map(|(_, count)| count);
            let count = items.sum::<u64>()
                + u64::from(self.counted_by.iter().any(|name| name == counter.name));
            if count > 0 {
                let no_count = || {
                    refusal(format!(
                        "the limit of the budget `{}` is not a whole number",
                        counter.name
                    ))
                };
                let charge = counter.charge(&Amount::calls(count));
                terms.charges.push(charge.ok_or_else(|| counter.refuse(no_count(), conditions))?);
            }
            if terms.charges.iter().any(|charge| charge.budget == counter.name) {
                conditions.note("budgets", || None, Verdict::Budget(counter.name.into()));
            }
        }
        Ok(terms)
    }
}

impl BudgetRule {
    /// Whether it can count calls or items, or else money. A stated limit may be of either.
    pub(crate) fn can_count(&self, calls: bool) -> bool {
        self.stated_limit.is_some() || Amount::calls(1).limit_among(&self.limits).is_some() == calls
    }

    pub(crate) fn counter(
        &self,
        request: Request<'_>,
        conditions: &mut Conditions,
    ) -> Result<Counter<'_>, Refusal> {
        let Request { call, context, arguments, .. } = request;
        let owner = match &self.per {
            Per::Fixed(owner) => Ok(owner.clone()),
            // `load` saw to it that the field is required.
            Per::Field(name) => Ok(Owner::Other(
                arguments.get(name).map(|v| v.to_plain_text().into()).unwrap_or_default(),
            )),
            Per::Stated(stated) => stated.read(call, |text| match text.trim() {
                "" => Err("it is empty".into()),
                name => Ok(Owner::Other(name.into())),
            }),
            Per::Task => context
                .task
                .clone()
                .map(Owner::Other)
                .ok_or_else(|| "the call is in no task".into()),
        };
        let limits = match &self.stated_limit {
            Some(stated) => stated.read(call, stated_limits),
            None => Ok(self.limits.clone()),
        };
        let name = self.name.as_str();
        match (owner, limits) {
            (Ok(owner), Ok(limits)) => Ok(Counter { name, owner, limits }),
            (Err(cause), _) | (_, Err(cause)) => {
                let refusal =
                    refusal(format!("the budget `{name}` cannot be charged, since {cause}"));
                Err(conditions.refuse("budgets", Some(name), refusal))
            }
        }
    }
}

impl Counter<'_> {
    /// `None` if the budget has no limit in this unit, or the amount is too large for its steps.
    pub(crate) fn charge(&self, amount: &Amount) -> Option<Charge> {
        let limit = amount.limit_among(&self.limits)?;
        // A field may count in finer or coarser steps than the limit is written in.
        let scale = amount.scale.max(limit.scale);
        let amount = Amount { unit: amount.unit.clone(), scale, steps: amount.steps_at(scale)? };
        let limit = limit.steps_at(scale)?;
        Some(Charge { budget: self.name.into(), owner: self.owner.clone(), amount, limit })
    }

    fn cannot_hold(&self, payment: &Payment<'_>) -> Refusal {
        let (field, unit, name) = (&payment.field, &payment.amount.unit, self.name);
        let message = match payment.amount.limit_among(&self.limits) {
            None => format!("`{field}` is in {unit}, in which the budget `{name}` has no limit"),
            Some(_) => format!("`{field}` is too large for the budget `{name}`"),
        };
        refusal(message).field(field)
    }

    fn refuse(&self, refusal: Refusal, conditions: &mut Conditions) -> Refusal {
        conditions.refuse("budgets", Some(self.name), refusal)
    }
}

/// A whole number, an amount, or a JSON array of amounts.
pub(crate) fn stated_limits(text: &str) -> Result<Vec<Amount>, String> {
    if let Some(count) = text.trim().parse().ok().filter(|count| *count < STEPS_LIMIT) {
        return Ok(vec![Amount::calls(count)]);
    }
    let amounts =
        Stated::values(text)?.into_iter().map(|value| amount_as_written(&value.to_plain_text()));
    let amounts = amounts.collect::<Option<_>>();
    amounts.ok_or("it is neither a whole number nor an amount such as \"59.00 USD\"".into())
}

/// The amount in `text`, in any unit, with just the decimals that it needs.
pub(crate) fn amount_as_written(text: &str) -> Option<Amount> {
    (0..=DECIMALS_MAX).find_map(|digits| Decimals::All(digits).limit(text).ok())
}

fn refusal(message: String) -> Refusal {
    Refusal::new("VALUE_NOT_ALLOWED", message)
}
