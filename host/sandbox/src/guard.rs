//! The guard's contract: its bindings, its two calls, and the checks on what they return.

use std::collections::BTreeSet;

use oncegate_core::{Digest, FieldShape, Manifest, Quorum, Rule, RuleEffect, Rulebook, Watch};

use crate::checked::{self, cut, name, require};
use crate::contract::{GUARD_CONTRACT, guest};
use crate::{Circumstances, Cost, Fault, Instance, LoadError, Module};

#[allow(missing_docs, unreachable_pub, dead_code, reason = "generated")]
mod bindings {
    wasmtime::component::bindgen!({
        path: "guard-wit",
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    });
}

use bindings::exports::oncegate::guard::guard;

const FINDINGS_MAX: usize = 1024;

/// What one guard makes of a call.
#[derive(Default)]
pub struct Judgement {
    /// Each rule that refuses or asks, with its reason.
    pub findings: Vec<Found>,
    /// Added up, one for each counter.
    pub costs: Vec<Cost>,
}

/// A rule that refuses or asks.
pub struct Found {
    /// One of those in the tool's watch.
    pub rule: String,
    /// In the module's words.
    pub reason: String,
    /// What follows.
    pub effect: RuleEffect,
}

/// A canonical call, as a guard is shown it.
#[derive(Clone, Copy)]
pub struct Judged<'c> {
    /// The tool's name.
    pub tool: &'c str,
    /// Canonical text.
    pub arguments: &'c str,
    /// Its values, from the tool's own module.
    pub typed: &'c str,
    /// All else.
    pub circumstances: Circumstances<'c>,
}

impl Module {
    /// Has the module read its rules against `tools`, which are those of all layers if `is_whole`.
    pub fn load_rules(
        &self,
        config: &str,
        tools: &Manifest,
        is_whole: bool,
    ) -> Result<Rulebook, LoadError> {
        let exports = self
            .guard
            .ok_or_else(|| Fault::Module(format!("the module does not export {GUARD_CONTRACT}")))?;
        let described = describe(tools)?;
        let given = serde_json::to_vec(&(&described, is_whole))
            .map_err(|error| Fault::Host(error.to_string()))?;
        let key = Digest::of_parts(&[GUARD_CONTRACT.as_bytes(), config.as_bytes(), &given]);
        let loaded: guard::Loaded =
            self.load_once(key, config.len() + given.len(), |instance| {
                let answer: Result<_, Vec<guard::Diagnostic>> =
                    instance.call(exports.load, (config, &described[..], is_whole))?;
                let errors = |errors: Vec<guard::Diagnostic>| {
                    let errors =
                        errors.into_iter().map(|guard::Diagnostic { message, help, bytes }| {
                            guest::Diagnostic { message, help, bytes }
                        });
                    checked::refused_config(errors.collect(), config)
                };
                answer.map_err(errors)
            })?;
        Ok(rulebook(loaded, tools, config)?)
    }
}

impl Instance<'_> {
    /// What the rules in `watch` make of a call.
    pub fn judge(
        &mut self,
        book: &Rulebook,
        watch: &Watch,
        judged: Judged<'_>,
    ) -> Result<Judgement, Fault> {
        let exports =
            self.module().guard.ok_or_else(|| Fault::Module("the module is no guard".into()))?;
        let Circumstances { caller, now, target, task } = judged.circumstances;
        let call = guard::Call {
            tool: judged.tool.into(),
            arguments: judged.arguments.into(),
            typed: judged.typed.into(),
            user: caller.user.clone(),
            agent: caller.agent.clone(),
            attributes: caller.attributes.clone().into_iter().collect(),
            target: target.map(Into::into),
            task: task.map(|id| id.to_string()),
            now_seconds: now.unix_seconds(),
        };
        let findings: Vec<guard::Finding> =
            self.call(exports.judge, (&watch.program[..], &call))?;
        require(findings.len() <= FINDINGS_MAX, "over 1024 findings")?;
        let mut judgement = Judgement::default();
        let mut charges = Vec::new();
        for guard::Finding { rule, reason, outcome } in findings {
            require(watch.rules.contains(&rule), "a finding of a rule that is not about the tool")?;
            let effect = match outcome {
                guard::Outcome::Refuse => RuleEffect::Refuse,
                guard::Outcome::Ask(people) => RuleEffect::Ask(people.map(quorum).transpose()?),
                guard::Outcome::Charge(more) => {
                    let waits = book.rules.get(&rule).is_some_and(|rule| rule.after.is_some());
                    require(!waits, "a charge by a rule that has an `after`")?;
                    charges.extend(more.into_iter().map(charge));
                    continue;
                }
            };
            judgement.findings.push(Found { rule, reason: cut(reason), effect });
        }
        judgement.costs = checked::costs(charges)?;
        Ok(judgement)
    }
}

/// The fields of `tool`, if its module describes them.
pub fn fields_of(manifest: &Manifest, tool: &str) -> Result<Option<Vec<FieldShape>>, Fault> {
    let fields = manifest.fields.get(tool).map(|json| serde_json::from_str(json)).transpose();
    fields.map_err(|_| Fault::Module("the module returned fields that cannot be read".into()))
}

fn describe(manifest: &Manifest) -> Result<Vec<guard::Tool>, Fault> {
    let field =
        |FieldShape { pointer, kind, currency, .. }| guard::Field { pointer, kind, currency };
    let described = manifest.tools.iter().map(|(name, tool)| {
        Ok(guard::Tool {
            name: name.clone(),
            action: tool.action.to_string(),
            resource: tool.resource.clone(),
            fields: fields_of(manifest, name)?
                .map(|fields| fields.into_iter().map(field).collect()),
            marks: manifest
                .task_rules
                .get(name)
                .into_iter()
                .flat_map(|rule| rule.marks.iter().cloned())
                .collect(),
        })
    });
    described.collect()
}

fn rulebook(loaded: guard::Loaded, tools: &Manifest, config: &str) -> Result<Rulebook, Fault> {
    let mut book = Rulebook::default();
    for rule in loaded.rules {
        let bytes = rule.bytes.map(|(start, end)| start as usize..end as usize);
        let bytes = bytes.filter(|bytes| config.get(bytes.clone()).is_some());
        let checked = Rule { after: rule.after.map(name).transpose()?, bytes };
        require(book.rules.insert(name(rule.name)?, checked).is_none(), "two rules of one name")?;
    }
    for guard::Watch { tool, rules, reads, program } in loaded.watches {
        require(tools.tools.contains_key(&tool), "a watch on a tool that no layer has")?;
        require(
            rules.iter().all(|rule| book.rules.contains_key(rule)),
            "a watch with a rule that it lacks",
        )?;
        let reads_values = reads.iter().any(|read| !matches!(read.as_str(), "action" | "resource"));
        require(
            !reads_values || tools.fields.contains_key(&tool),
            "a watch on values that their module does not describe",
        )?;
        let reads = Vec::from_iter(BTreeSet::from_iter(reads));
        require(
            book.watches.insert(tool, Watch { rules, reads, program }).is_none(),
            "two watches on one tool",
        )?;
    }
    for guard::Budget { name, window, asks } in loaded.budgets {
        let window = match window {
            guard::Window::Day(zone) => guest::Window::Day(zone),
            guard::Window::Week(zone) => guest::Window::Week(zone),
            guard::Window::Month(zone) => guest::Window::Month(zone),
            guard::Window::Rolling(seconds) => guest::Window::Rolling(seconds),
            guard::Window::Lifetime => guest::Window::Lifetime,
        };
        let overrun = if asks { guest::Overrun::Ask } else { guest::Overrun::Deny };
        checked::add_budget(
            &mut book.budgets,
            guest::Budget { name, window, overrun, limits: Vec::new() },
        )?;
    }
    Ok(book)
}

fn quorum(guard::Quorum { count, groups, user_counts }: guard::Quorum) -> Result<Quorum, Fault> {
    checked::quorum(guest::Quorum { count, groups, user_counts })
}

fn charge(
    guard::Charge { budget, owner, unit, scale, steps, limit }: guard::Charge,
) -> guest::Charge {
    let owner = match owner {
        guard::Owner::User => guest::Owner::User,
        guard::Owner::Agent => guest::Owner::Agent,
        guard::Owner::Everyone => guest::Owner::Everyone,
        guard::Owner::Other(name) => guest::Owner::Other(name),
    };
    guest::Charge { budget, owner, amount: guest::Amount { unit, scale, steps }, limit }
}
