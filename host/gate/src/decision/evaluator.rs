//! One policy's view of one call. Nothing here reads or writes the ledger.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oncegate_core::arguments::Masked;
use oncegate_core::{
    Caller, Charge, Code, Debit, Decision, Digest, JsonText, Quorum, Terms, Time, Tool,
};
use oncegate_json::Value;
use oncegate_ledger::Wait;
use oncegate_sandbox::{Cost, Fault, Instance, Owner, Stop};

use super::arguments::{Arguments, Canonical, parse};
use super::early_exit::{EarlyExit, refuse};
use crate::gate::{Gate, Shared};
use crate::keys::secret::{Secret, describe_owner};
use crate::policy::Policy;
use crate::settings::{Limits, Settings};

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
    policy: &'j Policy,
    name: &'j str,
    tool: &'j Tool,
    instance: Instance<'j>,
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
        let instance = match environment.wait {
            Wait::Here => policy.module.instantiate(),
            Wait::Elsewhere => policy.module.instantiate_briefly(),
        };
        Ok(Self { environment, policy, name, tool, instance: instance? })
    }

    /// `more_secrets` are masked too: those of another policy that has a say in this call.
    pub(crate) fn canonicalize(
        &mut self,
        arguments: &Arguments<'_>,
        more_secrets: &[String],
    ) -> Result<Canonical, EarlyExit> {
        let secrets = || self.tool.secrets.iter().chain(more_secrets);
        let text =
            (self.instance.canonicalize(&self.tool.rule, &arguments.text)).map_err(|stop| {
                early_exit(stop, &Masked::new(arguments.value.clone(), secrets(), None))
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
        if arguments.text == canonical.text.as_str() {
            return Ok(());
        }
        match self.instance.canonicalize(&self.tool.rule, canonical.text.as_str()) {
            Ok(again) if again == canonical.text.as_str() => Ok(()),
            Err(Stop::Fault(fault)) => Err(fault.into()),
            _ => Err(Fault::Module(
                "the module changes its own canonical text when given it again".into(),
            )
            .into()),
        }
    }

    /// Checks the user's permission, then asks the module for its terms.
    pub(crate) fn evaluate(
        mut self,
        canonical: &Canonical,
        caller: &Caller,
        now: Time,
    ) -> Result<Terms, EarlyExit> {
        let Tool { action, resource, .. } = self.tool;
        if !self.tool.is_permitted_by(&caller.permissions) {
            let message = format!("the user lacks the permission {action}:{resource}");
            return Err(refuse(Code::PermissionDenied, message));
        }
        let said = (self.instance.evaluate(
            &self.tool.rule,
            self.name,
            canonical.text.as_str(),
            caller,
            now,
        ))
        .map_err(|stop| early_exit(stop, &canonical.masked))?;

        let risk = said.risk.max(self.tool.risk);
        let module_asks = said
            .ask
            .map(|reason| unless_secret(reason, "the policy asks for one", &canonical.masked));
        let passkeys_from = self.environment.settings.approval.passkeys_from;
        let summary = unless_secret(said.summary, self.name, &canonical.masked);
        let charges = said.costs.into_iter().map(|cost| self.charge(cost, caller, now));
        Ok(Terms {
            risk,
            summary,
            wide: self.tool.wide,
            module_asks,
            quorum: Quorum {
                passkeys: passkeys_from.is_some_and(|least| risk >= least),
                ..said.quorum
            },
            charges: charges.collect::<Result<_, _>>()?,
        })
    }

    fn charge(&self, cost: Cost, caller: &Caller, now: Time) -> Result<Charge, Fault> {
        let budget = (self.policy.manifest.budgets.get(&cost.budget)).ok_or_else(|| {
            Fault::Module("the module charged a budget that it did not declare".into())
        })?;
        let may_be_secret = matches!(cost.owner, Owner::Other(_)) && !self.tool.secrets.is_empty();
        let (kind, name) = describe_owner(&cost.owner, caller);
        let owner = self.environment.secret.owner_key(&cost.owner, caller);
        Ok(Charge {
            owner: (!may_be_secret).then(|| format!("{kind} {name:.256}").trim_end().into()),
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
        self.environment.fuel_used.fetch_add(self.instance.fuel_used(), Ordering::Relaxed);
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

fn early_exit(stop: Stop, masked: &Masked) -> EarlyExit {
    match stop {
        Stop::Fault(fault) => fault.into(),
        Stop::Refused { code, message, field } => {
            let message = unless_secret(message, "the policy refused the call", masked);
            let mut decision = Decision::new(code, message);
            decision.field = field.filter(|field| !masked.is_quoted_in(field));
            EarlyExit::Refused(Box::new(decision))
        }
    }
}

/// Drops the whole text: blanking a part of a known sentence would give the secret away.
fn unless_secret(text: String, instead: &str, masked: &Masked) -> String {
    if masked.is_quoted_in(&text) { instead.into() } else { text }
}
