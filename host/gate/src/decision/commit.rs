//! Takes a finding to the ledger, and adds the token to its ruling.

use oncegate_core::{Code, Decision, Record, State, Verdict};
use oncegate_ledger::{self as ledger, Refusal, Ruling, Wait};

use super::evidence::Evidence;
use super::refused::keep_only_the_fault;
use super::round::{Finding, Refused, Round};
use crate::gate::Gate;

impl Round<'_> {
    pub(super) async fn commit(
        self,
        finding: Finding,
        evidence: &Evidence<'_>,
    ) -> ledger::Result<Decision> {
        let ruling = match finding {
            Finding::Proposal(proposal) => self.apply(move |txn| txn.propose(&proposal)).await?,
            Finding::Spend(spend) => self.apply(move |txn| txn.redeem(&spend)).await?,
            Finding::Repeat(repeat) => self.apply(move |txn| txn.repeat(&repeat)).await?,
            Finding::Refusal(refused) => {
                let Refused { decision, repeats, shown } = *refused;
                let mut record = evidence.to_record();
                record.set_decision(&decision);
                evidence.drop_quotations(&mut record);
                keep_only_the_fault(&mut record, &decision);
                let refusal = Refusal { record, judged_by: self.version, repeats, shown };
                match self.apply(move |txn| txn.refuse(&refusal)).await? {
                    Some(ruling) => ruling,
                    None => return Ok(self.announce_refusal(decision, &evidence.record)),
                }
            }
        };
        if !self.is_dry_run {
            return Ok(self.gate.sign(ruling, &evidence.record, self.wait).await);
        }
        let Ruling { mut decision, intent } = ruling;
        decision.intent_id = Some(intent.id).filter(|id| Some(*id) != evidence.record.intent_id);
        decision.expires_at = None;
        Ok(decision)
    }

    fn announce_refusal(self, mut decision: Decision, record: &Record) -> Decision {
        decision.intent_id = record.intent_id.filter(|_| !self.is_dry_run);
        let intent_id = decision.intent_id.map(tracing::field::display);
        let tool = &record.tool;
        match decision.code {
            Code::IntentMismatch => {
                let agent = &record.personal.actor;
                tracing::warn!(event = "intent_mismatch", intent_id, tool, agent, fields = ?decision.fields);
            }
            Code::PolicyFault => {
                tracing::error!(event = "policy_fault", tool, error = decision.message)
            }
            _ => {}
        }
        decision
    }
}

impl Gate {
    /// Adds the token to a ruling whose intent is issued.
    pub(super) async fn sign(&self, ruling: Ruling, record: &Record, wait: Wait) -> Decision {
        let Ruling { mut decision, intent } = ruling;
        if let (State::Issued { at }, Verdict::Allow) = (&intent.state, decision.verdict) {
            match self.shared.tokens.sign(&intent, *at, wait).await {
                Ok(token) => decision.token = Some(token),
                Err(error) => {
                    tracing::error!(event = "unavailable", %error);
                    decision =
                        Decision::new(Code::Unavailable, format!("the signer failed: {error}"));
                    let id = intent.id;
                    let record = record.clone();
                    let refusal = decision.clone();
                    // The answer is a refusal whether or not this is recorded too.
                    _ = self
                        .ledger()
                        .commit_async(wait, move |txn| txn.not_signed(id, &record, &refusal))
                        .await;
                }
            }
        }
        decision.intent_id = Some(intent.id);
        decision
    }
}
