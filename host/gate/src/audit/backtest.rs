//! What a candidate policy would have answered to the calls in the log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use oncegate_core::{
    Code, Decision, Digest, Event, JsonText, OwnerKey, Record, TaskFacts, Terms, Time, Verdict,
};
use oncegate_ledger::Wait;
use serde::Serialize;

use super::rerun::{History, Key, Rerun, Skipped, is_decision, key, rerun_all};
use super::{Source, parse};
use crate::base::Result;
use crate::decision::Environment;
use crate::gate::Gate;
use crate::keys::secret::Secret;
use crate::model::Approver;
use crate::model::view::Declared;
use crate::policy::{Checker, Policy, PolicySource};
use crate::settings::Settings;

const EXAMPLES_MAX: usize = 3;

/// A candidate on its way through a gate's log. It writes nothing, and charges only in memory.
pub struct Backtest {
    source: Box<dyn Source + Send + Sync>,
    checker: Checker,
    settings: Settings,
    secret: Secret,
    /// Where that is not the gate's secret: from the gate's key for an owner to this run's.
    owners: Option<HashMap<OwnerKey, OwnerKey>>,
    candidate: Arc<Policy>,
    since: Option<Time>,
    history: History,
    /// Intents for which the candidate would have given no token.
    refused: HashSet<Key>,
    changes: BTreeMap<(ChangeKind, String, [String; 2]), Change>,
    prediction: Prediction,
}

/// What would have been different so far.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The candidate.
    pub policy_version: Digest,
    /// What it declares differently from the active policy, whether or not a recorded call shows it.
    #[serde(flatten)]
    pub declared: Declared,
    /// The last record that has been read.
    pub records: u64,
    /// Decisions that the candidate has judged.
    pub judged: u64,
    /// Of those, the ones that were allowed or pending, and would be denied.
    pub newly_denied: u64,
    /// The ones that were denied or pending, and would be allowed.
    pub newly_allowed: u64,
    /// The ones that were allowed or denied, and would wait for a person.
    pub newly_pending: u64,
    /// All three, by tool and reason code.
    pub changes: Vec<Change>,
    /// Decisions that it could not judge. What they were charged counts as it was.
    pub skipped: Skipped,
    /// Redemptions of a token that the candidate would not have given.
    pub without_token: u64,
    /// Calls whose answer depends on a vouched value or a grant of which the log says too little. What
    /// they were charged counts as it was.
    pub unknown: u64,
}

/// The calls to one tool whose answer would change from one code to another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Which way.
    pub kind: ChangeKind,
    /// The tool's name.
    pub tool: String,
    /// What was answered.
    pub was: Code,
    /// What the candidate answers.
    pub would_be: Code,
    /// How many calls.
    pub count: u64,
    /// The first few.
    pub examples: Vec<Example>,
}

/// The verdict that a call would newly get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// Allow.
    NewlyAllowed,
    /// Deny.
    NewlyDenied,
    /// Pending.
    NewlyPending,
}

/// One recorded call.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Example {
    /// Its record.
    pub seq: u64,
    /// On whose behalf.
    pub user: Option<String>,
    /// Canonical, with secrets masked.
    pub arguments: Option<JsonText>,
}

impl Gate {
    /// Starts a backtest. Calls from before `since` are not judged, and count as they were charged.
    pub fn backtest(&self, candidate: &PolicySource, since: Option<Time>) -> Result<Backtest> {
        let (checker, secret) = (self.shared.checker.apart(), self.shared.secret.clone());
        let mut backtest = Backtest::begin(
            Box::new(self.clone()),
            (checker, self.settings(), secret),
            candidate,
            since,
        )?;
        backtest.compare_with(self.active_policy().ok());
        Ok(backtest)
    }
}

impl Backtest {
    /// [`Gate::backtest`] on an export or a served gate, with none of the gate's secrets.
    pub fn of(
        source: impl Source + Send + Sync + 'static,
        settings: &Settings,
        candidate: &PolicySource,
        since: Option<Time>,
    ) -> Result<Self> {
        let own = (Checker::new(settings)?, settings, Secret::parse(&Secret::generate())?);
        Ok(Self {
            owners: Some(HashMap::new()),
            ..Self::begin(Box::new(source), own, candidate, since)?
        })
    }

    fn begin(
        source: Box<dyn Source + Send + Sync>,
        (checker, settings, secret): (Checker, &Settings, Secret),
        candidate: &PolicySource,
        since: Option<Time>,
    ) -> Result<Self> {
        let candidate = checker.load(candidate)?;
        let prediction = Prediction {
            policy_version: candidate.version,
            declared: Declared::between(None, &candidate.manifest),
            records: 0,
            judged: 0,
            newly_denied: 0,
            newly_allowed: 0,
            newly_pending: 0,
            changes: Vec::new(),
            skipped: Skipped::default(),
            without_token: 0,
            unknown: 0,
        };
        let (history, refused, changes) = Default::default();
        let settings = settings.clone();
        Ok(Self {
            source,
            checker,
            settings,
            secret,
            owners: None,
            candidate,
            since,
            history,
            refused,
            changes,
            prediction,
        })
    }

    /// Reads the next part of the log, and returns each change in it. `None` at the end, from where
    /// it goes on once the log has grown.
    pub fn advance(&mut self) -> Result<Option<Vec<Change>>> {
        let is_judged = |record: &Record| {
            is_decision(record) && self.since.is_none_or(|since| record.ts >= since)
        };
        let with_policy = |record: Record| {
            let policy = is_judged(&record).then(|| self.candidate.clone());
            (record, policy)
        };
        let entries = self.source.entries(self.prediction.records)?;
        let mut records = entries
            .iter()
            .map(|entry| parse(entry).map(with_policy))
            .collect::<Result<Vec<_>>>()?;
        let Some(last) = entries.last() else { return Ok(None) };
        if self.owners.is_some() {
            self.take_as_outsider(&mut records)?;
        }
        let mut found = Vec::new();
        for ((record, _), judged) in records.iter().zip(self.rerun(&records)?) {
            let code = self.predict(record, judged);
            self.history.tasks.follow(record);
            // A grant that the candidate would not have offered covers nothing.
            _ = self.history.consents.follow(record, Some(&record.personal.approvers));
            found.extend(code.and_then(|code| self.compare(record, code)));
        }
        self.prediction.records = last.seq;
        Ok(Some(found))
    }

    /// The totals so far.
    pub fn prediction(&self) -> Prediction {
        Prediction { changes: self.changes.values().cloned().collect(), ..self.prediction.clone() }
    }

    fn rerun(&self, records: &[(Record, Option<Arc<Policy>>)]) -> Result<Vec<Option<Rerun>>> {
        let Self { settings, secret, .. } = self;
        rerun_all(
            Environment { settings, secret, fuel_used: &Default::default(), wait: Wait::Here },
            records,
        )
    }

    fn recorded_policy(&self, record: &Record) -> Option<Arc<Policy>> {
        let version = record.policy_version?;
        self.checker.find_or_load(version, || self.source.policy_source(version)).ok()
    }

    fn compare_with(&mut self, active: Option<Arc<Policy>>) {
        self.prediction.declared = Declared::between(
            active.as_ref().map(|active| &active.manifest),
            &self.candidate.manifest,
        );
    }

    /// Learns from the log what a gate would know: the active policy, and whose each charge is. For that, a
    /// call with a new owner is run once under its own policy.
    fn take_as_outsider(&mut self, records: &mut [(Record, Option<Arc<Policy>>)]) -> Result<()> {
        let is_swap = |record: &Record| {
            matches!(record.event, Event::PolicyActivate | Event::PolicyRollback)
                && record.decision.is_none()
        };
        if let Some((swap, _)) = records.iter().rfind(|(record, _)| is_swap(record)) {
            self.compare_with(self.recorded_policy(swap));
        }
        let mut owners = self.owners.take().unwrap_or_default();
        let is_new = |record: &Record| {
            is_decision(record)
                && record.charges.iter().any(|debit| !owners.contains_key(&debit.owner))
        };
        let new = Vec::from_iter(
            records
                .iter()
                .filter(|(record, _)| is_new(record))
                .map(|(record, _)| (record.clone(), self.recorded_policy(record))),
        );
        for ((record, _), judged) in new.iter().zip(self.rerun(&new)?) {
            if let Some(Rerun::Terms { terms, .. }) = judged {
                owners.extend(
                    record
                        .charges
                        .iter()
                        .zip(&terms.charges)
                        .map(|(recorded, own)| (recorded.owner, own.debit.owner)),
                );
            }
        }
        for (record, _) in records {
            if let (Some(kind), Some(name), Some(raise)) =
                (&record.scope, &record.personal.subject, record.adjusted.first())
            {
                owners.insert(raise.owner, self.secret.key_of_owner(kind, name));
            }
            for debit in record.charges.iter_mut().chain(&mut record.adjusted) {
                debit.owner = owners.get(&debit.owner).copied().unwrap_or(debit.owner);
            }
        }
        self.owners = Some(owners);
        Ok(())
    }

    fn predict(&mut self, record: &Record, judged: Option<Rerun>) -> Option<Code> {
        let (was, is_redemption) = (record.reason_code.as_ref(), record.event == Event::Redeem);
        let code = match judged {
            Some(_) if is_redemption && self.refused.contains(&key(record.intent_id)) => None,
            Some(Rerun::Refused(code)) => Some(code),
            Some(Rerun::Terms { terms, only_reads, .. }) => {
                let mut approvals = record.personal.approvers.clone();
                if record.event == Event::Issue {
                    approvals = Vec::from_iter(
                        record
                            .personal
                            .acting_on_behalf_of
                            .iter()
                            .map(|user| Approver::new(user).approval(record.ts)),
                    );
                }
                let [unvouched, vouched] = self.task_facts(record, &terms).map(|facts| {
                    let overruns = self.history.consents.shown_overruns(record);
                    let assessment =
                        self.history.assess(record, (&terms, &facts), (&approvals, overruns));
                    self.history.consents.note_request(record, &terms, &assessment);
                    self.history.answer(record, &assessment, only_reads)
                });
                let may_be_granted = unvouched == Code::HumanApprovalRequired
                    && terms.scope.is_some()
                    && self.history.consents.claims_unknown(record);
                if unvouched != vouched || may_be_granted {
                    self.prediction.unknown += 1;
                    self.count_as_it_was(record);
                    return None;
                }
                let code = match (unvouched, was) {
                    _ if is_redemption && self.history.is_spent(record) => Some(Code::Replay),
                    (_, Some(Code::ReadOnly))
                        if self.history.may_be_frozen_out(record, only_reads) =>
                    {
                        Some(Code::ReadOnly)
                    }
                    (Code::HumanApprovalRequired, _) if is_redemption => None,
                    (_, Some(was @ Code::Revoked))
                    | (Code::Ok, Some(was @ Code::Replay))
                    | (
                        Code::HumanApprovalRequired,
                        Some(was @ (Code::Rejected | Code::TooManyPending)),
                    ) => Some(was.clone()),
                    (code, _) => Some(code),
                };
                if code == Some(Code::Ok) {
                    self.history.tasks.set_marks(record, &terms.sets_marks);
                    self.history.spend(
                        record,
                        terms.charges.iter().map(|charge| &charge.debit),
                        &self.candidate,
                    );
                }
                code
            }
            Some(Rerun::Skipped(_)) | None => {
                if let Some(Rerun::Skipped(count)) = judged {
                    *count(&mut self.prediction.skipped) += 1;
                }
                self.count_as_it_was(record);
                self.history.follow(record);
                return None;
            }
        };
        self.prediction.without_token += u64::from(code.is_none());
        code
    }

    fn count_as_it_was(&mut self, record: &Record) {
        if record.reason_code == Some(Code::Ok) {
            self.history.spend(record, &record.charges, &self.candidate);
            let rule =
                record.tool.as_ref().and_then(|tool| self.candidate.manifest.task_rules.get(tool));
            self.history.tasks.set_marks(record, rule.into_iter().flat_map(|rule| &rule.marks));
        }
    }

    /// The call's task under the candidate: with each value that the log cannot speak for taken as not
    /// vouched, and as vouched. Neither prompts nor results are stored, so it knows only the needs that
    /// the call had then.
    fn task_facts(&self, record: &Record, terms: &Terms) -> [TaskFacts; 2] {
        let tasks = &self.history.tasks;
        let unset_marks = tasks.unset_marks(record, terms);
        let mut facts = [(); 2]
            .map(|()| TaskFacts { vouched_by: Vec::new(), unset_marks: unset_marks.clone() });
        if record.task_id.is_none() || terms.needs.is_empty() {
            return facts;
        }
        let policy = self.recorded_policy(record);
        let has_same_sources = policy.is_some_and(|policy| policy.has_sources_of(&self.candidate));
        let mut recorded = Vec::from_iter(&record.personal.needs);
        for need in &terms.needs {
            let place = recorded
                .iter()
                .position(|said| (&said.field, &said.kind) == (&need.field, &need.kind));
            let known = place.map(|place| recorded.remove(place).vouched_by).filter(|vouched_by| {
                let by = vouched_by.and_then(|seq| tasks.voucher(record, seq));
                has_same_sources || by.is_some_and(|event| event != Event::Settle)
            });
            let [unvouched, vouched] = &mut facts;
            unvouched.vouched_by.push(known.flatten());
            vouched.vouched_by.push(known.unwrap_or(Some(0)));
        }
        facts
    }

    fn compare(&mut self, record: &Record, would_be: Code) -> Option<Change> {
        self.prediction.judged += 1;
        let verdict = Some(Decision::new(would_be.clone(), "").verdict)
            .filter(|verdict| record.decision != Some(*verdict))?;
        if verdict == Verdict::Deny && matches!(record.event, Event::Propose | Event::Issue) {
            self.refused.insert(key(record.intent_id));
        }
        let (kind, total) = match verdict {
            Verdict::Allow => (ChangeKind::NewlyAllowed, &mut self.prediction.newly_allowed),
            Verdict::Deny => (ChangeKind::NewlyDenied, &mut self.prediction.newly_denied),
            Verdict::Pending => (ChangeKind::NewlyPending, &mut self.prediction.newly_pending),
        };
        *total += 1;
        let (tool, was, personal) =
            (record.tool.clone()?, record.reason_code.clone()?, &record.personal);
        let example = Example {
            seq: record.seq,
            user: personal.acting_on_behalf_of.clone(),
            arguments: personal.arguments.clone(),
        };
        let group = (kind, tool.clone(), [was.to_string(), would_be.to_string()]);
        let change = Change { kind, tool, was, would_be, count: 0, examples: Vec::new() };
        let sum = self.changes.entry(group).or_insert_with(|| change.clone());
        sum.count += 1;
        if sum.examples.len() < EXAMPLES_MAX {
            sum.examples.push(example.clone());
        }
        Some(Change { count: 1, examples: vec![example], ..change })
    }
}
