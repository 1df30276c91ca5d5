//! `redeem`: a token against the call that is about to run.
//!
//! The policy that recorded the intent says whether this is the same call, so a swap neither raises
//! a false mismatch nor hides a real one. The active policy says whether it may run.

use oncegate_core::arguments::differing_fields;
use oncegate_core::{Code, Decision, Intent, State, Terms, Tool};
use oncegate_ledger::{Ruling, Spend};
use oncegate_sandbox::Circumstances;

use super::arguments::{Arguments, Canonical};
use super::early_exit::{EarlyExit, refuse};
use super::evaluator::Evaluator;
use super::inputs::note_target;
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::keys::Verified;
use crate::model::Redemption;
use crate::policy::Policy;

impl Gate {
    pub(super) async fn rule_on_redemption(
        &self,
        redemption: &Redemption,
        progress: &mut CallProgress<'_>,
        active: &Policy,
    ) -> Result<Ruling, EarlyExit> {
        progress.record.personal.actor = Some(format!("{:.256}", redemption.agent));
        let (token, intent) = self.token_and_intent(redemption, progress).await?;
        if let Some(intent) = &intent
            && token.is_for(intent)
            && let Some(ruling) =
                self.repeated_redemption(redemption, intent, active, progress).await?
        {
            return Ok(ruling);
        }
        let intent = self.live_intent(&token, intent, redemption, progress)?;
        let executor = self.executor(redemption.attempt.as_ref(), progress)?;

        note_target(redemption.target.as_ref(), progress)?;

        let tool = progress.tool(active)?;
        if redemption.tool != intent.tool {
            let message = format!("the token is for the tool `{}`", intent.tool);
            progress.record.personal.approved_tool = Some(intent.tool.clone());
            return Err(mismatch(message, Vec::new(), &intent, progress));
        }
        if let Some(target) = &intent.target
            && redemption.target != intent.target
        {
            let message = format!("the token is only for the target `{target}`");
            return Err(mismatch(message, Vec::new(), &intent, progress));
        }
        if intent.task.is_some() && redemption.target != intent.target {
            let message = "the token is for a call that names no target".into();
            return Err(mismatch(message, Vec::new(), &intent, progress));
        }
        let circumstances = Circumstances {
            caller: &intent.caller,
            now: progress.record.ts,
            target: redemption.target.as_deref(),
            task: intent.task_id(),
        };
        let arguments = progress.arguments(self.settings())?;
        let terms = if intent.policy_version == active.version {
            let mut evaluator =
                Evaluator::new(self.environment(progress.wait), active, &intent.tool, tool)?;
            let canonical = progress.reached(evaluator.read(&arguments, circumstances)?);
            if canonical.hash != intent.args_hash {
                return Err(different_arguments(&intent, progress));
            }
            Some(evaluator.evaluate(canonical, circumstances)?)
        } else {
            self.across_a_swap(&intent, (&arguments, circumstances), (active, tool), progress)?
        };
        progress.record.risk = terms.as_ref().map(|terms| terms.risk).or(progress.record.risk);

        let (judged_by, only_reads) = (active.version, tool.only_reads());
        let record = progress.to_record(self.settings());
        let call_key = intent.call_key_on(redemption.target.as_deref());
        let spend =
            Spend { id: intent.id, call_key, judged_by, only_reads, terms, executor, record };
        Ok(self.apply(progress, move |txn| txn.redeem(&spend)).await?)
    }

    /// Nothing in the token is believed, or recorded, before it is verified. Its names are never
    /// recorded, since they may have been erased: the intent has those that remain.
    async fn token_and_intent(
        &self,
        redemption: &Redemption,
        progress: &mut CallProgress<'_>,
    ) -> Result<(Verified, Option<Intent>), EarlyExit> {
        let ledger = &self.shared.ledger;
        let token = self.shared.tokens.verify(&redemption.token, ledger, progress.wait).await?;
        let mut token = token.ok_or_else(tampered)?;
        progress.record.intent_id = Some(token.jti);

        let (id, key_id) = (token.jti, token.key_id.clone());
        let look = ledger.read_async(progress.wait, move |txn| {
            Ok((txn.intent(id)?, txn.head().retired_keys.contains(&key_id)))
        });
        let (intent, is_retired) = look.await?;
        token.is_retired = is_retired;
        progress.record.task_id = intent.as_ref().and_then(Intent::task_id);
        match &intent {
            Some(intent) if !intent.is_erased() => {
                progress.record.personal.acting_on_behalf_of = Some(intent.caller.user.clone());
            }
            Some(_) => (progress.record.personal.actor, progress.keep_raw) = (None, false),
            None => progress.keep_raw = false,
        }
        Ok((token, intent))
    }

    /// The token's intent, if the token is still good and this executor may spend it for this agent.
    fn live_intent(
        &self,
        token: &Verified,
        intent: Option<Intent>,
        redemption: &Redemption,
        progress: &mut CallProgress<'_>,
    ) -> Result<Intent, EarlyExit> {
        let has_ended = progress.record.ts.unix_seconds() >= token.exp;
        if !has_ended {
            self.token_life(Some(token.exp.abs_diff(token.iat)))?;
        }
        // An intent that was pruned, or that another clock saw run out, stays dead.
        let Some(intent) =
            intent.filter(|intent| !has_ended && intent.state != State::Void(Code::Expired))
        else {
            progress.expired = Some(token.jti);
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
        progress.record.set_caller(&intent.caller);
        self.actor.may_use(&intent).map_err(|message| refuse(Code::PermissionDenied, message))?;
        Ok(intent)
    }

    /// Compares and evaluates the call under two policies. `None` if the active one spells the call differently.
    fn across_a_swap(
        &self,
        intent: &Intent,
        (arguments, circumstances): (&Arguments<'_>, Circumstances<'_>),
        (active, tool): (&Policy, &Tool),
        progress: &mut CallProgress<'_>,
    ) -> Result<Option<Terms>, EarlyExit> {
        progress.record.previous_version = Some(intent.policy_version);
        let earlier = self.policy_for(progress.wait, intent.policy_version)?;
        let earlier_tool = earlier.manifest.tools.get(&intent.tool);
        progress.guard_secrets(earlier_tool);
        let earlier_tool = earlier_tool
            .ok_or_else(|| refuse(Code::PolicyFault, "the token's policy lost its tool"))?;

        let before =
            Evaluator::new(self.environment(progress.wait), &earlier, &intent.tool, earlier_tool)?
                .canonicalize(arguments, &tool.secrets);
        let mut evaluator =
            Evaluator::new(self.environment(progress.wait), active, &intent.tool, tool)?;
        let now = evaluator.canonicalize(arguments, &earlier_tool.secrets);
        let is_fault = |result: &Result<Canonical, EarlyExit>| match result {
            Err(EarlyExit::Refused(decision)) => decision.code == Code::PolicyFault,
            other => other.is_err(),
        };

        let approved = match (before, now) {
            (before, _) if is_fault(&before) => return before.map(|_| None),
            (Ok(before), _) if before.hash != intent.args_hash => {
                progress.reached(before);
                return Err(different_arguments(intent, progress));
            }
            (_, now) if is_fault(&now) => return now.map(|_| None),
            (Ok(before), Ok(now)) if before.text == now.text => now,
            (Ok(before), _) => {
                progress.reached(before);
                return Ok(None);
            }
            // Only the active policy reads this spelling, and it reads the approved text.
            (Err(_), Ok(now)) if now.hash == intent.args_hash => now,
            (Err(_), Ok(now)) => {
                progress.reached(now);
                return Err(different_arguments(intent, progress));
            }
            (Err(_), Err(refusal)) => return Err(refusal),
        };
        evaluator.evaluate(progress.reached(approved), circumstances).map(Some)
    }
}

fn tampered() -> EarlyExit {
    refuse(Code::IntentTampered, "this is not a token that this gate signed")
}

fn different_arguments(intent: &Intent, progress: &mut CallProgress<'_>) -> EarlyExit {
    let both = intent.arguments.as_ref().zip(progress.record.personal.arguments.as_ref());
    let fields =
        both.map(|(approved, shown)| differing_fields(approved, shown)).unwrap_or_default();
    let names: Vec<_> = fields.iter().map(|field| format!("`{field}`")).collect();
    let message =
        format!("this is not the call that was approved: it differs in {}", names.join(", "));
    mismatch(message, fields, intent, progress)
}

fn mismatch(
    message: String,
    fields: Vec<String>,
    intent: &Intent,
    progress: &mut CallProgress<'_>,
) -> EarlyExit {
    progress.record.personal.approved_arguments.clone_from(&intent.arguments);
    progress.record.personal.approved_target.clone_from(&intent.target);
    let mut decision = Decision::new(Code::IntentMismatch, message);
    decision.fields = fields;
    EarlyExit::Refused(Box::new(decision))
}
