//! `redeem`: a token against the call that is about to run.
//!
//! The policy that recorded the intent says whether this is the same call, so a swap neither raises
//! a false mismatch nor hides a real one. The active policy says whether it may run.

use oncegate_core::arguments::differing_fields;
use oncegate_core::{Code, Decision, Intent, State, Terms, Tool};
use oncegate_ledger::Spend;
use oncegate_sandbox::Circumstances;

use super::arguments::Canonical;
use super::early_exit::{EarlyExit, refuse};
use super::evidence::Evidence;
use super::round::{Finding, Round};
use crate::keys::Verified;
use crate::model::Redemption;
use crate::policy::Policy;

impl Round<'_> {
    pub(super) async fn examine_redemption(
        self,
        redemption: &Redemption,
        active: &Policy,
        evidence: &mut Evidence<'_>,
    ) -> Result<Finding, EarlyExit> {
        evidence.record.personal.actor = Some(format!("{:.256}", redemption.agent));
        let (token, intent) = self.token_and_intent(redemption, evidence).await?;
        if let Some(intent) = intent.as_ref().filter(|intent| token.is_for(intent))
            && let Some(won) = self.won_with_token(redemption, intent, active, evidence)?
        {
            return Ok(won);
        }
        let intent = self.live_intent(&token, intent, redemption, evidence)?;
        let target = redemption.target.as_deref();
        evidence.note_attempt(redemption.attempt.as_deref())?;
        evidence.note_target(target)?;
        let tool = evidence.note_tool(active)?;
        require_same_tool_and_target(redemption, &intent, evidence)?;

        let now = evidence.record.ts;
        let circumstances =
            Circumstances { caller: &intent.caller, now, target, task: intent.task_id() };
        let terms = if intent.policy_version == active.version {
            let arguments = evidence.arguments()?;
            let mut evaluator = self.evaluator(active, &intent.tool, tool)?;
            let canonical = evidence.note_canonical(evaluator.read(&arguments, circumstances)?);
            if canonical.hash != intent.args_hash {
                return Err(different_arguments(&intent, evidence));
            }
            Some(evaluator.evaluate(canonical, circumstances)?)
        } else {
            self.across_a_swap(&intent, circumstances, active, tool, evidence)?
        };
        if let Some(terms) = &terms {
            evidence.record.risk = Some(terms.risk);
        }
        Ok(Finding::Spend(Box::new(Spend {
            id: intent.id,
            call_key: intent.call_key_on(target),
            judged_by: active.version,
            only_reads: tool.only_reads(),
            terms,
            executor: self.executor(redemption.attempt.as_deref()),
            record: evidence.to_record(),
        })))
    }

    /// Nothing in the token is believed, or recorded, before it is verified. Its names are never
    /// recorded, since they may have been erased: the intent has those that remain.
    async fn token_and_intent(
        self,
        redemption: &Redemption,
        evidence: &mut Evidence<'_>,
    ) -> Result<(Verified, Option<Intent>), EarlyExit> {
        let shared = &self.gate.shared;
        let token = shared.tokens.verify(&redemption.token, &shared.ledger, self.wait).await?;
        let mut token = token.ok_or_else(tampered)?;
        evidence.record.intent_id = Some(token.jti);

        let id = token.jti;
        let key_id = token.key_id.clone();
        let look =
            self.read(move |txn| Ok((txn.intent(id)?, txn.head().retired_keys.contains(&key_id))));
        let (intent, is_retired) = look.await?;
        token.is_retired = is_retired;
        evidence.record.task_id = intent.as_ref().and_then(Intent::task_id);
        match &intent {
            Some(intent) if !intent.is_erased() => {
                evidence.record.personal.acting_on_behalf_of = Some(intent.caller.user.clone());
            }
            Some(_) => {
                evidence.record.personal.actor = None;
                evidence.forget_raw_arguments();
            }
            None => evidence.forget_raw_arguments(),
        }
        Ok((token, intent))
    }

    /// The token's intent, if the token is still good and this executor may spend it for this agent.
    fn live_intent(
        self,
        token: &Verified,
        intent: Option<Intent>,
        redemption: &Redemption,
        evidence: &mut Evidence<'_>,
    ) -> Result<Intent, EarlyExit> {
        let has_ended = evidence.record.ts.unix_seconds() >= token.exp;
        if !has_ended {
            self.token_life(Some(token.exp.abs_diff(token.iat)))?;
        }
        // An intent that was pruned, or that another clock saw run out, stays dead.
        let Some(intent) =
            intent.filter(|intent| !has_ended && intent.state != State::Void(Code::Expired))
        else {
            return Err(refuse(Code::Expired, "the token has expired; propose the call again"));
        };
        if intent.is_erased() {
            let is_spent = matches!(intent.state, State::Spent { .. });
            let code = if is_spent { Code::Replay } else { Code::Revoked };
            return Err(refuse(code, "an operator has erased this token's intent"));
        }
        // Even a stolen signing key cannot stretch an intent, or stand in for an approval.
        if !token.is_for(&intent) || matches!(intent.state, State::Pending | State::Approved) {
            return Err(tampered());
        }
        if redemption.agent != intent.caller.agent {
            return Err(refuse(Code::WrongAgent, "the token was issued to another agent"));
        }
        evidence.record.set_caller(&intent.caller);
        self.gate
            .actor
            .may_use(&intent)
            .map_err(|message| refuse(Code::PermissionDenied, message))?;
        Ok(intent)
    }

    /// Compares and evaluates the call under two policies. `None` if the active one spells the call differently.
    fn across_a_swap(
        self,
        intent: &Intent,
        circumstances: Circumstances<'_>,
        active: &Policy,
        tool: &Tool,
        evidence: &mut Evidence<'_>,
    ) -> Result<Option<Terms>, EarlyExit> {
        let arguments = &evidence.arguments()?;
        evidence.record.previous_version = Some(intent.policy_version);
        let earlier = self.gate.policy_for(self.wait, intent.policy_version)?;
        let Some(earlier_tool) = earlier.manifest.tools.get(&intent.tool) else {
            return Err(refuse(Code::PolicyFault, "the token's policy lost its tool"));
        };
        evidence.guard_secrets(earlier_tool);

        let before = self
            .evaluator(&earlier, &intent.tool, earlier_tool)?
            .canonicalize(arguments, &tool.secrets);
        let mut evaluator = self.evaluator(active, &intent.tool, tool)?;
        let now = evaluator.canonicalize(arguments, &earlier_tool.secrets);
        let is_fault = |result: &Result<Canonical, EarlyExit>| match result {
            Err(EarlyExit::Refused(decision)) => decision.code == Code::PolicyFault,
            other => other.is_err(),
        };

        let approved = match (before, now) {
            (before, _) if is_fault(&before) => return before.map(|_| None),
            (Ok(before), _) if before.hash != intent.args_hash => {
                evidence.note_canonical(before);
                return Err(different_arguments(intent, evidence));
            }
            (_, now) if is_fault(&now) => return now.map(|_| None),
            (Ok(before), Ok(now)) if before.text == now.text => now,
            (Ok(before), _) => {
                evidence.note_canonical(before);
                return Ok(None);
            }
            // Only the active policy reads this spelling, and it reads the approved text.
            (Err(_), Ok(now)) if now.hash == intent.args_hash => now,
            (Err(_), Ok(now)) => {
                evidence.note_canonical(now);
                return Err(different_arguments(intent, evidence));
            }
            (Err(_), Err(refusal)) => return Err(refusal),
        };
        evaluator.evaluate(evidence.note_canonical(approved), circumstances).map(Some)
    }
}

fn require_same_tool_and_target(
    redemption: &Redemption,
    intent: &Intent,
    evidence: &mut Evidence<'_>,
) -> Result<(), EarlyExit> {
    let message = match &intent.target {
        _ if redemption.tool != intent.tool => {
            evidence.record.personal.approved_tool = Some(intent.tool.clone());
            format!("the token is for the tool `{}`", intent.tool)
        }
        _ if redemption.target == intent.target => return Ok(()),
        Some(target) => format!("the token is only for the target `{target}`"),
        None if intent.task.is_some() => "the token is for a call that names no target".into(),
        None => return Ok(()),
    };
    Err(mismatch(message, Vec::new(), intent, evidence))
}

fn tampered() -> EarlyExit {
    refuse(Code::IntentTampered, "this is not a token that this gate signed")
}

fn different_arguments(intent: &Intent, evidence: &mut Evidence<'_>) -> EarlyExit {
    let both = intent.arguments.as_ref().zip(evidence.record.personal.arguments.as_ref());
    let fields =
        both.map(|(approved, shown)| differing_fields(approved, shown)).unwrap_or_default();
    let names: Vec<_> = fields.iter().map(|field| format!("`{field}`")).collect();
    let message =
        format!("this is not the call that was approved: it differs in {}", names.join(", "));
    mismatch(message, fields, intent, evidence)
}

fn mismatch(
    message: String,
    fields: Vec<String>,
    intent: &Intent,
    evidence: &mut Evidence<'_>,
) -> EarlyExit {
    evidence.record.personal.approved_arguments.clone_from(&intent.arguments);
    evidence.record.personal.approved_target.clone_from(&intent.target);
    let mut decision = Decision::new(Code::IntentMismatch, message);
    decision.fields = fields;
    EarlyExit::Refused(Box::new(decision))
}
