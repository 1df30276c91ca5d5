//! All that `policy.toml` says, and one rule more.

use oncegate_guest::{Refusal, Request, Terms};
use oncegate_rules::{Extension, Rules};
use serde::{Deserialize, Serialize};

/// The `[custom]` table of `policy.toml`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    trusted_tiers: Vec<String>,
}

/// The built-in rules, followed by this crate's.
pub type Module = Rules<Custom>;

oncegate_guest::export!(Module);

impl Extension for Custom {
    fn evaluate(&self, request: Request<'_>, terms: &mut Terms) -> Result<(), Refusal> {
        match request.call.attribute("tier") {
            _ if request.call.tool != "create_refund" => {}
            Some(tier) if self.trusted_tiers.iter().any(|trusted| trusted == tier) => {}
            Some(_) => terms.ask("the customer is not in a trusted tier"),
            None => return Err(Refusal::new("TIER_UNKNOWN", "the customer has no tier")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use oncegate_guest::{Call, Context, Policy};

    use super::*;

    #[test]
    fn only_a_trusted_tier_passes_without_a_person() {
        for (tier, asks) in [("gold", false), ("bronze", true)] {
            let mut call = Call::new("create_refund", r#"{"order_id": "7", "amount": 18}"#);
            call.attributes.push(("tier".into(), tier.into()));
            let policy = include_str!("../policy.toml");
            let decided = Module::decide(policy, &call, &Context::default()).unwrap();
            assert_eq!(decided.arguments, r#"{"amount":"18.00","order_id":"7"}"#);
            assert_eq!(decided.terms.ask.is_some(), asks);
        }
    }
}
