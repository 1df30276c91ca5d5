//! Holds the record of a call against its module's terms and the records before it.

use std::sync::Arc;

use oncegate_core::arguments::MASK;
use oncegate_core::{Code, Event, Record, TaskFacts, TaskId, Terms, Tool, Verdict};

use super::{Checked, Open, Replay, require, start_of};
use crate::audit::rerunning::rerun::{Rerun, caller, key, verdict};
use crate::policy::Policy;

impl Replay<'_> {
    pub(super) fn check_decision(
        &mut self,
        record: &Record,
        policy: &Arc<Policy>,
        rerun: Rerun,
    ) -> Checked {
        let code = record.reason_code.clone().unwrap_or(Code::Unavailable);
        let tool = record.tool.as_ref().and_then(|name| policy.manifest.tools.get(name));
        let marks = match &rerun {
            Rerun::Terms { terms, .. } => terms.sets_marks.clone(),
            _ => record.marks.clone(),
        };
        self.note_approval_by_issue(record);
        self.notice_task_rules(record, policy);
        let answered = self.check_claims(record, &code).and_then(|()| {
            require(code != Code::Ok || marks == record.marks, "its marks are not the module's")?;
            self.check_answer(record, &code, tool, rerun)
        });
        if code != Code::Ok {
            self.note_open(record, tool);
            return answered;
        }
        let spent_once = self.check_single_use(record);
        let id = key(record.intent_id);
        let approvals = self.approvals.remove(&id);
        let is_approved = approvals.is_some();
        if let Some(approved) = self.open.remove(&id).zip(approvals) {
            self.unsettled.insert(id, approved);
        }
        self.shown.remove(&id);
        self.history.spend(record, &record.charges, policy);
        self.history.tasks.set_marks(record, &marks);
        require(
            record.facts.is_none() || is_approved,
            "it vouches for values that nobody had approved",
        )?;
        answered.and(spent_once)
    }

    /// What it says of its task, its grant, its policy and its verdict.
    fn check_claims(&self, record: &Record, code: &Code) -> Checked {
        if record.decision != Some(Verdict::Deny) {
            require(
                self.history.tasks.admits(record),
                "its task had not begun, had ended, or is another's",
            )?;
        }
        if record.grant_id.is_some() && record.decision == Some(Verdict::Allow) {
            let difference =
                "its grant was never given for this tool, had ended, or had no call left";
            require(self.history.consents.claims_live(record), difference)?;
        }
        if *code != Code::Unavailable {
            require(self.active == record.policy_version, "its policy was not the active one")?;
        }
        if record.decision != Some(verdict(code)) {
            return Err(format!("its verdict is not that of {code}"));
        }
        Ok(())
    }

    fn check_answer(
        &mut self,
        record: &Record,
        code: &Code,
        tool: Option<&Tool>,
        rerun: Rerun,
    ) -> Checked {
        let answer = match rerun {
            Rerun::Skipped(count) => {
                *count(&mut self.result.skipped) += 1;
                self.has_unowned_charges |= !record.charges.is_empty();
                return tool.map_or(Ok(()), |tool| self.check_without_arguments(record, tool));
            }
            Rerun::Refused(_) | Rerun::Terms { is_canonical: false, .. }
                if self.was_answered_by_its_intent(record, code) =>
            {
                code.clone()
            }
            Rerun::Refused(refusal) => refusal,
            Rerun::Terms { is_canonical: false, .. } if record.personal.arguments.is_some() => {
                return Err(
                    "its arguments are not canonical, or are not what its hash is of".into()
                );
            }
            Rerun::Terms { terms, only_reads, .. } => {
                self.answer(record, code, *terms, only_reads)?
            }
        };
        self.result.replayed += 1;
        if *code != answer {
            return Err(format!("it says {code}, but the answer is {answer}"));
        }
        Ok(())
    }

    /// An attempt that has won is told so, and a token that cannot run anyway is told why, whatever
    /// the active policy makes of the call.
    fn was_answered_by_its_intent(&self, record: &Record, code: &Code) -> bool {
        let is_across_swap = record.previous_version.is_some();
        match code {
            Code::Replay => self.history.is_spent(record),
            Code::Revoked | Code::Rejected => is_across_swap,
            Code::ReadOnly => is_across_swap && self.history.freezes.may_refuse(record, false),
            _ => false,
        }
    }

    /// What the gate answers a call with these terms, or else `code` where the log says too little.
    fn answer(
        &mut self,
        record: &Record,
        code: &Code,
        mut terms: Terms,
        only_reads: bool,
    ) -> Result<Code, String> {
        let id = key(record.intent_id);
        let knows_owners = self.use_the_gates_owners(record, &mut terms);
        if *code == Code::Ok {
            let debits = terms.charges.iter().map(|charge| &charge.debit);
            require(debits.eq(&record.charges), "its charges are not the module's")?;
        }
        let approvals = match self.approvals.get(&id) {
            Some(Some(approvals)) => approvals,
            Some(None) => &record.personal.approvers,
            None => &Vec::new(),
        };
        let overruns = match record.decision {
            // The first release let an approval cover any overrun.
            Some(Verdict::Allow) if !self.has_second_release => None,
            Some(Verdict::Allow) => self.history.consents.shown_overruns(record),
            _ => Some(&[][..]),
        };
        let facts = self.task_facts(record, &terms)?;
        let assessment = self.history.assess(record, &terms, &facts, approvals, overruns);
        let mut answer = self.history.answer(record, &assessment, only_reads);
        let has_unknown_marks =
            terms.reads_marks() && self.history.tasks.may_have_unknown_marks(record);
        if answer == Code::Ok
            && self.shown.get(&id).is_some_and(|shown| assessment.goes_beyond(shown))
        {
            answer = Code::PolicyChanged;
        }
        if record.decision != Some(Verdict::Deny) {
            self.history.consents.note_request(record, &terms, &assessment);
            let depends_on_task = !terms.needs.is_empty() || terms.reads_marks();
            if depends_on_task && !has_unknown_marks {
                self.shown.entry(id).or_insert_with(|| assessment.reasons());
            }
        }

        let may_be_right = match code {
            // No record says that an intent has been closed by a brake or by time, or how many wait.
            Code::Replay | Code::Revoked | Code::Rejected | Code::TooManyPending => true,
            Code::ReadOnly if self.history.freezes.may_refuse(record, only_reads) => true,
            Code::HumanApprovalRequired if has_unknown_marks => true,
            _ if answer == Code::HumanApprovalRequired
                && self.history.consents.claims_unknown(record) =>
            {
                true
            }
            _ => !knows_owners && self.unknown_owner_may_explain(code, &answer),
        };
        Ok(if may_be_right { code.clone() } else { answer })
    }

    /// The owner may have spent in a call that could not be run, or have been given a raise.
    fn unknown_owner_may_explain(&self, code: &Code, answer: &Code) -> bool {
        let is_about_budgets = |code: &Code| {
            matches!(code, Code::OverDailyCap | Code::OverBudget | Code::HumanApprovalRequired)
        };
        let may_have_less = self.has_unowned_charges && is_about_budgets(code);
        let may_have_more = self.history.tally.has_raises() && is_about_budgets(answer);
        may_have_less || may_have_more && *code != Code::Ok
    }

    /// Puts the gate's key for each owner in place of this run's, and says whether all are known.
    fn use_the_gates_owners(&mut self, record: &Record, terms: &mut Terms) -> bool {
        for (charge, recorded) in terms.charges.iter().zip(&record.charges) {
            self.owners.entry(start_of(charge.debit.owner)).or_insert(recorded.owner);
        }
        let has_earlier_counters = self.history.format_3_seq != Some(1);
        let mut knows_all = true;
        for charge in &mut terms.charges {
            match self.owners.get(&start_of(charge.debit.owner)) {
                Some(owner) => charge.debit.owner = *owner,
                None => knows_all = false,
            }
            let known = Vec::from_iter(
                charge.spellings.iter().filter_map(|own| self.owners.get(&start_of(*own)).copied()),
            );
            knows_all &= !has_earlier_counters || known.len() == charge.spellings.len();
            charge.spellings = known;
        }
        knows_all
    }

    /// What vouched for a need is taken from the record, if it names an earlier one of its task.
    fn task_facts(&self, record: &Record, terms: &Terms) -> Result<TaskFacts, String> {
        let tasks = &self.history.tasks;
        let mut vouched_by = Vec::new();
        for (need, said) in terms.needs.iter().zip(&record.personal.needs) {
            require(
                need.field == said.field && need.kind == said.kind,
                "its needs are not the module's",
            )?;
            if let Some(seq) = said.vouched_by
                && tasks.voucher(record, seq).is_none()
            {
                return Err(format!("record {seq} does not vouch for anything in its task"));
            }
            vouched_by.push(said.vouched_by);
        }
        Ok(TaskFacts { vouched_by, unset_marks: tasks.unset_marks(record, terms) })
    }

    /// What can be said of a call that cannot be run, so that a forger gains little by hiding one.
    fn check_without_arguments(&self, record: &Record, tool: &Tool) -> Checked {
        if record.decision != Some(Verdict::Allow) {
            return Ok(());
        }
        require(tool.only_reads() || !self.history.freezes.are_on(record), "the gate was frozen")?;
        let may_be_approved = match self.approvals.get(&key(record.intent_id)) {
            Some(Some(approvals)) => !approvals.is_empty(),
            Some(None) => true,
            None => false,
        };
        if tool.always_asks() {
            require(
                may_be_approved || self.history.consents.claims_unknown(record),
                "nobody had approved it",
            )?;
        }
        let personal = &record.personal;
        if personal.erased.is_some() {
            return Ok(());
        }
        let is_masked =
            personal.arguments.as_ref().is_some_and(|text| text.as_str().contains(MASK));
        let may_have_secrets = !tool.secrets.is_empty() || record.previous_version.is_some();
        require(is_masked && may_have_secrets, "it allows a call that it does not show")?;
        require(tool.is_permitted_by(&personal.permissions), "the user lacked the permission")
    }

    fn check_single_use(&self, record: &Record) -> Checked {
        require(!self.history.is_spent(record), "its intent had already been spent")?;
        let Some(open) = self.open.get(&key(record.intent_id)) else {
            let is_new = record.event == Event::Authorize
                && record.intent_id.is_some_and(|id| id.time() == record.ts);
            return require(is_new, "its intent was never proposed, or had been closed");
        };
        require(
            open.only_reads || !self.history.freezes.came_after(record, open.seq),
            "a freeze had voided its intent",
        )?;
        // Across a swap that marks a field secret, one call has two hashes.
        require(
            answers_for(open, record) || record.previous_version.is_some(),
            "it is not the call that was proposed",
        )
    }

    fn note_open(&mut self, record: &Record, tool: Option<&Tool>) {
        if record.decision != Some(Verdict::Deny)
            && record.event != Event::Redeem
            && !self.history.is_spent(record)
        {
            self.open.entry(key(record.intent_id)).or_insert(Open {
                seq: record.seq,
                call: call_key(record, record.personal.target.as_deref(), record.task_id),
                only_reads: tool.is_some_and(Tool::only_reads),
            });
        }
    }

    /// An `issue` brings its user's approval, and nobody else's.
    fn note_approval_by_issue(&mut self, record: &Record) {
        let id = key(record.intent_id);
        if record.event != Event::Issue
            || record.decision == Some(Verdict::Deny)
            || self.open.contains_key(&id)
        {
            return;
        }
        let personal = &record.personal;
        let user = personal.acting_on_behalf_of.as_deref().unwrap_or_default();
        let own = personal.approvers.iter().find(|approval| {
            approval.is_by(user) && approval.groups.is_empty() && !approval.passkey
        });
        self.approvals.insert(id, personal.erased.is_none().then(|| Vec::from_iter(own.cloned())));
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
}

/// An intent that was proposed with no target and no task may be spent on any.
fn answers_for(open: &Open, spend: &Record) -> bool {
    let (Some(own), Some(anywhere)) = (open.call, call_key(spend, None, None)) else { return true };
    own == anywhere || Some(own) == call_key(spend, spend.personal.target.as_deref(), spend.task_id)
}

/// The start of the key of a record's call, unless the record is erased.
fn call_key(record: &Record, target: Option<&str>, task: Option<TaskId>) -> Option<[u8; 16]> {
    let key =
        caller(record).call_key_on(target, record.tool.as_ref()?, &record.personal.args_hash?);
    TaskId::scope(task, key).0.first_chunk().copied()
}
