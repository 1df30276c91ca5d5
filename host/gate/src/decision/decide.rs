//! Where every decision starts and ends: the one place where a failure becomes a refusal, and the
//! retry when the policy has just been swapped.

use oncegate_core::{Code, Decision, Event};
use oncegate_ledger::{self as ledger, Repeats, Wait};
use oncegate_sandbox::Fault;

use super::early_exit::EarlyExit;
use super::evidence::Evidence;
use super::round::{Finding, Round};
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
        let decision = self.decide(DecisionRequest::Authorize(call));
        Clearance::new(decision, &call.tool, call.target.as_deref(), call.attempt.as_deref())
    }

    /// Checks a token against the call that is about to run, and spends its intent and budgets.
    /// A refusal spends nothing, not even the token.
    pub fn redeem(&self, redemption: &Redemption) -> Clearance {
        let Redemption { tool, target, attempt, .. } = redemption;
        let decision = self.decide(DecisionRequest::Redeem(redemption));
        Clearance::new(decision, tool, target.as_deref(), attempt.as_deref())
    }

    /// For a server, on whose few threads a call is decided if that is brief. A thread for each call
    /// would spend most of its time on switching. The only error is a credential that has lapsed.
    #[doc(hidden)]
    pub async fn decide_async(
        &self,
        request: DecisionRequest<Call, Redemption>,
    ) -> Result<Decision> {
        // It takes many kilobytes, which each future and task around it would otherwise copy.
        let mut decided = Box::pin(self.try_decide(request.as_ref(), Wait::Elsewhere)).await;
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

    /// For metrics: `observer` hears of each decision about a call, with its operation and, if the
    /// policy declares it, its tool. A gate keeps its first observer.
    #[doc(hidden)]
    pub fn observe(
        &self,
        observer: impl Fn(&str, Option<&str>, &Decision) + Send + Sync + 'static,
    ) {
        _ = self.shared.observer.set(Box::new(observer));
    }

    fn observed(&self, request: Request<'_>, tool: Option<&str>, decision: Decision) -> Decision {
        let operation = match request {
            DecisionRequest::Check(_) => "check",
            DecisionRequest::Propose(_) => "propose",
            DecisionRequest::Issue(_) => "issue",
            DecisionRequest::Authorize(_) => "authorize",
            DecisionRequest::Redeem(_) => "redeem",
        };
        if let Some(observer) = self.shared.observer.get() {
            observer(operation, tool, &decision);
        }
        decision
    }

    /// Evaluates a call under the active policy, until a commit confirms that it still is the
    /// active one.
    async fn try_decide(&self, request: Request<'_>, wait: Wait) -> Result<Decision, Undecided> {
        let is_dry_run = matches!(request, DecisionRequest::Check(_));
        let mut version = *self.shared.likely_active.lock();
        let mut earlier_policies = Vec::new();
        // Each further round is for a swap that an operator committed, so callers cannot spin.
        loop {
            let round = Round {
                gate: self,
                version,
                wait,
                is_dry_run,
                earlier_policies: &earlier_policies,
            };
            match round.decide(request).await {
                Ok(decision) => return Ok(decision),
                Err(EarlyExit::Refused(decision)) => {
                    return Ok(self.observed(request, None, *decision));
                }
                Err(EarlyExit::NeedsOwnThread) => return Err(Undecided::NeedsOwnThread),
                Err(EarlyExit::Ledger(ledger::Error::Stale(active))) => {
                    version = active;
                    earlier_policies.clear();
                    *self.shared.likely_active.lock() = active;
                }
                Err(EarlyExit::Ledger(ledger::Error::AttemptedUnder(earlier))) => {
                    earlier_policies.push(earlier)
                }
                Err(EarlyExit::Ledger(ledger::Error::CredentialLapsed)) => {
                    return Err(Undecided::CredentialLapsed);
                }
                Err(EarlyExit::Ledger(error)) => {
                    tracing::error!(event = "unavailable", %error);
                    let refusal = Decision::new(Code::Unavailable, error.to_string());
                    return Ok(self.observed(request, None, refusal));
                }
            }
        }
    }
}

impl Round<'_> {
    async fn decide(self, request: Request<'_>) -> Result<Decision, EarlyExit> {
        use DecisionRequest::{Authorize, Check, Issue, Propose, Redeem};
        let (event, tool, arguments) = match request {
            Check(call) | Propose(call) => (Event::Propose, &call.tool, &call.arguments),
            Issue(call) => (Event::Issue, &call.tool, &call.arguments),
            Authorize(call) => (Event::Authorize, &call.tool, &call.arguments),
            Redeem(shown) => (Event::Redeem, &shown.tool, &shown.arguments),
        };
        if self.wait == Wait::Elsewhere && arguments.len() > BRIEF_BYTES {
            return Err(EarlyExit::NeedsOwnThread);
        }
        self.wait.between_stages().await;
        let mut evidence = Evidence::new(self.gate, event, self.version, tool, arguments);
        let finding = match self.examine(request, &mut evidence).await {
            Ok(finding) => finding,
            Err(exit) => Finding::refusal(exit, Repeats::default(), None)?,
        };
        self.wait.between_stages().await;
        let decision = self.commit(finding, &evidence).await?;
        self.wait.between_stages().await;
        let decision = self.gate.observed(request, evidence.record.tool.as_deref(), decision);
        Ok(evidence.complete(decision))
    }

    async fn examine(
        self,
        request: Request<'_>,
        evidence: &mut Evidence<'_>,
    ) -> Result<Finding, EarlyExit> {
        use DecisionRequest::{Authorize, Check, Issue, Propose, Redeem};
        let policy = self.gate.policy_for(self.wait, self.version)?;
        evidence.note_policy(&policy);
        match request {
            Redeem(redemption) => self.examine_redemption(redemption, &policy, evidence).await,
            Check(call) | Propose(call) | Issue(call) | Authorize(call) => {
                self.examine_call(call, &policy, evidence).await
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
