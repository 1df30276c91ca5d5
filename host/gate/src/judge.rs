//! One policy's view of one call. Nothing here reads or writes the ledger.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};

use oncegate_core::arguments::Masked;
use oncegate_core::{
    Caller, Charge, Code, Debit, Decision, Digest, JsonText, Quorum, Risk, Terms, Time, Tool,
};
use oncegate_json::Value;
use oncegate_ledger::Wait;
use oncegate_sandbox::{Cost, Fault, Instance, Owner, Stop};

use crate::case::{Halt, refuse};
use crate::secret::{Secret, describe_owner};
use crate::settings::Limits;
use crate::{Policy, Settings};

/// All that judging needs of a gate.
#[derive(Clone, Copy)]
pub(crate) struct Court<'c> {
    pub(crate) settings: &'c Settings,
    pub(crate) secret: &'c Secret,
    pub(crate) fuel_used: &'c AtomicU64,
    pub(crate) wait: Wait,
}

/// Text that is one JSON object within the limits, with no duplicate key.
pub(crate) struct Arguments<'a> {
    text: Cow<'a, str>,
    pub(crate) value: Value<'a>,
}

/// A call in its one spelling.
pub(crate) struct Canonical {
    pub(crate) text: JsonText,
    pub(crate) hash: Digest,
    pub(crate) masked: Masked,
}

/// A fresh instance of a policy, for one call to one tool. Hold only one at a time, and none across
/// a commit: each has a place in a small pool.
pub(crate) struct Judge<'j> {
    court: Court<'j>,
    policy: &'j Policy,
    name: &'j str,
    tool: &'j Tool,
    instance: Instance<'j>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn check(text: &'a str, limits: &Limits) -> Result<Self, Halt> {
        let arguments = match parse(text, "the arguments are", limits)? {
            Value::String(inner) => {
                let value = parse(&inner, "the string of arguments is", limits)?.into_owned();
                Self { text: inner, value }
            }
            value => Self { text: text.into(), value },
        };
        match arguments.value {
            Value::Object(_) => Ok(arguments),
            Value::Null => Ok(Self { text: "{}".into(), value: Value::Object(Default::default()) }),
            other => {
                let message = format!("the arguments must be a JSON object, not {}", other.kind());
                Err(refuse(Code::InvalidArguments, message))
            }
        }
    }
}

fn parse<'t>(text: &'t str, subject: &str, limits: &Limits) -> Result<Value<'t>, Halt> {
    let invalid = |fault: String| refuse(Code::InvalidArguments, format!("{subject} {fault}"));
    if text.len() > limits.arguments_bytes {
        let most = limits.arguments_bytes;
        return Err(invalid(format!(
            "larger than the limit of {most} bytes (`limits.arguments_bytes`)"
        )));
    }
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    oncegate_json::parse(text, limits.arguments_depth).map_err(|error| match error.is_too_deep() {
        true => invalid(format!("{} (`limits.arguments_depth`)", error.cause)),
        false => invalid(format!("not strict JSON: {error}")),
    })
}

impl<'j> Judge<'j> {
    pub(crate) fn new(
        court: Court<'j>,
        policy: &'j Policy,
        name: &'j str,
        tool: &'j Tool,
    ) -> Result<Self, Halt> {
        let instance = match court.wait {
            Wait::Here => policy.module.instantiate(),
            Wait::Elsewhere => policy.module.instantiate_briefly(),
        };
        Ok(Self { court, policy, name, tool, instance: instance? })
    }

    /// `more_secrets` are masked too: those of another policy that has a say in this call.
    pub(crate) fn canonicalize(
        &mut self,
        arguments: &Arguments<'_>,
        more_secrets: &[String],
    ) -> Result<Canonical, Halt> {
        let secrets = || self.tool.secrets.iter().chain(more_secrets);
        let text = (self.instance.canonicalize(&self.tool.rule, &arguments.text))
            .map_err(|stop| halt(stop, &Masked::new(arguments.value.clone(), secrets(), None)))?;

        // Growing past a limit is the call's fault; any other flaw is the module's.
        let limits = &self.court.settings.limits;
        let value = match oncegate_json::parse(&text, limits.arguments_depth) {
            Ok(value @ Value::Object(_)) if text.len() <= limits.arguments_bytes => Some(value),
            Ok(Value::Object(_)) => Some(parse(&text, "the canonical arguments are", limits)?),
            Err(error) if error.is_too_deep() => {
                Some(parse(&text, "the canonical arguments are", limits)?)
            }
            _ => None,
        };
        let (canonical, value) = (value.map(|value| (JsonText::from(&value), value)))
            .filter(|(rewritten, _)| rewritten.as_str() == text)
            .ok_or_else(|| {
                Fault::Module(
                    "the module returned text that is not one JSON object in canonical layout"
                        .into(),
                )
            })?;
        let masked = Masked::new(value, secrets(), Some(&canonical));
        let hash = match self.tool.secrets.is_empty() {
            true => Digest::of(&text),
            false => self.court.secret.args_hash(&text),
        };
        Ok(Canonical { text: canonical, hash, masked })
    }

    /// An approver is shown the canonical text, so that text must be what an executor gets for it.
    pub(crate) fn require_stable(
        &mut self,
        arguments: &Arguments<'_>,
        canonical: &Canonical,
    ) -> Result<(), Halt> {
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
    ) -> Result<Terms, Halt> {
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
        .map_err(|stop| halt(stop, &canonical.masked))?;

        let risk = said.risk.max(self.tool.risk);
        let ask = match said.ask {
            Some(reason) => {
                Some(unless_secret(reason, "the policy asks for one", &canonical.masked))
            }
            None if self.tool.wide => {
                Some("the tool is wide: it can do what others are denied".into())
            }
            None => (risk >= Risk::High).then(|| format!("the call's risk is {risk}")),
        };
        let passkeys_from = self.court.settings.approval.passkeys_from;
        let summary = unless_secret(said.summary, self.name, &canonical.masked);
        let charges = said.costs.into_iter().map(|cost| self.charge(cost, caller, now));
        Ok(Terms {
            risk,
            summary,
            ask,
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
        let owner = self.court.secret.owner_key(&cost.owner, caller);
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

impl Drop for Judge<'_> {
    fn drop(&mut self) {
        self.court.fuel_used.fetch_add(self.instance.fuel_used(), Ordering::Relaxed);
    }
}

fn halt(stop: Stop, masked: &Masked) -> Halt {
    match stop {
        Stop::Fault(fault) => fault.into(),
        Stop::Refused { code, message, field } => {
            let message = unless_secret(message, "the policy refused the call", masked);
            let mut decision = Decision::new(code, message);
            decision.field = field.filter(|field| !masked.is_quoted_in(field));
            Halt::Refused(Box::new(decision))
        }
    }
}

/// Drops the whole text: blanking a part of a known sentence would give the secret away.
fn unless_secret(text: String, instead: &str, masked: &Masked) -> String {
    if masked.is_quoted_in(&text) { instead.into() } else { text }
}
