//! `check --explain`. The decision is `check`'s own, and the module says which rules it met.

use oncegate_core::{Code, Decision, Event, Reason, Verdict, Why};
use oncegate_sandbox::{self as sandbox, Check};

use super::early_exit::EarlyExit;
use super::evidence::Evidence;
use super::round::Round;
use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::Call;
use crate::model::view::{Explanation, RuleMet};
use crate::policy::{Guard, Policy};

const PASSED: &str = "passed";
const ASKS: &str = "asks";
const REFUSES: &str = "refuses";

impl Gate {
    /// [`Gate::check`], with each rule that the call met and its line in the policy. There are none
    /// for a call that is refused before the module sees it, or from a module of the first contract.
    pub fn explain(&self, call: &Call) -> Result<Explanation> {
        let decision = self.check(call);
        let Some(version) = decision.policy_version else {
            return Ok(Explanation { decision, rules: Vec::new() });
        };
        let rules = match self.rules_met(call, &decision, &*self.policy(version)?) {
            Ok(rules) => rules,
            Err(EarlyExit::Ledger(error)) => return Err(Error::from(error)),
            Err(_) => Vec::new(),
        };
        Ok(Explanation { decision, rules })
    }

    fn rules_met(
        &self,
        call: &Call,
        decision: &Decision,
        policy: &Policy,
    ) -> Result<Vec<RuleMet>, EarlyExit> {
        let round = Round::dry_run(self, policy.version);
        let mut evidence =
            Evidence::new(self, Event::Propose, policy.version, &call.tool, &call.arguments);
        let stated = pollster::block_on(round.check_stated(call, &mut evidence))?;
        let circumstances = stated.circumstances();
        let tool = evidence.note_tool(policy)?;
        let arguments = evidence.arguments()?;
        let mut evaluator = round.evaluator(policy, &call.tool, tool)?;
        let config = &evaluator.layer.config_as_loaded();
        let checks = evaluator.own_instance()?.explain(
            config,
            &tool.rule,
            &call.tool,
            &arguments.text,
            circumstances,
        )?;

        let known = Known {
            decision,
            is_permitted: tool.is_permitted_by(&stated.caller.permissions),
            is_on_target: circumstances.target.is_none_or(|target| evaluator.admits_target(target)),
            layer: &evaluator.layer.name,
        };
        let mut met = Vec::from_iter(checks.into_iter().filter_map(|check| known.complete(check)));
        for (guard, watch) in policy.guards.watching(&call.tool) {
            let config = policy.layers.get(&guard.layer).map_or("", |layer| &layer.config);
            met.extend(watch.rules.iter().filter_map(|rule| known.rule_of(guard, rule, config)));
        }
        Ok(met)
    }
}

/// What the host knows of the rules that a module only names.
struct Known<'k> {
    decision: &'k Decision,
    is_permitted: bool,
    is_on_target: bool,
    /// That of the tool.
    layer: &'k str,
}

impl Known<'_> {
    /// `None` for a rule that the decision says nothing of.
    fn complete(&self, Check { rule, field, verdict, line }: Check) -> Option<RuleMet> {
        let refuses_unless = |holds| if holds { PASSED } else { REFUSES };
        let (outcome, name) = match verdict {
            sandbox::Verdict::Passed => (PASSED, None),
            sandbox::Verdict::Asks => (ASKS, None),
            sandbox::Verdict::Refuses => (REFUSES, None),
            sandbox::Verdict::Permission => (refuses_unless(self.is_permitted), None),
            sandbox::Verdict::Target => (refuses_unless(self.is_on_target), None),
            sandbox::Verdict::Need(kind) => {
                let is_it = |ask: &Reason| ask.field == field && ask.kind.as_ref() == Some(&kind);
                (self.asks(Why::Unvouched, is_it)?, Some(kind))
            }
            sandbox::Verdict::Mark(mark) => {
                (self.asks(Why::Mark, |ask| ask.mark.as_ref() == Some(&mark))?, Some(mark))
            }
            sandbox::Verdict::Budget(budget) if self.is_over(&budget) => (REFUSES, Some(budget)),
            sandbox::Verdict::Budget(budget) => {
                (self.asks(Why::Overrun, |ask| ask.budget.as_ref() == Some(&budget))?, Some(budget))
            }
        };
        Some(RuleMet { layer: self.layer.into(), rule, field, name, outcome: outcome.into(), line })
    }

    /// `config` is that of the guard's layer.
    fn rule_of(&self, guard: &Guard, name: &str, config: &str) -> Option<RuleMet> {
        let is_it = |layer: &Option<String>, rule: &Option<String>| {
            layer.as_ref() == Some(&guard.layer) && rule.as_deref() == Some(name)
        };
        let outcome = match self.decision.verdict {
            Verdict::Deny if is_it(&self.decision.layer, &self.decision.rule) => REFUSES,
            _ => self.asks(Why::Rule, |ask| is_it(&ask.layer, &ask.rule))?,
        };
        let before =
            guard.book.rules.get(name)?.bytes.as_ref().and_then(|bytes| config.get(..bytes.start));
        let line = before.map(|text| 1 + text.matches('\n').count());
        Some(RuleMet {
            layer: guard.layer.clone(),
            rule: name.into(),
            field: None,
            name: None,
            outcome: outcome.into(),
            line,
        })
    }

    fn asks(&self, why: Why, is_it: impl Fn(&Reason) -> bool) -> Option<&'static str> {
        let Decision { verdict, code, asks, .. } = self.decision;
        let lists_every_reason = *verdict == Verdict::Pending || *code == Code::ApprovedByPolicy;
        let asks = asks.iter().any(|ask| ask.why == why && is_it(ask));
        lists_every_reason.then_some(if asks { ASKS } else { PASSED })
    }

    fn is_over(&self, budget: &str) -> bool {
        matches!(self.decision.code, Code::OverBudget | Code::OverDailyCap)
            && self.decision.entry.as_deref() == Some(budget)
    }
}
