//! What a call's money fields carry, held against their limits.

use super::place::{Place, some_of};
use super::{Field, Money};
use crate::{Amount, Conditions, Refusal};

/// What one money field carries in one currency. The items of a list are added up, so that
/// splitting an amount evades no limit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Payment<'f> {
    /// Where the first part of it sits in the call.
    pub field: String,
    /// The field's options.
    pub options: &'f Money,
    /// The sum.
    pub amount: Amount,
    pub(super) declared: &'f Field,
}

impl Payment<'_> {
    /// Holds the sum against `max_per_call` and `ask_above`.
    pub fn evaluate(&self, conditions: &mut Conditions) -> Result<(), Refusal> {
        let place = Place::Member(&Place::Root, &self.field);
        within_max_per_call(self.options, &self.amount, "adds up to", &place, conditions)?;
        if self.options.max_per_call.is_some() {
            conditions.pass(&place, "max_per_call");
        }
        if let Some(thresholds) = &self.options.ask_above {
            let threshold = self.amount.limit_among(thresholds);
            let is_within = threshold.is_some_and(|limit| self.amount.steps <= limit.steps);
            let fault = || match threshold {
                Some(limit) => format!("is above {limit}"),
                None => "is in a currency that has no threshold".into(),
            };
            conditions.ask_unless(self.declared, &place, "ask_above", is_within, fault);
        }
        Ok(())
    }
}

impl Amount {
    /// The one of `limits` that is in this amount's unit.
    pub fn limit_among<'l>(&self, limits: &'l [Amount]) -> Option<&'l Amount> {
        limits.iter().find(|limit| limit.unit == self.unit)
    }
}

pub(super) fn within_max_per_call(
    options: &Money,
    amount: &Amount,
    verb: &str,
    place: &Place<'_>,
    conditions: &mut Conditions,
) -> Result<(), Refusal> {
    let Some(limits) = &options.max_per_call else { return Ok(()) };
    let refusal = match amount.limit_among(limits) {
        Some(limit) if amount.steps <= limit.steps => return Ok(()),
        Some(limit) => place
            .refuse("OVER_PER_CALL", format!("{verb} more than {limit}, the limit for one call")),
        None => {
            let units = some_of(limits.iter().map(|limit| limit.unit.as_str()));
            place.not_allowed(format!("must be in a currency that has a limit: {units}"))
        }
    };
    Err(conditions.refuse("max_per_call", None, refusal))
}
