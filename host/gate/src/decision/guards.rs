//! Shows a call to each layer's rules, once its tool's own layer has given its terms.
//!
//! INVARIANT: they only add to those terms, so no layer can loosen another.

use oncegate_core::{Charge, Obstacle, RuleEffect, RuleFinding};
use oncegate_sandbox::{Circumstances, Fault, Found, Judged};

use super::arguments::Canonical;
use super::early_exit::EarlyExit;
use super::evaluator::{Evaluator, unless_secret};

/// What all guards together make of a call.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) rules: Vec<RuleFinding>,
    pub(super) charges: Vec<Charge>,
}

impl Evaluator<'_> {
    /// `typed` is what the tool's module has said of the call's values.
    pub(super) fn judge(
        &mut self,
        canonical: &Canonical,
        typed: Option<&str>,
        circumstances: Circumstances<'_>,
    ) -> Result<Findings, EarlyExit> {
        let mut findings = Findings::default();
        let policy = self.policy;
        for (guard, watch) in policy.guards.watching(self.name) {
            if typed.is_none() && policy.manifest.fields.contains_key(self.name) {
                return Err(Fault::Module(
                    "the module did not give the call's values to the rules".into(),
                )
                .into());
            }
            let is_whole = guard.sees_secrets || guard.layer == self.layer.name;
            let judged = Judged {
                tool: self.name,
                arguments: if is_whole { &canonical.text } else { &canonical.masked.text }.as_str(),
                typed: typed.unwrap_or("{}"),
                circumstances,
            };
            let judgement = self
                .instance_of(&guard.module)
                .and_then(|instance| instance.judge(&guard.book, watch, judged));
            let faulty = |fault: Fault| {
                self.early_exit(fault.into(), &canonical.masked).by_layer(&guard.layer)
            };
            let judgement = judgement.map_err(faulty)?;
            for Found { rule, reason, effect } in judgement.findings {
                let finding = RuleFinding {
                    layer: guard.layer.clone(),
                    after: guard.book.rules.get(&rule).and_then(|rule| rule.after.clone()),
                    reason: unless_secret(reason, "a rule holds for the call", &canonical.masked),
                    rule,
                    effect,
                };
                if matches!(finding.effect, RuleEffect::Refuse) && finding.after.is_none() {
                    return Err(EarlyExit::Refused(Box::new(Obstacle::Rule(&finding).refusal())));
                }
                findings.rules.push(finding);
            }
            for cost in judgement.costs {
                findings
                    .charges
                    .push(self.charge(cost, &guard.layer, circumstances).map_err(faulty)?);
            }
        }
        Ok(findings)
    }
}
