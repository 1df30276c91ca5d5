//! Oncegate's built-in policy: tools, fields and budgets, declared in TOML.
//!
//! A module of your own can keep all of it and add what TOML cannot say. Implement [`Extension`]
//! and export `Rules<YourType>`.

mod config;
mod labels;
mod rule;
mod summary;
mod vouching;

use std::marker::PhantomData;

use oncegate_guest::{
    ApprovalRule, Call, Check, Conditions, Context, Diagnostic, Fact, Label, Manifest, Object,
    Policy, Quorum, Refusal, TaskRule, Terms, Value,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[cfg(feature = "component")]
oncegate_guest::export!(Rules);

/// The TOML policy, followed by the extension `E`.
pub struct Rules<E = NoExtension>(PhantomData<E>);

/// A rule in Rust on top of the TOML. Its value is read from the policy's `[custom]` table.
///
/// It travels with each tool's rule in a format that does not describe itself, so avoid serde's
/// `untagged`, `flatten` and `skip_serializing_if`.
pub trait Extension: Serialize + DeserializeOwned {
    /// Runs once each value is within the TOML's bounds. It may refuse the call or change its terms.
    fn evaluate(
        &self,
        call: &Call,
        arguments: &Object<'_>,
        terms: &mut Terms,
    ) -> Result<(), Refusal>;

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
    fn evaluate(&self, _: &Call, _: &Object<'_>, _: &mut Terms) -> Result<(), Refusal> {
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

    /// For a module that wraps this one and knows no task, so all that depends on one asks.
    fn evaluate(whole: &Self::Rule, call: &Call, arguments: &Object<'_>) -> Result<Terms, Refusal> {
        if !whole.0.task_rule.targets.is_empty() {
            return Err(Refusal::new(
                "TARGET_UNKNOWN",
                "this module cannot hold a call to its `targets`",
            ));
        }
        let context = Context { target: None, task: None, extras: Vec::new() };
        let mut conditions = Conditions::default();
        let mut terms = Self::evaluate_in(whole, (call, &context), arguments, &mut conditions)?;
        conditions.assume_no_task(&mut terms);
        Ok(terms)
    }

    fn evaluate_in(
        (rule, extension): &Self::Rule,
        (call, context): (&Call, &Context),
        arguments: &Object<'_>,
        conditions: &mut Conditions,
    ) -> Result<Terms, Refusal> {
        let extend = |terms: &mut Terms| extension.evaluate(call, arguments, terms);
        rule.evaluate(&rule::Occasion { call, context, arguments }, conditions, extend)
    }

    fn task_rule((rule, _): &Self::Rule) -> TaskRule {
        rule.task_rule.clone()
    }

    fn approval_rule((rule, _): &Self::Rule) -> ApprovalRule {
        let mut approval = ApprovalRule::default();
        approval.quorum = Some(rule.quorum.clone()).filter(|quorum| *quorum != Quorum::default());
        approval.grant.clone_from(&rule.grant);
        approval.waits = rule.approval_waits;
        approval
    }

    fn describe((rule, _): &Self::Rule, arguments: &Object<'_>) -> Vec<Label> {
        labels::labels(rule, arguments)
    }

    fn vouch((rule, _): &Self::Rule, _: &Call, result: &Value<'_>) -> Vec<Fact> {
        vouching::facts(&rule.task_rule.vouches, result)
    }

    fn explain(config: &str, call: &Call, checks: &mut Vec<Check>) {
        config::explain(config, &call.tool, checks);
    }
}
