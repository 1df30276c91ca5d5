//! Takes a decision to the ledger, and adds its token.

use oncegate_core::{Code, Decision, Digest, Record, State, Verdict};
use oncegate_ledger::{self as ledger, Refusal, Ruling, Txn, Wait};

use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::Actor;

impl Gate {
    /// Commits `rule`, or for `check` only tries it. Every decision comes through here.
    pub(super) async fn apply<T: Send + 'static>(
        &self,
        progress: &CallProgress<'_>,
        rule: impl Fn(&mut Txn<'_>) -> ledger::Result<T> + Send + Sync + 'static,
    ) -> ledger::Result<T> {
        let Actor { api_key, valid_until, task, .. } = self.actor;
        let ledger = self.ledger();
        let rule = move |txn: &mut Txn<'_>| {
            if let Some(end) = valid_until {
                txn.require_before(end)?;
            }
            match (&api_key, task) {
                (Some(hash), Some(task)) => {
                    txn.task_with_key(task, hash)?.ok_or(ledger::Error::CredentialLapsed)?;
                }
                (Some(hash), None) => txn.require_api_key(hash)?,
                (None, _) => {}
            }
            rule(txn)
        };
        if progress.dry_run {
            ledger.read_async(progress.wait, rule).await
        } else {
            ledger.commit_async(progress.wait, rule).await
        }
    }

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
                    let (id, record, refusal) = (intent.id, record.clone(), decision.clone());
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

    pub(super) async fn announce(&self, ruling: Ruling, progress: &CallProgress<'_>) -> Decision {
        if !progress.dry_run {
            return self.sign(ruling, &progress.record, progress.wait).await;
        }
        let Ruling { mut decision, intent } = ruling;
        decision.intent_id = Some(intent.id).filter(|id| Some(*id) != progress.record.intent_id);
        decision.expires_at = None;
        decision
    }

    pub(super) async fn record_refusal(
        &self,
        mut decision: Decision,
        progress: &CallProgress<'_>,
        version: Digest,
    ) -> ledger::Result<Decision> {
        let mut record = progress.to_record(self.settings());
        record.set_decision(&decision);
        let (shown, expired) = (progress.shown.clone(), progress.expired);
        let refusal = Refusal {
            record,
            judged_by: version,
            shown,
            attempt_check: progress.attempt_check.clone(),
            call_id_check: progress.call_id_check.clone(),
            expired,
        };
        if let Some(ruling) = self.apply(progress, move |txn| txn.refuse(&refusal)).await? {
            return Ok(self.announce(ruling, progress).await);
        }

        decision.intent_id = progress.record.intent_id.filter(|_| !progress.dry_run);
        let (intent_id, tool) =
            (decision.intent_id.map(tracing::field::display), &progress.record.tool);
        match decision.code {
            Code::IntentMismatch => {
                let (agent, fields) = (&progress.record.personal.actor, &decision.fields);
                tracing::warn!(event = "intent_mismatch", intent_id, tool, agent, ?fields);
            }
            Code::PolicyFault => {
                tracing::error!(event = "policy_fault", tool, error = decision.message)
            }
            _ => {}
        }
        Ok(decision)
    }
}
