//! Runs each decision again in the module that made it, and holds it against what came before.
//!
//! A record with good hashes may still be a lie. So nothing that it says of the past is believed:
//! approvals, spending and the active policy are worked out again from the earlier records.

use std::collections::HashMap;
use std::sync::Arc;

use oncegate_core::arguments::MASK;
use oncegate_core::{
    Approval, Code, Digest, Event, Outcome, OwnerKey, Reason, Record, TaskFacts, TaskId, Terms,
    Verdict,
};
use oncegate_ledger::Wait;
use serde::Serialize;

use super::rerun::{
    History, Key, Recorded, Rerun, Skipped, caller, is_decision, key, rerun_all, verdict,
};
use super::signatures::Signatures;
use super::{Fault, Source, Trust, Verified, parse, verify};
use crate::base::Result;
use crate::decision::Environment;
use crate::keys::note;
use crate::keys::secret::Secret;
use crate::policy::{Checker, Policy};
use crate::settings::Settings;

const DIFFERENCES_MAX: usize = 100;

/// What came of replaying a log.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// Whether the log verifies and nothing differs.
    pub ok: bool,
    /// Replay stops where the log does not verify.
    pub verified: Verified,
    /// Decisions that were run again.
    pub replayed: u64,
    /// Passkey signatures that were verified.
    pub assertions: u64,
    /// Decisions that could not be run. They are still held to single use and to the budgets.
    pub skipped: Skipped,
    /// Records that are not what the earlier ones and the module give.
    pub different: u64,
    /// The first hundred of them.
    pub differences: Vec<Fault>,
}

/// Verifies the log and replays it, under the limits of `settings`.
pub fn replay(source: &dyn Source, trust: &Trust, settings: &Settings) -> Result<Replayed> {
    let (checker, mut settings) = (Checker::new(settings)?, settings.clone());
    // The log holds only the approvals that the gate's setting of the time let in.
    settings.approval.passkeys_from = None;
    let secret = Secret::parse(&Secret::generate())?;
    let environment = Environment {
        settings: &settings,
        secret: &secret,
        fuel_used: &Default::default(),
        wait: Wait::Here,
    };
    let mut replay = Replay {
        signatures: Signatures::new(note::key_name(&trust.public_key).unwrap_or_default()),
        ..Replay::default()
    };
    let verified = verify::walk(source, trust, |page| {
        let mut with_policy = |record: Record| {
            let version = record.policy_version.filter(|_| is_decision(&record));
            let policy = version
                .map(|version| checker.find_or_load(version, || source.policy_source(version)));
            Ok(replay.history.read(record, policy.transpose()?))
        };
        let records =
            page.iter().map(|entry| with_policy(parse(entry)?)).collect::<Result<Vec<_>>>()?;
        for (recorded, judged) in records.iter().zip(rerun_all(environment, &records)?) {
            let Recorded { record, policy, is_before_format_3 } = recorded;
            replay.has_second_release |= !is_before_format_3 || !record.personal.asks.is_empty();
            replay.owners.extend(recorded.raised_owner(&secret).map(|(gates, own)| (own, gates)));
            let checked = match (policy, judged) {
                (Some(policy), Some(judged)) => replay.decision(record, policy, judged),
                _ => replay.operation(record),
            };
            if let Err(difference) = checked.and(replay.follow(record)) {
                let (seq, result) = (record.seq, &mut replay.result);
                result.different += 1;
                result
                    .differences
                    .push(Fault { seq, message: format!("record {seq}: {difference}") });
                result.differences.truncate(DIFFERENCES_MAX);
            }
        }
        Ok(())
    })?;
    replay.result.assertions = replay.signatures.verified;
    replay.result.skipped.erased += replay.signatures.unverified;
    Ok(Replayed { ok: verified.ok && replay.result.different == 0, verified, ..replay.result })
}

type Checked = Result<(), String>;

#[derive(Default)]
struct Replay<'r> {
    signatures: Signatures<'r>,
    result: Replayed,
    history: History,
    active: Option<Digest>,
    open: HashMap<Key, Open>,
    /// `None` once an erased record may have added to them.
    approvals: HashMap<Key, Option<Vec<Approval>>>,
    /// Approved calls that are spent and not settled, which may turn out never to have been sent.
    unsettled: HashMap<Key, (Open, Option<Vec<Approval>>)>,
    /// From this run's key for an owner to the gate's, which only a charge reveals.
    owners: HashMap<OwnerKey, OwnerKey>,
    has_unowned_charges: bool,
    /// Whether a later release than the first has written any record so far.
    has_second_release: bool,
    /// For an open intent whose terms depend on its task, the reasons that people were shown.
    shown: HashMap<Key, Vec<Reason>>,
    /// The policy of the latest decision.
    last_policy: Option<Arc<Policy>>,
    /// The first activation since then.
    quiet_activation: Option<u64>,
    last_decision_seq: u64,
}

#[derive(Clone, Copy)]
struct Open {
    /// The start of the call's key, unless its record is erased.
    call: Option<[u8; 16]>,
    only_reads: bool,
    /// The record that opened it.
    seq: u64,
}

impl Open {
    /// One that was proposed with no target and no task may be spent on any.
    fn answers_for(&self, spend: &Record) -> bool {
        let (Some(own), Some(anywhere)) = (self.call, call_key(spend, None, None)) else {
            return true;
        };
        own == anywhere
            || Some(own) == call_key(spend, spend.personal.target.as_deref(), spend.task_id)
    }
}

/// The start of the key of a record's call, unless the record is erased.
fn call_key(record: &Record, target: Option<&str>, task: Option<TaskId>) -> Option<[u8; 16]> {
    let (tool, hash) = (record.tool.as_ref()?, record.personal.args_hash?);
    TaskId::scope(task, caller(record).call_key_on(target, tool, &hash)).0.first_chunk().copied()
}

impl Replay<'_> {
    /// Takes in what any record leaves for those after it.
    fn follow(&mut self, record: &Record) -> Checked {
        self.history.tasks.follow(record);
        let approvals = self.approvals.get(&key(record.intent_id)).and_then(Option::as_deref);
        self.history.consents.follow(record, approvals)
    }

    fn decision(&mut self, record: &Record, policy: &Arc<Policy>, judged: Rerun) -> Checked {
        let (id, code) =
            (key(record.intent_id), record.reason_code.clone().unwrap_or(Code::Unavailable));
        let tool = record.tool.as_ref().and_then(|name| policy.manifest.tools.get(name));
        if record.event == Event::Issue
            && record.decision != Some(Verdict::Deny)
            && !self.open.contains_key(&id)
        {
            let user = record.personal.acting_on_behalf_of.as_deref().unwrap_or_default();
            let own = record
                .personal
                .approvers
                .iter()
                .find(|a| a.is_by(user) && a.groups.is_empty() && !a.passkey);
            self.approvals.insert(
                id,
                record.personal.erased.is_none().then(|| own.into_iter().cloned().collect()),
            );
        }
        self.notice_task_rules(record, policy);
        let marks = match &judged {
            Rerun::Terms { terms, .. } => terms.sets_marks.clone(),
            _ => record.marks.clone(),
        };
        let rerun = match judged {
            _ if record.decision != Some(Verdict::Deny) && !self.history.tasks.admits(record) => {
                Err("its task had not begun, had ended, or is another's".into())
            }
            _ if record.grant_id.is_some()
                && record.decision == Some(Verdict::Allow)
                && !self.history.consents.claims_live(record) =>
            {
                Err("its grant was never given for this tool, had ended, or had no call left"
                    .into())
            }
            _ if code == Code::Ok && marks != record.marks => {
                Err("its marks are not the module's".into())
            }
            _ if self.active != record.policy_version && code != Code::Unavailable => {
                Err("its policy was not the active one".into())
            }
            _ if record.decision != Some(verdict(&code)) => {
                Err(format!("its verdict is not that of {code}"))
            }
            Rerun::Skipped(count) => {
                *count(&mut self.result.skipped) += 1;
                self.has_unowned_charges |= !record.charges.is_empty();
                self.without_arguments(record, policy)
            }
            // An attempt that has won is told so, whatever the active policy makes of its call.
            Rerun::Refused(_) | Rerun::Terms { is_canonical: false, .. }
                if code == Code::Replay && self.history.is_spent(record) =>
            {
                self.compare(&code, &code)
            }
            // So is a token that could not run anyway, though the active policy spells its call anew.
            Rerun::Refused(_) | Rerun::Terms { is_canonical: false, .. }
                if record.previous_version.is_some()
                    && (matches!(code, Code::Revoked | Code::Rejected)
                        || code == Code::ReadOnly
                            && self.history.freezes.may_refuse(record, false)) =>
            {
                self.compare(&code, &code)
            }
            Rerun::Refused(refusal) => self.compare(&code, &refusal),
            Rerun::Terms { is_canonical: false, .. } if record.personal.arguments.is_some() => {
                Err("its arguments are not canonical, or are not what its hash is of".into())
            }
            Rerun::Terms { terms, only_reads, .. } => {
                self.with_terms(record, &code, *terms, only_reads)
            }
        };
        let call = call_key(record, record.personal.target.as_deref(), record.task_id);
        if code != Code::Ok {
            if record.decision != Some(Verdict::Deny)
                && record.event != Event::Redeem
                && !self.history.is_spent(record)
            {
                self.open.entry(id).or_insert(Open {
                    seq: record.seq,
                    call,
                    only_reads: tool.is_some_and(|tool| tool.only_reads()),
                });
            }
            return rerun;
        }
        let is_new = record.event == Event::Authorize
            && record.intent_id.is_some_and(|id| id.time() == record.ts);
        let was_open = self.open.remove(&id);
        let once = match was_open {
            _ if self.history.is_spent(record) => Err("its intent had already been spent"),
            Some(open) if !open.only_reads && self.history.freezes.came_after(record, open.seq) => {
                Err("a freeze had voided its intent")
            }
            None if !is_new => Err("its intent was never proposed, or had been closed"),
            // Across a swap that marks a field secret, one call has two hashes.
            Some(open) if !open.answers_for(record) && record.previous_version.is_none() => {
                Err("it is not the call that was proposed")
            }
            _ => Ok(()),
        };
        let approvals = self.approvals.remove(&id);
        let is_approved = approvals.is_some();
        self.unsettled.extend(was_open.zip(approvals).map(|approved| (id, approved)));
        self.shown.remove(&id);
        self.history.spend(record, &record.charges, policy);
        self.history.tasks.set_marks(record, &marks);
        if record.facts.is_some() && !is_approved {
            return Err("it vouches for values that nobody had approved".into());
        }
        rerun.and(once.map_err(Into::into))
    }

    /// An activation's word that it changed nothing for tasks is held against the two policies.
    fn notice_task_rules(&mut self, record: &Record, policy: &Arc<Policy>) {
        let last = self.last_policy.replace(policy.clone());
        if let (Some(seq), Some(last)) = (self.quiet_activation.take(), last)
            && self.history.tasks.rules_seq < self.last_decision_seq
            && !last.has_task_rules_of(policy)
        {
            self.history.tasks.rules_seq = seq;
        }
        self.last_decision_seq = record.seq;
    }

    /// What vouched for a need is taken from the record, if it names an earlier one of its task.
    fn task_facts(&self, record: &Record, terms: &Terms) -> Result<TaskFacts, String> {
        let (tasks, recorded) = (&self.history.tasks, &record.personal.needs);
        let mut vouched_by = Vec::new();
        for (need, said) in terms.needs.iter().zip(recorded) {
            if (&need.field, &need.kind) != (&said.field, &said.kind) {
                return Err("its needs are not the module's".into());
            }
            if let Some(seq) = said.vouched_by
                && tasks.voucher(record, seq).is_none()
            {
                return Err(format!("record {seq} does not vouch for anything in its task"));
            }
            vouched_by.push(said.vouched_by);
        }
        Ok(TaskFacts { vouched_by, unset_marks: tasks.unset_marks(record, terms) })
    }

    fn with_terms(
        &mut self,
        record: &Record,
        code: &Code,
        mut terms: Terms,
        only_reads: bool,
    ) -> Checked {
        let mut knows_owners = true;
        for (index, charge) in terms.charges.iter_mut().enumerate() {
            let own = charge.debit.owner;
            match record
                .charges
                .get(index)
                .map(|recorded| *self.owners.entry(own).or_insert(recorded.owner))
                .or_else(|| self.owners.get(&own).copied())
            {
                Some(owner) => charge.debit.owner = owner,
                None => knows_owners = false,
            }
            let known = Vec::from_iter(
                charge.spellings.iter().filter_map(|own| self.owners.get(own).copied()),
            );
            knows_owners &=
                known.len() == charge.spellings.len() || self.history.format_3_seq == Some(1);
            charge.spellings = known;
        }
        if *code == Code::Ok
            && !terms.charges.iter().map(|charge| &charge.debit).eq(&record.charges)
        {
            return Err("its charges are not the module's".into());
        }
        let approvals = match self.approvals.get(&key(record.intent_id)) {
            Some(Some(approvals)) => approvals,
            Some(None) => &record.personal.approvers,
            None => &Vec::new(),
        };
        let facts = self.task_facts(record, &terms)?;
        let overruns = match record.decision {
            // The first release let an approval cover any overrun.
            Some(Verdict::Allow) if !self.has_second_release => None,
            Some(Verdict::Allow) => self.history.consents.shown_overruns(record),
            _ => Some(&[][..]),
        };
        let assessment = self.history.assess(record, (&terms, &facts), (approvals, overruns));
        if record.decision != Some(Verdict::Deny) {
            self.history.consents.note_request(record, &terms, &assessment);
        }
        let (id, mut answer) =
            (key(record.intent_id), self.history.answer(record, &assessment, only_reads));
        let has_unknown_marks =
            !terms.asks_after.is_empty() && self.history.tasks.may_have_unknown_marks(record);
        if answer == Code::Ok
            && self.shown.get(&id).is_some_and(|shown| assessment.goes_beyond(shown))
        {
            answer = Code::PolicyChanged;
        } else if !(terms.needs.is_empty() && terms.asks_after.is_empty())
            && record.decision != Some(Verdict::Deny)
            && !has_unknown_marks
        {
            self.shown.entry(id).or_insert_with(|| assessment.reasons());
        }
        let is_about_budgets = |code: &Code| {
            matches!(code, Code::OverDailyCap | Code::OverBudget | Code::HumanApprovalRequired)
        };
        let may_be_over = is_about_budgets(code);
        let is_for_state =
            matches!(code, Code::Replay | Code::Revoked | Code::Rejected | Code::TooManyPending);
        let stands = is_for_state
            || answer == Code::HumanApprovalRequired
                && self.history.consents.claims_unknown(record)
            || has_unknown_marks && *code == Code::HumanApprovalRequired
            || *code == Code::ReadOnly && self.history.freezes.may_refuse(record, only_reads)
// A raise may be this owner's, and nothing is spent.
|| !knows_owners && *code != Code::Ok && self.history.tally.has_raises() && is_about_budgets(&answer)
|| may_be_over && !knows_owners && self.has_unowned_charges;
        self.compare(code, if stands { code } else { &answer })
    }

    fn compare(&mut self, recorded: &Code, answer: &Code) -> Checked {
        self.result.replayed += 1;
        if recorded == answer {
            Ok(())
        } else {
            Err(format!("it says {recorded}, but the answer is {answer}"))
        }
    }

    /// What can be said of a call that cannot be run, so that a forger gains little by hiding one.
    fn without_arguments(&self, record: &Record, policy: &Policy) -> Checked {
        let tool = record.tool.as_ref().and_then(|name| policy.manifest.tools.get(name));
        let (Some(tool), Some(Verdict::Allow)) = (tool, record.decision) else { return Ok(()) };
        let personal = &record.personal;
        let is_masked =
            personal.arguments.as_ref().is_some_and(|text| text.as_str().contains(MASK));
        let has_no_approval = self
            .approvals
            .get(&key(record.intent_id))
            .is_none_or(|a| a.as_ref().is_some_and(Vec::is_empty));
        Err(if !tool.only_reads() && self.history.freezes.are_on(record) {
            "the gate was frozen"
        } else if tool.always_asks()
            && has_no_approval
            && !self.history.consents.claims_unknown(record)
        {
            "nobody had approved it"
        } else if personal.erased.is_some() {
            return Ok(());
        } else if !is_masked || tool.secrets.is_empty() && record.previous_version.is_none() {
            "it allows a call that it does not show"
        } else if !tool.is_permitted_by(&personal.permissions) {
            "the user lacked the permission"
        } else {
            return Ok(());
        }
        .into())
    }

    fn operation(&mut self, record: &Record) -> Checked {
        let (id, personal) = (key(record.intent_id), &record.personal);
        if self.history.follow(record) != record.charges {
            return Err("its charges are not what the intent was charged".into());
        }
        match (record.event, record.decision, &record.reason_code) {
            (Event::Approve | Event::Reject, _, Some(_)) => return self.answer(record),
            _ if is_decision(record) || record.reason_code == Some(Code::Ok) => {
                return Err("it names no policy, or no call".into());
            }
            (_, Some(_), _) => {}
            (Event::PolicyActivate | Event::PolicyRollback, ..) => {
                self.active = record.policy_version;
                self.quiet_activation.get_or_insert(record.seq);
            }
            (Event::Settle, ..)
                if record.facts.is_some()
                    && !(self.history.is_spent(record)
                        && record.outcome == Some(Outcome::Done)) =>
            {
                return Err("it vouches for the result of a call that did not run".into());
            }
            (Event::Settle, ..) => match (self.unsettled.remove(&id), record.replaced_by) {
                (_, None) => {}
                (Some((open, approvals)), carried) if record.outcome == Some(Outcome::Failed) => {
                    self.open.insert(key(carried), open);
                    self.approvals.insert(key(carried), approvals);
                }
                _ => {
                    return Err("it keeps the approval of a call that ran, or that had none".into());
                }
            },
            (Event::Freeze, ..) if record.scope.is_none() => {
                self.open.retain(|_, open| open.only_reads)
            }
            (Event::Revoke, ..) => drop((self.open.remove(&id), self.approvals.remove(&id))),
            (Event::PasskeyAdd, ..) => self.signatures.enrol(record),
            (Event::Sign, ..) => return self.signatures.sign(record),
            (Event::PersonRemove, ..)
                if let Some(Some(approvals)) = self.approvals.get_mut(&id) =>
            {
                approvals.retain(|approval| {
                    personal.identity.as_ref().is_none_or(|removed| !approval.is_by(&removed.name))
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn answer(&mut self, record: &Record) -> Checked {
        let (id, personal) = (key(record.intent_id), &record.personal);
        if record.event == Event::Reject {
            self.open.remove(&id);
        }
        let Some(name) = &personal.actor else {
            self.approvals.insert(id, None);
            return Ok(());
        };
        let own = personal.approvers.iter().find(|approval| approval.is_by(name));
        let earlier = self.approvals.get(&id).cloned().unwrap_or(Some(Vec::new()));
        let is_new = |own: &Approval| earlier.is_some_and(|earlier| !earlier.contains(own));
        let claims_passkey =
            record.event == Event::Approve && own.is_some_and(|own| own.passkey && is_new(own));
        if !self.signatures.has_signed(name, record)? && claims_passkey {
            return Err("it claims a passkey, and holds no signature".into());
        }
        if let (Event::Approve, Some(own), Some(approvals)) =
            (record.event, own, self.approvals.entry(id).or_insert(Some(Vec::new())))
        {
            approvals.retain(|earlier| !earlier.is_by(name));
            approvals.push(own.clone());
        }
        Ok(())
    }
}
