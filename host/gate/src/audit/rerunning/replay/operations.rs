//! Takes in the records that decide no call: answers, outcomes, swaps and brakes.

use oncegate_core::{Approval, Code, Event, Outcome, Record};

use super::{Checked, Replay, require};
use crate::audit::rerunning::rerun::{is_decision, key};

impl Replay<'_> {
    pub(super) fn check_operation(&mut self, record: &Record) -> Checked {
        let id = key(record.intent_id);
        let returned = self.history.follow(record);
        require(returned == record.charges, "its charges are not what the intent was charged")?;
        if matches!(record.event, Event::Approve | Event::Reject) && record.reason_code.is_some() {
            return self.check_persons_answer(record);
        }
        if record.event == Event::Resend {
            let is_sent = record.reason_code == Some(Code::Ok);
            return require(
                !is_sent || self.history.is_spent(record),
                "it sends again a call that was never spent",
            );
        }
        let is_call = is_decision(record) || record.reason_code == Some(Code::Ok);
        require(!is_call, "it names no policy, or no call")?;
        match record.event {
            // It was refused, or only gave a token.
            _ if record.decision.is_some() => {}
            _ if record.is_swap() => {
                self.active = record.policy_version;
                self.quiet_activation.get_or_insert(record.seq);
            }
            Event::Settle => return self.check_settlement(record),
            Event::Freeze if record.scope.is_none() => self.open.retain(|_, open| open.only_reads),
            Event::Revoke => {
                self.open.remove(&id);
                self.approvals.remove(&id);
            }
            Event::PasskeyAdd => self.signatures.enrol(record),
            Event::Sign => return self.signatures.sign(record),
            Event::Retract if let Some(name) = &record.personal.actor => {
                self.drop_approval(record, name);
            }
            Event::PersonRemove if let Some(removed) = &record.personal.identity => {
                self.drop_approval(record, &removed.name);
            }
            _ => {}
        }
        Ok(())
    }

    fn drop_approval(&mut self, record: &Record, name: &str) {
        if let Some(Some(approvals)) = self.approvals.get_mut(&key(record.intent_id)) {
            approvals.retain(|approval| !approval.is_by(name));
        }
    }

    fn check_settlement(&mut self, record: &Record) -> Checked {
        let has_run = self.history.is_spent(record) && record.outcome == Some(Outcome::Done);
        require(
            record.facts.is_none() || has_run,
            "it vouches for the result of a call that did not run",
        )?;
        let approved = self.unsettled.remove(&key(record.intent_id));
        if record.replaced_by.is_some() {
            let (open, approvals) = approved
                .filter(|_| record.outcome == Some(Outcome::Failed))
                .ok_or("it keeps the approval of a call that ran, or that had none")?;
            self.open.insert(key(record.replaced_by), open);
            self.approvals.insert(key(record.replaced_by), approvals);
        }
        Ok(())
    }

    fn check_persons_answer(&mut self, record: &Record) -> Checked {
        let id = key(record.intent_id);
        if record.event == Event::Reject {
            self.open.remove(&id);
        }
        let Some(name) = &record.personal.actor else {
            self.approvals.insert(id, None);
            return Ok(());
        };
        let has_signed = self.signatures.has_signed(name, record)?;
        let earlier = self.approvals.entry(id).or_insert(Some(Vec::new()));
        let is_own = |approval: &&Approval| approval.is_by(name) && record.event == Event::Approve;
        if let (Some(own), Some(earlier)) = (record.personal.approvers.iter().find(is_own), earlier)
        {
            let claims_passkey = own.passkey && !earlier.contains(own);
            require(has_signed || !claims_passkey, "it claims a passkey, and holds no signature")?;
            earlier.retain(|approval| !approval.is_by(name));
            earlier.push(own.clone());
        }
        Ok(())
    }
}
