//! Edit, then approve: a request is rejected, and another call takes its place, in one commit.

use oncegate_core::{
    Agreed, Approval, Code, Decision, Event, Intent, IntentId, Record, Replacement, State, Terms,
    assess,
};

use crate::rules::calls::note_asks;
use crate::rules::{Ruling, read_only};
use crate::{Error, Result, Txn};

/// A message quotes arguments up to this size.
const QUOTED_BYTES_MAX: usize = 2048;

/// Edited arguments that the policy has not refused.
pub struct Edit {
    /// The request that they replace.
    pub replaces: IntentId,
    /// A new, pending intent for the same caller.
    pub intent: Intent,
    /// What the policy demands of it.
    pub terms: Terms,
    /// The audit record of its proposal, without the answer.
    pub record: Record,
}

impl Txn<'_> {
    /// Answers for the edited call. If that is a refusal, nothing has changed. `answer` is the record
    /// of the person's approval.
    pub fn edit(&mut self, edit: &Edit, person: &Approval, answer: &Record) -> Result<Ruling> {
        let (mut intent, terms) = (edit.intent.clone(), &edit.terms);
        self.require_active(intent.policy_version)?;
        let person = &self.within_membership(person)?;
        let mut old = self.request_for(edit.replaces, person)?;
        let arguments = intent.arguments.clone().filter(|_| intent.args_hash != old.args_hash);
        let unchanged = || {
            Error::Conflict("these are the request's own arguments; approve it with no edit".into())
        };
        let arguments = arguments.ok_or_else(unchanged)?;
        // Two requests for one call would let an approval of one hide a rejection of the other.
        let same_call = self.same_call(&intent.call_key())?;
        if let Some(twin) = same_call.iter().find(|other| other.state == State::Pending) {
            let message =
                format!("the edited call already waits as {}; answer that request", twin.id);
            return Err(Error::Conflict(message));
        }
        if !intent.only_reads && self.is_frozen_for(&intent)? {
            return Ok(Ruling { decision: read_only(), intent });
        }
        let task = intent.task_id().map(|id| self.task(id)).transpose()?.flatten();
        let (facts, balances) = (
            self.task_facts(task.as_ref(), terms)?,
            self.balances(&terms.charges, edit.record.ts)?,
        );
        let nobody = Agreed { user: &old.caller.user, approvals: &[], overruns: None, grants: &[] };
        let assessment = assess(terms, &facts, &balances, nobody);
        if let Some(obstacle) = assessment.refused_by {
            return Ok(Ruling { decision: balances.attach(obstacle.refusal()), intent });
        }

        note_asks(&mut intent, terms, &assessment);
        intent.deadline = edit.record.ts.plus_seconds(self.options.approval_seconds);
        (intent.request.replaces, intent.request.filed_by) =
            (Some(old.id), old.request.filed_by.clone());
        let needs_nobody = assessment.asks.is_empty();
        if needs_nobody {
            // It is still a person's answer, which the indexes and the pages follow.
            intent.ask = Some("a person has edited it".into());
        }
        self.save(&mut intent)?;
        let mut record = edit.record.clone();
        (record.risk, record.personal.needs) =
            (Some(assessment.risk), facts.to_records(&terms.needs));
        record.overruns = assessment.overruns();
        let code = if needs_nobody { Code::ApprovedByPolicy } else { Code::HumanApprovalRequired };
        self.conclude(record, Decision::new(code, ""), intent.clone())?;

        let has_new_reason = intent.asks.iter().any(|reason| !old.asks.contains(reason));
        let mut rejection = answer.clone();
        (rejection.event, rejection.replaced_by) = (Event::Reject, Some(intent.id));
        old.request.replacement = Some(Replacement::new(intent.id, arguments));
        self.reject(old, person, "", rejection)?;

        let may_count = intent.quorum.admits(person, &intent.caller.user).is_ok();
        if !needs_nobody && (has_new_reason || !may_count) {
            return Ok(Ruling { decision: self.standing(&intent), intent });
        }
        intent.approvals.push(Approval { credential: self.credential(), ..person.clone() });
        let is_enough = needs_nobody || intent.meets(&intent.quorum);
        self.after_approval(intent, is_enough, answer)
    }
}

/// The answer to the call that was edited. It is never an allow, since a program might then run its
/// own arguments.
pub(crate) fn replaced(replacement: &Replacement) -> Decision {
    let arguments = match replacement.arguments.as_str() {
        text if text.len() <= QUOTED_BYTES_MAX => format!("these arguments: {text}"),
        _ => "the arguments in `replacement`".into(),
    };
    let message =
        format!("a person has edited this call, so do not try it again; make it with {arguments}");
    let mut decision = Decision::new(Code::Rejected, message);
    decision.replacement = Some(replacement.clone());
    decision
}
