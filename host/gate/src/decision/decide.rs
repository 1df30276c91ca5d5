//! Where every decision starts and ends: the one place where a failure becomes a refusal, and the
//! retry when the policy has just been swapped.

use oncegate_core::{Code, Decision, Digest, Event, Verdict};
use oncegate_ledger::{self as ledger, Ruling, Wait};
use oncegate_sandbox::Fault;

use super::arguments::Canonical;
use super::early_exit::EarlyExit;
use super::progress::CallProgress;
use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::{Call, Clearance, DecisionRequest, Redemption};

/// A call with larger arguments is not decided on a thread that serves others.
const BRIEF_BYTES: usize = 32 << 10;

type Request<'r> = DecisionRequest<&'r Call, &'r Redemption>;

/// Why a request has no decision. Nothing has been written.
enum Undecided {
    NeedsOwnThread,
    CredentialLapsed,
}

impl Gate {
    /// Says what [`Gate::propose`] would say, and writes nothing. An allow here permits nothing.
    pub fn check(&self, call: &Call) -> Decision {
        self.decide(DecisionRequest::Check(call))
    }

    /// Records an intent. The answer has a token if no person is needed, and is otherwise pending.
    /// While the same call waits for a person or for collection, this finds that intent.
    pub fn propose(&self, call: &Call) -> Decision {
        self.decide(DecisionRequest::Propose(call))
    }

    /// For a trusted application whose user has just confirmed this call: a new intent, that user's
    /// approval and a token, in one step. Where the policy wants more, the answer is pending.
    pub fn issue(&self, call: &Call) -> Decision {
        self.decide(DecisionRequest::Issue(call))
    }

    /// Proposes and redeems in one commit, with no token on the way. It spends the same call's
    /// approved intent if there is one.
    pub fn authorize(&self, call: &Call) -> Clearance {
        Clearance::new(self.decide(DecisionRequest::Authorize(call)))
    }

    /// Checks a token against the call that is about to run, and spends its intent and budgets.
    /// A refusal spends nothing, not even the token.
    pub fn redeem(&self, redemption: &Redemption) -> Clearance {
        Clearance::new(self.decide(DecisionRequest::Redeem(redemption)))
    }

    /// For a server, on whose few threads a call is decided if that is brief. A thread for each call
    /// would spend most of its time on switching. The only error is a credential that has lapsed.
    #[doc(hidden)]
    pub async fn decide_async(
        &self,
        request: DecisionRequest<Call, Redemption>,
    ) -> Result<Decision> {
        let mut decided = self.try_decide(request.as_ref(), Wait::Elsewhere).await;
        if matches!(decided, Err(Undecided::NeedsOwnThread)) {
            let gate = self.clone();
            let work = move || pollster::block_on(gate.try_decide(request.as_ref(), Wait::Here));
            decided = blocking::unblock(work).await;
        }
        match decided {
            Err(Undecided::CredentialLapsed) => Err(Error::CredentialLapsed),
            decided => Ok(decided.unwrap_or_else(Undecided::refusal)),
        }
    }

    /// For a caller that has a thread to itself.
    #[doc(hidden)]
    pub fn decide(&self, request: Request<'_>) -> Decision {
        pollster::block_on(self.try_decide(request, Wait::Here)).unwrap_or_else(Undecided::refusal)
    }

    /// Evaluates a call under the active policy, until a commit confirms that it still is the
    /// active one.
    async fn try_decide(&self, request: Request<'_>, wait: Wait) -> Result<Decision, Undecided> {
        let mut version = *self.shared.likely_active.lock();
        let mut attempt_policies = Vec::new();
        // Each further round is for a swap that an operator committed, so callers cannot spin.
        loop {
            let mut progress = self.begin(request, version, wait);
            progress.attempt_policies.clone_from(&attempt_policies);
            if wait == Wait::Elsewhere && progress.raw_arguments.len() > BRIEF_BYTES {
                return Err(Undecided::NeedsOwnThread);
            }
            let decided = match self.rule_on(request, &mut progress, version).await {
                Ok(ruling) => Ok(self.announce(ruling, &progress).await),
                Err(EarlyExit::Refused(decision)) => {
                    self.record_refusal(*decision, &progress, version).await
                }
                Err(EarlyExit::Ledger(error)) => Err(error),
                Err(EarlyExit::NeedsOwnThread) => return Err(Undecided::NeedsOwnThread),
            };
            match decided {
                Ok(decision) => return Ok(complete(decision, progress)),
                Err(ledger::Error::Stale(active)) => {
                    version = active;
                    attempt_policies.clear();
                    *self.shared.likely_active.lock() = active;
                }
                Err(ledger::Error::AttemptedUnder(earlier)) => attempt_policies.push(earlier),
                Err(ledger::Error::CredentialLapsed) => return Err(Undecided::CredentialLapsed),
                Err(error) => {
                    tracing::error!(event = "unavailable", %error);
                    return Ok(Decision::new(Code::Unavailable, error.to_string()));
                }
            }
        }
    }

    pub(super) fn begin<'r>(
        &self,
        request: Request<'r>,
        version: Digest,
        wait: Wait,
    ) -> CallProgress<'r> {
        use DecisionRequest::{Authorize, Check, Issue, Propose, Redeem};
        let (event, tool, raw_arguments) = match request {
            Check(call) | Propose(call) => (Event::Propose, &call.tool, &call.arguments),
            Issue(call) => (Event::Issue, &call.tool, &call.arguments),
            Authorize(call) => (Event::Authorize, &call.tool, &call.arguments),
            Redeem(shown) => (Event::Redeem, &shown.tool, &shown.arguments),
        };
        let mut record = self.record(event);
        // Until the policy declares it, the name is text that an agent chose, which must be erasable.
        record.personal.undeclared_tool = Some(format!("{tool:.256}"));
        record.policy_version = Some(version);
        CallProgress {
            record,
            dry_run: matches!(request, Check(_)),
            wait,
            tool,
            raw_arguments,
            // Until the policy has said that the tool has no secret field.
            keep_raw: false,
            canonical: None,
            shown: None,
            expired: None,
            attempt_policies: Vec::new(),
            attempt_check: None,
            call_id_check: None,
        }
    }

    async fn rule_on(
        &self,
        request: Request<'_>,
        progress: &mut CallProgress<'_>,
        version: Digest,
    ) -> Result<Ruling, EarlyExit> {
        use DecisionRequest::{Authorize, Check, Issue, Propose, Redeem};
        let policy = self.policy_for(progress.wait, version)?;
        progress.keep_raw = self.settings().audit.raw_arguments;
        let declared = policy.manifest.tools.get(progress.tool);
        progress.guard_secrets(declared);
        if declared.is_some() {
            progress.record.tool = Some(progress.tool.into());
            progress.record.personal.undeclared_tool = None;
        }
        match request {
            Redeem(redemption) => self.rule_on_redemption(redemption, progress, &policy).await,
            Check(call) | Propose(call) | Issue(call) | Authorize(call) => {
                self.rule_on_call(call, progress, &policy).await
            }
        }
    }
}

impl Undecided {
    fn refusal(self) -> Decision {
        let message = match self {
            Self::NeedsOwnThread => Fault::NeedsOwnThread.to_string(),
            Self::CredentialLapsed => Error::CredentialLapsed.to_string(),
        };
        Decision::new(Code::Unavailable, message)
    }
}

/// Adds what is known of the call. Secrets go only to the executor that is to run the call.
fn complete(mut decision: Decision, progress: CallProgress<'_>) -> Decision {
    // The ledger may have raised it.
    decision.risk = decision.risk.or(progress.record.risk);
    decision.policy_version = progress.record.policy_version;
    decision.args_hash = progress.record.personal.args_hash;
    let runs = decision.code == Code::Ok
        || decision.same_attempt && progress.record.personal.attempt.is_some();
    if let Some(Canonical { text, masked, .. }) = progress.canonical {
        if runs || decision.verdict != Verdict::Deny && !masked.hides_something() {
            decision.arguments_text = Some(text.to_string());
            decision.arguments = Some(text);
        } else if decision.verdict != Verdict::Deny {
            decision.arguments = Some(masked.text);
        }
    }
    decision
}
