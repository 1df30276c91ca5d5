//! What a candidate policy would have answered to the calls in the log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::gate::Gate;
use oncegate_core::{
    Code, Digest, Event, JsonText, OwnerKey, Record, TaskFacts, Terms, Time, Verdict,
};
use oncegate_ledger::Wait;
use serde::Serialize;

use super::rerun::{History, Key, Recorded, Rerun, Skipped, is_decision, key, rerun_all, verdict};
use crate::audit::{Source, parse};
use crate::base::Result;
use crate::decision::Environment;
use crate::gate::Audit;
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
    /// Intents for which it would have given any other answer.
    changed: HashSet<Key>,
    /// Requests under a call id, which a repeat of an `issue` finds and adds no approval to.
    named_requests: HashSet<Key>,
    /// Whether a judged call was decided by another policy than the candidate. Until then, nothing
    /// can have gone differently.
    has_diverged: bool,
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
    /// The ones that waited for people and still would, but for fewer, or for others.
    pub fewer_people: u64,
    /// All four, by tool and reason code.
    pub changes: Vec<Change>,
    /// Decisions that it could not judge. What they were charged counts as it was.
    pub skipped: Skipped,
    /// Redemptions of a token that the candidate would not have given.
    pub without_token: u64,
    /// Calls whose answer depends on something of which the log says too little, such as a vouched
    /// value or a grant. What they were charged counts as it was.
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
    /// For `fewer_people`, who had to agree, and who would have to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub people: Option<[String; 2]>,
    /// How many calls.
    pub count: u64,
    /// The first few.
    pub examples: Vec<Example>,
}

/// How the answer to a call would change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// Allow.
    NewlyAllowed,
    /// Deny.
    NewlyDenied,
    /// Pending.
    NewlyPending,
    /// Pending still, but people who could not have approved it could now.
    FewerPeople,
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

/// What the candidate makes of one recorded call.
enum Forecast {
    Answer(Code),
    /// It would not have given the token that is redeemed.
    NoToken,
    /// The log says too little.
    Unknown,
}

impl Audit {
    /// Starts a backtest of `candidate` in its layer, beside the other active ones. Calls from before `since` are not judged, and count as they were charged.
    pub fn backtest(&self, candidate: &PolicySource, since: Option<Time>) -> Result<Backtest> {
        let checker = self.shared.checker.apart();
        let secret = self.shared.secret.clone();
        Backtest::begin(
            Box::new(Gate::clone(self)),
            checker,
            self.settings(),
            secret,
            candidate,
            since,
        )
    }
}

impl Backtest {
    /// [`Audit::backtest`](crate::Audit::backtest) on an export or a served gate, with none of the gate's secrets.
    pub fn of(
        source: impl Source + Send + Sync + 'static,
        settings: &Settings,
        candidate: &PolicySource,
        since: Option<Time>,
    ) -> Result<Self> {
        let checker = Checker::new(settings)?;
        let secret = Secret::parse(&Secret::generate())?;
        let backtest = Self::begin(Box::new(source), checker, settings, secret, candidate, since)?;
        Ok(Self { owners: Some(HashMap::new()), ..backtest })
    }

    fn begin(
        source: Box<dyn Source + Send + Sync>,
        checker: Checker,
        settings: &Settings,
        secret: Secret,
        candidate: &PolicySource,
        since: Option<Time>,
    ) -> Result<Self> {
        let active = source.active_version()?;
        let layers = source.layers_of(active)?;
        let replaced = layers.iter().find(|layer| layer.layer == candidate.layer);
        let targets = replaced.and_then(|layer| layer.targets.clone());
        let mut with_candidate = layers.clone();
        with_candidate.retain(|layer| layer.layer != candidate.layer);
        with_candidate.push(PolicySource { targets, ..candidate.clone() });
        let active = checker.find_or_load(active, || Ok(layers)).ok();
        let candidate = checker.load_layers(&with_candidate)?;
        let prediction = Prediction {
            policy_version: candidate.version,
            declared: Declared::between(
                active.as_ref().map(|active| &active.manifest),
                &candidate.manifest,
            ),
            records: 0,
            judged: 0,
            newly_denied: 0,
            newly_allowed: 0,
            newly_pending: 0,
            fewer_people: 0,
            changes: Vec::new(),
            skipped: Skipped::default(),
            without_token: 0,
            unknown: 0,
        };
        let settings = settings.clone();
        Ok(Self {
            source,
            checker,
            settings,
            secret,
            owners: None,
            candidate,
            since,
            history: History::default(),
            refused: HashSet::new(),
            changed: HashSet::new(),
            named_requests: HashSet::new(),
            has_diverged: false,
            changes: BTreeMap::new(),
            prediction,
        })
    }

    /// Reads the next part of the log, and returns each change in it. `None` at the end, from where
    /// it goes on once the log has grown.
    pub fn advance(&mut self) -> Result<Option<Vec<Change>>> {
        let entries = self.source.entries(self.prediction.records)?;
        let mut records = Vec::new();
        for entry in &entries {
            let record = parse(entry)?;
            let is_judged =
                is_decision(&record) && self.since.is_none_or(|since| record.ts >= since);
            records.push(self.history.read(record, is_judged.then(|| self.candidate.clone())));
        }
        let Some(last) = entries.last() else { return Ok(None) };
        if self.owners.is_some() {
            self.take_as_outsider(&mut records)?;
        }
        let mut found = Vec::new();
        let reruns = self.rerun(&records)?.into_iter().zip(self.rerun_requests(&records)?);
        for (Recorded { record, .. }, (judged, as_it_was)) in records.iter().zip(reruns) {
            let people = self.fewer_people(record, as_it_was.as_ref(), judged.as_ref());
            let code = self.predict(record, judged);
            self.history.tasks.follow(record);
            let approvals =
                record.personal.erased.is_none().then_some(&record.personal.approvers[..]);
            // A grant that the candidate would not have offered covers nothing.
            _ = self.history.consents.follow(record, approvals);
            if record.decision == Some(Verdict::Pending) && record.personal.call_id.is_some() {
                self.named_requests.insert(key(record.intent_id));
            }
            found.extend(code.and_then(|code| self.compare(record, code, people)));
        }
        self.prediction.records = last.seq;
        Ok(Some(found))
    }

    /// The totals so far.
    pub fn prediction(&self) -> Prediction {
        Prediction { changes: self.changes.values().cloned().collect(), ..self.prediction.clone() }
    }

    fn rerun(&self, records: &[Recorded]) -> Result<Vec<Option<Rerun>>> {
        let Self { settings, secret, .. } = self;
        rerun_all(
            Environment { settings, secret, fuel_used: &Default::default(), wait: Wait::Here },
            records,
        )
    }

    /// Runs each judged call that waited for people under the policy that made it wait.
    fn rerun_requests(&self, records: &[Recorded]) -> Result<Vec<Option<Rerun>>> {
        let as_it_was = |recorded: &Recorded| {
            let Recorded { record, policy, .. } = recorded;
            let is_request = policy.is_some()
                && record.decision == Some(Verdict::Pending)
                && record.policy_version != Some(self.candidate.version);
            let policy = if is_request { self.recorded_policy(record) } else { None };
            Recorded { policy, ..recorded.clone() }
        };
        self.rerun(&Vec::from_iter(records.iter().map(as_it_was)))
    }

    /// Who had to agree to a call and who would have to, if that is any easier.
    fn fewer_people(
        &self,
        record: &Record,
        old: Option<&Rerun>,
        new: Option<&Rerun>,
    ) -> Option<[String; 2]> {
        let quorum = |rerun: &Rerun| {
            let Rerun::Terms { terms, .. } = rerun else { return None };
            let [facts, _] = self.task_facts(record, terms);
            Some(self.history.assess(record, terms, &facts, &[], None).quorum)
        };
        let old = quorum(old?)?;
        let new = quorum(new?)?;
        (!new.is_as_strict_as(&old)).then(|| [old.to_string(), new.to_string()])
    }

    fn recorded_policy(&self, record: &Record) -> Option<Arc<Policy>> {
        let version = record.policy_version?;
        self.checker.find_or_load(version, || self.source.layers_of(version)).ok()
    }

    /// Learns from the log what a gate would know: whose each charge is. For that, a call with a new
    /// owner is run once under its own policy.
    fn take_as_outsider(&mut self, records: &mut [Recorded]) -> Result<()> {
        let mut owners = self.owners.take().unwrap_or_default();
        let mut new = Vec::new();
        for recorded in records.iter().filter(|recorded| is_decision(&recorded.record)) {
            if recorded.record.charges.iter().any(|debit| !owners.contains_key(&debit.owner)) {
                new.push(Recorded {
                    policy: self.recorded_policy(&recorded.record),
                    ..recorded.clone()
                });
            }
        }
        for (Recorded { record, .. }, judged) in new.iter().zip(self.rerun(&new)?) {
            if let Some(Rerun::Terms { terms, .. }) = judged {
                let pairs = record.charges.iter().zip(&terms.charges);
                owners.extend(pairs.map(|(recorded, own)| (recorded.owner, own.debit.owner)));
            }
        }
        for recorded in records {
            owners.extend(recorded.raised_owner(&self.secret));
            for debit in recorded.record.charges.iter_mut().chain(&mut recorded.record.adjusted) {
                debit.owner = owners.get(&debit.owner).copied().unwrap_or(debit.owner);
            }
        }
        self.owners = Some(owners);
        Ok(())
    }

    /// The candidate's answer, if the record is a decision that it can judge.
    fn predict(&mut self, record: &Record, judged: Option<Rerun>) -> Option<Code> {
        self.has_diverged |=
            judged.is_some() && record.policy_version != Some(self.candidate.version);
        let (forecast, terms) = match judged {
            Some(_)
                if record.event == Event::Redeem
                    && self.refused.contains(&key(record.intent_id)) =>
            {
                (Forecast::NoToken, None)
            }
            Some(Rerun::Refused(code)) => (Forecast::Answer(code), None),
            Some(Rerun::Terms { terms, only_reads, .. }) => {
                (self.forecast(record, &terms, only_reads), Some(terms))
            }
            Some(Rerun::Skipped(count)) => {
                *count(&mut self.prediction.skipped) += 1;
                self.count_as_it_was(record);
                return None;
            }
            None => {
                self.count_as_it_was(record);
                self.history.follow(record);
                return None;
            }
        };
        // After the same past, the same policy gives the same answer. So a difference then comes from
        // what the log does not say, such as a setting that has changed.
        match forecast {
            Forecast::Answer(code)
                if self.has_diverged || record.decision == Some(verdict(&code)) =>
            {
                if let (Code::Ok, Some(terms)) = (&code, terms) {
                    self.history.tasks.set_marks(record, &terms.sets_marks);
                    let debits = terms.charges.iter().map(|charge| &charge.debit);
                    self.history.spend(record, debits, &self.candidate);
                }
                return Some(code);
            }
            Forecast::NoToken if self.has_diverged => self.prediction.without_token += 1,
            _ => {
                self.prediction.unknown += 1;
                self.count_as_it_was(record);
            }
        }
        None
    }

    fn forecast(&mut self, record: &Record, terms: &Terms, only_reads: bool) -> Forecast {
        let was = record.reason_code.clone().unwrap_or(Code::Unavailable);
        let is_redemption = record.event == Event::Redeem;
        // An intent that is closed answers for its call, whatever a policy says by now.
        let is_closed = match was {
            Code::Replay => self.history.is_spent(record),
            Code::Rejected => !self.changed.contains(&key(record.intent_id)),
            Code::Revoked => true,
            Code::ReadOnly => self.history.freezes.may_refuse(record, only_reads),
            _ => false,
        };
        if is_closed {
            return Forecast::Answer(was);
        }
        let mut approvals = record.personal.approvers.clone();
        if record.event == Event::Issue && !self.named_requests.contains(&key(record.intent_id)) {
            let user = record.personal.acting_on_behalf_of.iter();
            approvals.extend(user.map(|user| Approver::new(user).approval(record.ts)));
        }
        let [unvouched, vouched] = self.task_facts(record, terms).map(|facts| {
            let overruns = self.history.consents.shown_overruns(record);
            let assessment = self.history.assess(record, terms, &facts, &approvals, overruns);
            self.history.consents.note_request(record, terms, &assessment);
            self.history.answer(record, &assessment, only_reads)
        });
        let asks = unvouched == Code::HumanApprovalRequired;
        let may_be_granted =
            asks && terms.scope.is_some() && self.history.consents.claims_unknown(record);
        let may_be_marked = !asks
            && was == Code::HumanApprovalRequired
            && terms.reads_marks()
            && self.history.tasks.may_have_unknown_marks(record);
        match (unvouched, was) {
            (code, _) if code != vouched || may_be_granted || may_be_marked => Forecast::Unknown,
            _ if is_redemption && self.history.is_spent(record) => Forecast::Answer(Code::Replay),
            _ if is_redemption && asks => Forecast::NoToken,
            (Code::Ok, was @ Code::Replay)
            | (Code::HumanApprovalRequired, was @ (Code::Rejected | Code::TooManyPending)) => {
                Forecast::Answer(was)
            }
            (code, _) => Forecast::Answer(code),
        }
    }

    fn count_as_it_was(&mut self, record: &Record) {
        if record.reason_code == Some(Code::Ok) {
            self.history.spend(record, &record.charges, &self.candidate);
            if record.policy_version == Some(self.candidate.version) {
                return self.history.tasks.set_marks(record, &record.marks);
            }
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

    fn compare(
        &mut self,
        record: &Record,
        would_be: Code,
        people: Option<[String; 2]>,
    ) -> Option<Change> {
        self.prediction.judged += 1;
        let verdict = verdict(&would_be);
        let people = people.filter(|_| verdict == Verdict::Pending);
        if record.decision != Some(verdict) {
            self.changed.insert(key(record.intent_id));
        } else if people.is_none() {
            return None;
        }
        if verdict == Verdict::Deny && matches!(record.event, Event::Propose | Event::Issue) {
            self.refused.insert(key(record.intent_id));
        }
        let (kind, total) = match verdict {
            Verdict::Allow => (ChangeKind::NewlyAllowed, &mut self.prediction.newly_allowed),
            Verdict::Deny => (ChangeKind::NewlyDenied, &mut self.prediction.newly_denied),
            Verdict::Pending if people.is_some() => {
                (ChangeKind::FewerPeople, &mut self.prediction.fewer_people)
            }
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
        let group =
            (kind, tool.clone(), people.clone().unwrap_or([was.to_string(), would_be.to_string()]));
        let change = Change { kind, tool, was, would_be, people, count: 0, examples: Vec::new() };
        let sum = self.changes.entry(group).or_insert_with(|| change.clone());
        sum.count += 1;
        if sum.examples.len() < EXAMPLES_MAX {
            sum.examples.push(example.clone());
        }
        Some(Change { count: 1, examples: vec![example], ..change })
    }
}
