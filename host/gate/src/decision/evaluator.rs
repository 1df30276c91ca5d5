//! One policy's view of one call. Nothing here reads or writes the ledger.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oncegate_core::arguments::Masked;
use oncegate_core::{
    Charge, Code, Debit, Digest, GrantScope, JsonText, MoneySum, TaskId, TaskRule, Terms, Tool,
};
use oncegate_json::Value;
use oncegate_ledger::Wait;
use oncegate_sandbox::{Circumstances, Cost, Evaluation, Fault, Instance, Module, Owner, Stop};

use super::arguments::{Arguments, Canonical, parse};
use super::early_exit::{EarlyExit, refuse};
use crate::gate::{Gate, Shared};
use crate::keys::secret::{Secret, describe_owner};
use crate::policy::{Layer, Policy};
use crate::settings::{Limits, Settings};
use crate::vouching;

const COUNTERS_MAX: usize = 128;

/// All that evaluating a call needs of a gate, which an auditor can supply without one.
#[derive(Clone, Copy)]
pub(crate) struct Environment<'c> {
    pub(crate) settings: &'c Settings,
    pub(crate) secret: &'c Secret,
    pub(crate) fuel_used: &'c AtomicU64,
    pub(crate) wait: Wait,
}

/// A fresh instance of a policy, for one call to one tool. Hold only one at a time, and none across
/// a commit: each has a place in a small pool.
pub(crate) struct Evaluator<'j> {
    environment: Environment<'j>,
    pub(super) policy: &'j Policy,
    /// That of the tool.
    pub(super) layer: &'j Layer,
    pub(super) name: &'j str,
    tool: &'j Tool,
    /// `None` only while it is being exchanged for another module's.
    instance: Option<Instance<'j>>,
    /// The terms that came with the canonical text.
    said: Option<Result<Evaluation, Stop>>,
}

impl Gate {
    pub(crate) fn environment(&self, wait: Wait) -> Environment<'_> {
        let Shared { settings, secret, fuel_used, .. } = &*self.shared;
        Environment { settings, secret, fuel_used, wait }
    }

    /// [`Gate::policy`], for a decision.
    pub(super) fn policy_for(&self, wait: Wait, version: Digest) -> Result<Arc<Policy>, EarlyExit> {
        if wait == Wait::Here {
            return Ok(self.policy(version)?);
        }
        let loaded = self.shared.checker.find(|policy| policy.version == version);
        loaded.ok_or(EarlyExit::NeedsOwnThread)
    }
}

impl<'j> Evaluator<'j> {
    pub(crate) fn new(
        environment: Environment<'j>,
        policy: &'j Policy,
        name: &'j str,
        tool: &'j Tool,
    ) -> Result<Self, EarlyExit> {
        let layer =
            policy.layer_of(name).ok_or_else(|| Fault::Host("the tool has no layer".into()))?;
        let mut evaluator =
            Self { environment, policy, layer, name, tool, instance: None, said: None };
        let instance = evaluator.own_instance()?;
        if let Some(reads) = policy.guards.reads(name) {
            instance.expect_guards(reads);
        }
        Ok(evaluator)
    }

    /// That of the tool's own module.
    pub(super) fn own_instance(&mut self) -> Result<&mut Instance<'j>, Fault> {
        self.instance_of(&self.layer.module)
    }

    /// Layers that run the same module share the decision's instance of it.
    pub(super) fn instance_of(&mut self, module: &'j Module) -> Result<&mut Instance<'j>, Fault> {
        if let Some(other) = self.instance.take_if(|held| held.module().digest() != module.digest())
        {
            self.environment.fuel_used.fetch_add(other.fuel_used(), Ordering::Relaxed);
        }
        let instance = match (self.instance.take(), self.environment.wait) {
            (Some(held), _) => held,
            (None, Wait::Here) => module.instantiate()?,
            (None, Wait::Elsewhere) => module.instantiate_briefly()?,
        };
        Ok(self.instance.insert(instance))
    }

    /// `more_secrets` are masked too: those of another policy that has a say in this call.
    pub(crate) fn canonicalize(
        &mut self,
        arguments: &Arguments<'_>,
        more_secrets: &[String],
    ) -> Result<Canonical, EarlyExit> {
        let tool = self.tool;
        let spelt = self.own_instance()?.canonicalize(&tool.rule, &arguments.text);
        self.to_canonical(spelt, arguments, more_secrets)
    }

    /// [`Evaluator::canonicalize`], for a call that [`Evaluator::evaluate`] gets next, in the same
    /// `circumstances`. The two then cross into the module once.
    pub(crate) fn read(
        &mut self,
        arguments: &Arguments<'_>,
        circumstances: Circumstances<'_>,
    ) -> Result<Canonical, EarlyExit> {
        let tool = self.tool;
        let name = self.name;
        if self.admit(circumstances).is_err() {
            return self.canonicalize(arguments, &[]);
        }
        let read = self.own_instance()?.read(&tool.rule, name, &arguments.text, circumstances);
        let spelt = read.map(|reading| {
            self.said = Some(reading.terms);
            reading.arguments
        });
        self.to_canonical(spelt, arguments, &[])
    }

    fn to_canonical(
        &self,
        spelt: Result<String, Stop>,
        arguments: &Arguments<'_>,
        more_secrets: &[String],
    ) -> Result<Canonical, EarlyExit> {
        let secrets = || self.tool.secrets.iter().chain(more_secrets);
        let text = spelt.map_err(|stop| {
            let masked = Masked::new(arguments.value.clone(), secrets(), None);
            self.early_exit(stop, &masked).by_layer(&self.layer.name)
        })?;
        let limits = &self.environment.settings.limits;
        let (canonical, value) = read_canonical(&text, limits)?;
        let masked = Masked::new(value, secrets(), Some(&canonical));
        let hash = match self.tool.secrets.is_empty() {
            true => Digest::of(&text),
            false => self.environment.secret.args_hash(&text),
        };
        Ok(Canonical { text: canonical, hash, masked })
    }

    /// An approver is shown the canonical text, so that text must be what an executor gets for it.
    pub(crate) fn require_stable(
        &mut self,
        arguments: &Arguments<'_>,
        canonical: &Canonical,
    ) -> Result<(), EarlyExit> {
        let tool = self.tool;
        if arguments.text == canonical.text.as_str() {
            return Ok(());
        }
        match self.own_instance()?.canonicalize(&tool.rule, canonical.text.as_str()) {
            Ok(again) if again == canonical.text.as_str() => Ok(()),
            Err(stop @ Stop::Fault(_)) => Err(self.early_exit(stop, &canonical.masked)),
            _ => Err(Fault::unstable().into()),
        }
    }

    /// Checks the user's permission and the target, then takes the module's terms.
    pub(crate) fn evaluate(
        mut self,
        canonical: &Canonical,
        circumstances: Circumstances<'_>,
    ) -> Result<Terms, EarlyExit> {
        let layer = self.layer;
        self.terms(canonical, circumstances).map_err(|exit| exit.by_layer(&layer.name))
    }

    fn terms(
        &mut self,
        canonical: &Canonical,
        circumstances: Circumstances<'_>,
    ) -> Result<Terms, EarlyExit> {
        let tool = self.tool;
        let name = self.name;
        self.admit(circumstances)?;
        let masked = &canonical.masked;
        let said = match self.said.take() {
            Some(said) => said,
            None => self.own_instance()?.evaluate(
                &tool.rule,
                name,
                canonical.text.as_str(),
                circumstances,
            ),
        };
        let Evaluation { risk, summary, ask, quorum, costs, conditions } =
            said.map_err(|stop| self.early_exit(stop, masked))?;

        let task_rule = self.task_rule();
        if !conditions
            .sets_marks
            .iter()
            .all(|mark| task_rule.is_some_and(|rule| rule.marks.contains(mark)))
        {
            return Err(
                Fault::Module("the module set a mark that it did not declare".into()).into()
            );
        }
        let found = self.judge(canonical, conditions.typed.as_deref(), circumstances)?;
        let reason = |words| unless_secret(words, "the policy asks for one", masked);
        let values = conditions
            .values
            .into_iter()
            .map(|(field, words)| (unless_secret(field, "", masked), reason(words)));
        let needs = conditions.needs.into_iter().map(|mut need| {
            let is_secret = need.spellings.iter().any(|spelling| masked.is_quoted_in(spelling));
            need.field = unless_secret(need.field, "", masked);
            vouching::need(
                self.environment.secret,
                circumstances.task,
                &self.layer.name,
                need,
                is_secret,
            )
        });
        let own = costs.into_iter().map(|cost| self.charge(cost, &self.layer.name, circumstances));
        let mut charges = own.collect::<Result<Vec<_>, _>>()?;
        charges.extend(found.charges);
        if charges.len() > COUNTERS_MAX {
            let message =
                format!("the layers charge the call to more than {COUNTERS_MAX} counters");
            return Err(Fault::Module(message).into());
        }
        Ok(Terms {
            layer: self.layer.name.clone(),
            risk: risk.max(self.tool.risk),
            declared_risk: self.tool.risk,
            summary: unless_secret(summary, self.name, masked),
            wide: self.tool.wide,
            module_asks: ask.map(reason),
            lacks_target: circumstances.target.is_none()
                && task_rule.is_some_and(|rule| !rule.targets.is_empty()),
            values: values.collect(),
            needs: needs.collect(),
            result_vouches: task_rule.is_some_and(|rule| !rule.vouches.is_empty()),
            sets_marks: conditions.sets_marks,
            asks_after: conditions.asks_after,
            rules: found.rules,
            quorum,
            passkeys_from: self.environment.settings.approval.passkeys_from,
            approval_waits_seconds: self
                .policy
                .manifest
                .approval_rules
                .get(self.name)
                .and_then(|rule| rule.waits_seconds),
            scope: self.grant_scope(canonical, circumstances, conditions.sums),
            charges: one_for_each_counter(charges),
        })
    }

    /// `None` unless the tool offers a grant.
    fn grant_scope(
        &self,
        canonical: &Canonical,
        circumstances: Circumstances<'_>,
        sums: Vec<MoneySum>,
    ) -> Option<GrantScope> {
        let offer = self.policy.manifest.approval_rules.get(self.name)?.grant.clone()?;
        let kept = offer.kept_values(&canonical.text)?;
        let values = Digest::of_parts(&Vec::from_iter(kept.iter().map(String::as_bytes)));
        let under_rule = Digest::of_parts(&[&self.policy.rule_digest(self.name)?.0, &values.0]);
        let Circumstances { caller, target, task, .. } = circumstances;
        let task = offer.task_of_grant(task);
        let scope = TaskId::scope(task, caller.call_key_on(target, self.name, &under_rule));
        Some(GrantScope { key: self.environment.secret.grant_key(scope), offer, sums })
    }

    pub(super) fn early_exit(&self, stop: Stop, masked: &Masked) -> EarlyExit {
        match stop {
            // A panic's text may hold a secret in any shape, such as cut short or escaped.
            Stop::Fault(Fault::Module(_)) if !self.tool.secrets.is_empty() => refuse(
                Code::PolicyFault,
                "the module failed; the cause is left out, since it may quote a secret",
            ),
            Stop::Fault(fault) => fault.into(),
            Stop::Refused(mut decision) => {
                let message = std::mem::take(&mut decision.message);
                decision.message = unless_secret(message, "the policy refused the call", masked);
                for detail in [&mut decision.field, &mut decision.rule, &mut decision.entry] {
                    detail.take_if(|text| masked.is_quoted_in(text));
                }
                EarlyExit::Refused(decision)
            }
        }
    }

    fn task_rule(&self) -> Option<&'j TaskRule> {
        self.policy.manifest.task_rules.get(self.name)
    }

    pub(super) fn admits_target(&self, target: &str) -> bool {
        self.task_rule().is_none_or(|rule| rule.admits_target(target))
            && self.layer.targets.as_ref().is_none_or(|allowed| allowed.contains(target))
    }

    /// The checks that the manifest alone decides.
    fn admit(&self, circumstances: Circumstances<'_>) -> Result<(), EarlyExit> {
        if let Some(target) = circumstances.target.filter(|target| !self.admits_target(target)) {
            let message =
                format!("the policy does not allow `{}` on the target `{target}`", self.name);
            return Err(refuse(Code::ToolNotAllowed, message));
        }
        let Tool { action, resource, .. } = self.tool;
        if !self.tool.is_permitted_by(&circumstances.caller.permissions) {
            let message = format!("the user lacks the permission {action}:{resource}");
            return Err(refuse(Code::PermissionDenied, message));
        }
        Ok(())
    }

    /// A layer charges only its own budgets.
    pub(super) fn charge(
        &self,
        cost: Cost,
        layer: &str,
        circumstances: Circumstances<'_>,
    ) -> Result<Charge, Fault> {
        let Circumstances { caller, now, task, .. } = circumstances;
        let is_own = self.policy.layer_of_budget(&cost.budget).is_some_and(|own| own.name == layer);
        let budget =
            self.policy.manifest.budgets.get(&cost.budget).filter(|_| is_own).ok_or_else(|| {
                Fault::Module("the module charged a budget that it did not declare".into())
            })?;
        let (kind, name) = describe_owner(&cost.owner, caller);
        let in_words = match cost.owner {
            Owner::Other(_) if task.is_some_and(|task| task.to_string() == name) => {
                Some(format!("task {name}"))
            }
            // It may be a secret.
            Owner::Other(_) if !self.tool.secrets.is_empty() => None,
            _ => Some(format!("{kind} {name:.256}").trim_end().into()),
        };
        let owner = self.environment.secret.key_of_owner(kind, name);
        Ok(Charge {
            layer: layer.into(),
            owner: in_words,
            spellings: self.environment.secret.keys_of_spellings(kind, name),
            debit: Debit { budget: cost.budget, owner, amount: cost.amount, unit: cost.unit },
            limit: cost.limit,
            since: budget.window.start(now).map_err(|error| Fault::Module(error.to_string()))?,
            window: budget.window.clone(),
            overrun: budget.overrun,
        })
    }
}

impl Drop for Evaluator<'_> {
    fn drop(&mut self) {
        let burnt = self.instance.as_ref().map_or(0, Instance::fuel_used);
        self.environment.fuel_used.fetch_add(burnt, Ordering::Relaxed);
    }
}

/// A module's answer, if it is one JSON object with sorted keys, no spaces and minimal escapes. The
/// keys of a value inside it may be in any order, since that order can mean something to a tool.
fn read_canonical<'t>(text: &'t str, limits: &Limits) -> Result<(JsonText, Value<'t>), EarlyExit> {
    let parsed = oncegate_json::parse_in_order(text, limits.arguments_depth);
    // Growing past a limit is the call's fault; any other flaw is the module's.
    let has_grown = match &parsed {
        Ok(value) => value.as_object().is_some() && text.len() > limits.arguments_bytes,
        Err(error) => error.is_too_deep(),
    };
    if has_grown {
        parse(text, "the canonical arguments are", limits)?;
    }
    if let Ok(value) = parsed
        && value.as_object().is_some_and(|members| members.iter().map(|(key, _)| key).is_sorted())
    {
        let rewritten = JsonText::from(&value);
        if rewritten.as_str() == text {
            return Ok((rewritten, value));
        }
    }
    let message = "the module returned text that is not one JSON object in canonical layout";
    Err(Fault::Module(message.into()).into())
}

/// Two owners that a module tells apart by their spelling share a counter, which must hold both costs.
fn one_for_each_counter(charges: Vec<Charge>) -> Vec<Charge> {
    let mut merged = Vec::<Charge>::new();
    for charge in charges {
        let Debit { budget, owner, amount, unit } = &charge.debit;
        let is_same = |other: &&mut Charge| {
            other.debit.owner == *owner
                && other.debit.budget == *budget
                && other.debit.unit == *unit
        };
        match merged.iter_mut().find(is_same) {
            Some(first) => {
                first.debit.amount = first.debit.amount.saturating_add(*amount);
                first.limit = first.limit.min(charge.limit);
            }
            None => merged.push(charge),
        }
    }
    merged
}

/// Drops the whole text: blanking a part of a known sentence would give the secret away.
pub(super) fn unless_secret(text: String, instead: &str, masked: &Masked) -> String {
    if masked.is_quoted_in(&text) { instead.into() } else { text }
}
