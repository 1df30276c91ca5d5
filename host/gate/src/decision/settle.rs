//! What came of a call that ran, and what its result vouches for.

use std::collections::BTreeMap;

use oncegate_core::arguments::DEPTH_MAX;
use oncegate_core::{Event, FactKey, Intent, IntentId, Outcome, TaskId};
use oncegate_ledger::{self as ledger, FACTS_MAX, Facts, Report, Vouched, Wait};
use oncegate_sandbox::{Circumstances, Fact};

use super::tasks::warning_if_full;
use crate::base::Result;
use crate::gate::Gate;
use crate::model::{RESULT_BYTES_MAX, view};
use crate::policy::Policy;
use crate::vouching::{self, Echoes};

/// Each value is looked for in the arguments, and all those looks together read at most this much.
const ECHO_WORK_BYTES: usize = 256 << 20;

/// The facts of a result, and why they are fewer than they might be.
#[derive(Default)]
struct Reading {
    keys: Vec<FactKey>,
    warning: Option<String>,
}

impl Gate {
    /// Records what came of a spent intent. The first outcome is final, and only
    /// [`Outcome::Failed`] returns the charge: leave an unknown outcome unsettled.
    pub fn settle(&self, id: IntentId, outcome: Outcome) -> Result<view::Intent> {
        Ok(self.commit_outcome(id, Report::Outcome(outcome))?)
    }

    /// [`Gate::settle`], for a thread that serves many callers.
    #[doc(hidden)]
    pub async fn settle_async(&self, id: IntentId, outcome: Outcome) -> Result<()> {
        self.report(id, Report::Outcome(outcome), Wait::Elsewhere).await?;
        Ok(())
    }

    /// Settles as [`Outcome::Failed`] a call on a target that surely never reached its tool. If people
    /// approved it, their approval holds for the same call once more.
    pub fn settle_unsent(&self, id: IntentId) -> Result<view::Intent> {
        Ok(self.commit_outcome(id, Report::Unsent)?)
    }

    /// Says `OK` if a call that this executor has spent may be sent again, to an API that will not run it twice.
    #[doc(hidden)]
    pub fn resend(&self, id: IntentId) -> Result<oncegate_core::Decision> {
        let record = self.own_record(Event::Resend);
        let actor = self.actor.clone();
        Ok(self.ledger().commit(move |txn| txn.resend(id, actor.name(), record.clone()))?)
    }

    /// Settles as [`Outcome::Done`], with the tool's result as JSON text. That vouches, in the
    /// call's task, for what the policy says, and is not stored. One that cannot be read vouches for
    /// nothing, and the answer has a `warning`.
    pub fn settle_with_result(&self, id: IntentId, result: &str) -> Result<view::Intent> {
        let intent = self.shared.ledger.read(|txn| txn.intent(id))?;
        let Some((intent, task)) =
            intent.and_then(|intent| intent.task_id().map(|task| (intent, task)))
        else {
            return self.settle(id, Outcome::Done);
        };
        // Each further round is for a swap that an operator committed.
        loop {
            let Ok(policy) = self.active_policy() else {
                let warning =
                    Some("the result vouches for nothing: the policy does not load".into());
                return Ok(view::Intent { warning, ..self.settle(id, Outcome::Done)? });
            };
            let reading =
                self.read_result(&policy, &intent, task, result).unwrap_or_else(|cause| Reading {
                    keys: Vec::new(),
                    warning: Some(format!("the result vouches for nothing: {cause}")),
                });
            let facts = Facts { keys: reading.keys, is_result: true };
            match self.commit_outcome(id, Report::Result { judged_by: policy.version, facts }) {
                Err(ledger::Error::Stale(_)) => {}
                Err(error) => return Err(error.into()),
                Ok(mut settled) => {
                    settled.warning = settled.warning.or(reading.warning);
                    return Ok(settled);
                }
            }
        }
    }

    fn commit_outcome(&self, id: IntentId, report: Report) -> ledger::Result<view::Intent> {
        let (intent, vouched) = pollster::block_on(self.report(id, report, Wait::Here))?;
        let warning = vouched.and_then(warning_if_full);
        Ok(view::Intent { vouched: vouched.map(|vouched| vouched.count), warning, ..intent.into() })
    }

    async fn report(
        &self,
        id: IntentId,
        report: Report,
        wait: Wait,
    ) -> ledger::Result<(Intent, Option<Vouched>)> {
        let record = self.own_record(Event::Settle);
        let actor = self.actor.clone();
        let settle = move |txn: &mut ledger::Txn<'_>| {
            let executor = actor.settles_only_own.then(|| actor.name());
            txn.settle(id, &report, executor, record.clone())
        };
        self.ledger().commit_async(wait, settle).await
    }

    /// The error completes "the result vouches for nothing: ...", and never quotes it.
    fn read_result(
        &self,
        policy: &Policy,
        intent: &Intent,
        task: TaskId,
        result: &str,
    ) -> Result<Reading, String> {
        let rule =
            policy.manifest.task_rules.get(&intent.tool).filter(|rule| !rule.vouches.is_empty());
        let declared = policy.manifest.tools.get(&intent.tool).zip(policy.layer_of(&intent.tool));
        let (Some(rule), Some((tool, layer))) = (rule, declared) else {
            return Ok(Reading::default());
        };
        if let Some(target) =
            intent.target.as_ref().filter(|target| !rule.targets.contains(*target))
        {
            return Err(format!("the tool's `targets` do not list `{target}`"));
        }
        let Some(arguments) = intent.arguments.as_ref().filter(|_| !intent.has_secrets) else {
            return Err("it could echo arguments that the gate has not kept".into());
        };
        if result.len() > RESULT_BYTES_MAX {
            return Err(format!("it is larger than {RESULT_BYTES_MAX} bytes"));
        }
        if let Err(error) = oncegate_json::parse(result, self.settings().limits.arguments_depth) {
            let fault = if error.is_too_deep() {
                "nested deeper than `limits.arguments_depth`"
            } else {
                "not strict JSON"
            };
            return Err(format!("it is {fault}"));
        }

        let (caller, target) = (&intent.caller, intent.target.as_deref());
        let circumstances = Circumstances { caller, now: self.now(), target, task: Some(task) };
        let facts = (layer.module.instantiate())
            .and_then(|mut instance| {
                instance.vouch(&tool.rule, &intent.tool, arguments.as_str(), circumstances, result)
            })
            .map_err(|fault| fault.to_string())?;
        if !facts.iter().all(|fact| rule.vouches.iter().any(|(kind, _)| *kind == fact.kind)) {
            return Err("the module vouched for a kind that it did not declare".into());
        }
        let arguments = oncegate_json::parse_in_order(arguments.as_str(), DEPTH_MAX);
        let arguments = arguments.map_err(|_| "the call's arguments cannot be read")?;
        Ok(self.without_echoes(task, &layer.name, &facts, &Echoes::of(&arguments)))
    }

    /// INVARIANT: an agent cannot vouch for a value by having a tool repeat it.
    fn without_echoes(
        &self,
        task: TaskId,
        layer: &str,
        facts: &[Fact],
        echoes: &Echoes,
    ) -> Reading {
        // One more than fits, so that the ledger says that it is full.
        let most = (FACTS_MAX as usize + 1).min(ECHO_WORK_BYTES / echoes.bytes().max(1));
        let (mut by_kind, mut seen) =
            (BTreeMap::<_, Vec<_>>::new(), std::collections::HashSet::new());
        let mut distinct = facts.iter().filter(|fact| seen.insert((&fact.kind, &fact.value)));
        for fact in distinct.by_ref().take(most).filter(|fact| !echoes.hold(&fact.value)) {
            by_kind.entry(fact.kind.as_str()).or_default().push(fact.value.as_str());
        }
        let secret = &self.shared.secret;
        let keys = by_kind.into_iter().flat_map(|(kind, values)| {
            vouching::fact_keys(secret, task, Some(&vouching::kind_in(layer, kind)), values)
        });
        let warning = distinct
            .next()
            .map(|_| format!("only the first {most} values of the result were read"));
        Reading { keys: keys.collect(), warning }
    }
}
