//! The operations that decide a call.

use oncegate::{Call, Caller, Decision, Error, Question, Redemption, Result, Verdict};

use super::Context;
use super::wire::{CallRequest, RedeemRequest};

pub(super) async fn check(context: &Context, _: &str, request: CallRequest) -> Result<Decision> {
    Ok(context.decide(Question::Check(call(context, request)?)).await)
}

pub(super) async fn propose(context: &Context, _: &str, request: CallRequest) -> Result<Decision> {
    Ok(context.decide(Question::Propose(call(context, request)?)).await)
}

pub(super) async fn issue(context: &Context, _: &str, request: CallRequest) -> Result<Decision> {
    Ok(context.decide(Question::Issue(call(context, request)?)).await)
}

pub(super) async fn authorize(
    context: &Context,
    _: &str,
    request: CallRequest,
) -> Result<Decision> {
    Ok(context.decide(Question::Authorize(call(context, request)?)).await)
}

pub(super) async fn redeem(context: &Context, _: &str, request: RedeemRequest) -> Result<Decision> {
    let RedeemRequest { tool, arguments, token, agent, attempt } = request;
    let mut redemption = Redemption::new(agent, tool, arguments.0, token);
    redemption.attempt = attempt;
    Ok(context.decide(Question::Redeem(redemption)).await)
}

fn call(context: &Context, request: CallRequest) -> Result<Call> {
    let CallRequest { tool, arguments, user, agent, permissions, attributes, ttl, attempt } =
        request;
    let caller = match context.identity.agent() {
        // INVARIANT: an agent never vouches for itself. It may only repeat what its credential says.
        Some(own) => {
            let agrees = user.is_none_or(|user| user == own.user)
                && agent.is_none_or(|agent| agent == own.agent)
                && permissions.iter().flatten().all(|stated| own.permissions.contains(stated))
                && attributes
                    .iter()
                    .flatten()
                    .all(|(name, value)| own.attributes.get(name) == Some(value));
            let message = "an agent's name, user, permissions and attributes come from its credential; leave them out";
            agrees.then_some(own).ok_or_else(|| Error::Forbidden(message.into()))?
        }
        None => {
            let missing =
                || Error::Invalid("say who calls: both `user` and `agent` are needed".into());
            let (user, agent) = user.zip(agent).ok_or_else(missing)?;
            let mut caller = Caller::new(user, agent);
            (caller.permissions, caller.attributes) =
                (permissions.unwrap_or_default(), attributes.unwrap_or_default());
            caller
        }
    };
    let mut call = Call::new(&Caller::default(), tool, arguments.0);
    (call.caller, call.ttl, call.attempt) = (caller, ttl, attempt);
    Ok(call)
}

impl Context {
    async fn decide(&self, question: Question<Call, Redemption>) -> Decision {
        self.with_link(match self.has_thread {
            true => self.gate.decide(question.as_ref()),
            false => self.gate.decide_async(question).await,
        })
    }

    /// Tells a pending decision where a person can answer it.
    pub(super) fn with_link(&self, mut decision: Decision) -> Decision {
        let waiting = decision.intent_id.filter(|_| decision.verdict == Verdict::Pending);
        let link = self.origin.as_deref().zip(waiting);
        decision.approval_url = link.map(|(origin, id)| crate::pages::request_url(origin, id));
        decision
    }
}
