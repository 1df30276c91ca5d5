//! Oncegate's built-in policy: tools, fields and budgets, declared in TOML.
//!
//! A module of your own can keep all of it and add what TOML cannot say. Implement [`Extension`]
//! and export `Rules<YourType>`.

mod config;
mod guard;
mod labels;
mod rule;
mod summary;
mod vouching;
mod when;

use std::marker::PhantomData;

use oncegate_guest::field::Fields;
use oncegate_guest::guard::{self as contract, Finding};
use oncegate_guest::{
    ApprovalRule, Call, Check, Conditions, Diagnostic, Fact, Label, Manifest, Object, Policy,
    Quorum, Refusal, Request, Risk, Route, TaskRule, Terms, Value,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use config::PathType;
#[cfg(not(target_arch = "wasm32"))]
#[doc(hidden)]
pub use config::outline;

#[cfg(feature = "component")]
oncegate_guest::export!(Rules);

/// The TOML policy, followed by the extension `E`.
pub struct Rules<E = NoExtension>(PhantomData<E>);

/// A rule in Rust on top of the TOML. Its value is read from the policy's `[custom]` table.
///
/// It travels with each tool's rule in a format that does not describe itself, so avoid serde's
/// `untagged`, `flatten` and `skip_serializing_if`.
pub trait Extension: Serialize + DeserializeOwned {
    /// Runs once each value is within the TOML's bounds. It may refuse the call or change its terms,
    /// but a value for which the TOML asks needs a person all the same.
    fn evaluate(&self, request: Request<'_>, terms: &mut Terms) -> Result<(), Refusal>;

    /// Budgets that only [`Extension::evaluate`] charges, so that they are not reported as unused.
    fn budgets(&self) -> Vec<&str> {
        Vec::new()
    }
}

/// Adds nothing, and takes no `[custom]` settings.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoExtension {}

impl Extension for NoExtension {
    fn evaluate(&self, _: Request<'_>, _: &mut Terms) -> Result<(), Refusal> {
        Ok(())
    }
}

impl<E: Extension> Policy for Rules<E> {
    type Rule = (rule::Rule, E);

    fn load(config: &str) -> Result<Manifest, Vec<Diagnostic>> {
        config::load::<E>(config)
    }

    fn keeps_order((rule, _): &Self::Rule) -> bool {
        rule.keeps_order
    }

    fn canonicalize((rule, _): &Self::Rule, arguments: &mut Object<'_>) -> Result<(), Refusal> {
        arguments.retain(|name, _| rule.ignore.iter().all(|ignored| ignored != name));
        rule.fields.canonicalize(arguments)
    }

    fn evaluate(
        (rule, extension): &Self::Rule,
        request: Request<'_>,
        conditions: &mut Conditions,
    ) -> Result<Terms, Refusal> {
        if rule.has_rules && !request.is_guarded() {
            return Err(Refusal::new(
                "RULES_NOT_RUN",
                "the tool has `[rules]`, which this gate or this module does not run",
            ));
        }
        let mut terms = rule.evaluate(request, conditions)?;
        extension.evaluate(request, &mut terms)?;
        // Beside a value's ask, the host would take this risk for that value's, which a grant can cover.
        if terms.risk > rule.risk.max(Risk::Medium)
            && terms.ask.is_none()
            && !conditions.values().is_empty()
        {
            terms.ask("the policy has raised the call's risk");
        }
        if rule.needs_mending {
            terms.ask(
                "a rule about this tool no longer loads; `oncegate status` says which to mend",
            );
        }
        Ok(terms)
    }

    fn task_rule((rule, _): &Self::Rule) -> TaskRule {
        rule.task_rule.clone()
    }

    fn approval_rule((rule, _): &Self::Rule) -> ApprovalRule {
        let mut approval = ApprovalRule::default();
        approval.quorum = Some(rule.quorum.clone()).filter(|quorum| *quorum != Quorum::default());
        if let Some(grant) = &rule.grant {
            approval.grant = Some(grant.offer.clone());
            approval.grant_is_lasting = grant.is_lasting;
        }
        approval.waits = rule.approval_waits;
        approval
    }

    fn describe((rule, _): &Self::Rule, arguments: &Object<'_>) -> Vec<Label> {
        labels::labels(rule, arguments)
    }

    fn vouch((rule, _): &Self::Rule, _: &Call, result: &Value<'_>) -> Vec<Fact> {
        vouching::facts(&rule.task_rule.vouches, result)
    }

    fn route((rule, _): &Self::Rule) -> Option<&Route> {
        rule.route.as_ref()
    }

    fn fields((rule, _): &Self::Rule) -> Option<&Fields> {
        Some(&rule.fields)
    }

    fn has_rules(config: &str) -> bool {
        config::has_rules(config)
    }

    fn load_rules(
        config: &str,
        tools: &[contract::Tool],
        is_whole: bool,
    ) -> Result<contract::Loaded, Vec<Diagnostic>> {
        config::load_rules(config, tools, is_whole)
    }

    fn judge(program: &[u8], call: &contract::Call) -> Vec<Finding> {
        let program = oncegate_guest::decode::<guard::Program<'_>>(program);
        let findings = program.judge(call);
        oncegate_guest::discard(program);
        findings
    }

    fn explain(config: &str, call: &Call, checks: &mut Vec<Check>) {
        config::explain(config, &call.tool, checks);
    }
}
