//! What TOML cannot say: refunds only in office hours, with a daily limit by customer tier.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use oncegate_guest::{Refusal, Request, Terms};
use oncegate_rules::Extension;
use serde::{Deserialize, Serialize};

oncegate_guest::export!(oncegate_rules::Rules<OfficeHours>);

/// The `[custom]` table. Each type checks its own value, so a typo stops the policy from loading.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OfficeHours {
    #[serde(with = "jiff::fmt::serde::tz::required")]
    time_zone: TimeZone,
    opens: Time,
    closes: Time,
    daily_cents_by_tier: BTreeMap<String, u32>,
}

impl Extension for OfficeHours {
    fn evaluate(
        &self,
        Request { call, .. }: Request<'_>,
        terms: &mut Terms,
    ) -> Result<(), Refusal> {
        let Some(refund) = terms.charges.iter_mut().find(|charge| charge.budget == "refunds")
        else {
            return Ok(());
        };
        if !Timestamp::from_second(call.now_seconds).is_ok_and(|now| self.is_open(now)) {
            let Self { opens, closes, .. } = self;
            let message = format!("refunds are made from Monday to Friday, {opens} to {closes}");
            return Err(Refusal::new("OUTSIDE_OFFICE_HOURS", message));
        }
        // Any other customer keeps the budget's own limit.
        if let Some(cents) = call.attribute("tier").and_then(|t| self.daily_cents_by_tier.get(t)) {
            refund.limit = (*cents).into();
        }
        Ok(())
    }
}

impl OfficeHours {
    fn is_open(&self, now: Timestamp) -> bool {
        let local = self.time_zone.to_datetime(now);
        !matches!(local.weekday(), Weekday::Saturday | Weekday::Sunday)
            && (self.opens..self.closes).contains(&local.time())
    }
}
