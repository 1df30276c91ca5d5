//! From a request to the call that the gate is to decide.

use oncegate::view::Explanation;
use oncegate::{Call, Caller, Decision, Error, Redemption, Result, Role, TaskRef, Verdict};

use crate::context::Context;
use crate::wire::{CallRequest, OwnRefusal, RedeemRequest};

pub(crate) fn redemption(_: &Context, request: RedeemRequest) -> Result<Redemption> {
    let RedeemRequest { tool, arguments, token, agent, target, attempt } = request;
    let mut redemption = Redemption::new(agent, tool, arguments.0, token);
    (redemption.target, redemption.attempt) = (target, attempt);
    Ok(redemption)
}

pub(crate) fn call(context: &Context, request: CallRequest) -> Result<Call> {
    let CallRequest {
        tool,
        arguments,
        user,
        agent,
        permissions,
        attributes,
        target,
        mut task,
        ttl,
        attempt,
        call_id,
        context: remarks,
        refusal,
    } = request;
    let caller = match context.identity.agent() {
        // INVARIANT: an agent never vouches for itself. It may only repeat what its credential says.
        Some(own) => {
            let own_task = context.identity.task.map(|id| id.to_string());
            let agrees = (task.is_none() || task == own_task)
                && user.is_none_or(|user| user == own.user)
                && agent.is_none_or(|agent| agent == own.agent)
                && permissions.iter().flatten().all(|stated| own.permissions.contains(stated))
                && attributes
                    .iter()
                    .flatten()
                    .all(|(name, value)| own.attributes.get(name) == Some(value));
            if !agrees {
                let message = "an agent's name, user, permissions, attributes and task come from its credential; leave them out";
                return Err(Error::Forbidden(message.into()));
            }
            task = own_task;
            own
        }
        None => {
            let missing =
                || Error::Invalid("say who calls: both `user` and `agent` are needed".into());
            // A task says who calls in it.
            let from_task = task
                .as_ref()
                .filter(|task| matches!(TaskRef::parse(task), TaskRef::Id(_)))
                .map(|_| String::new());
            let (user, agent) =
                user.or(from_task.clone()).zip(agent.or(from_task)).ok_or_else(missing)?;
            let mut caller = Caller::new(user, agent);
            (caller.permissions, caller.attributes) =
                (permissions.unwrap_or_default(), attributes.unwrap_or_default());
            caller
        }
    };
    let mut call = Call::new(&Caller::default(), tool, arguments.0);
    (call.caller, call.target, call.task, call.ttl, call.attempt) =
        (caller, target, task, ttl, attempt);
    (call.call_id, call.context) = (call_id, remarks.unwrap_or_default());
    call.refusal = refusal.map(|refusal| own_refusal(context, refusal)).transpose()?;
    Ok(call)
}

fn own_refusal(context: &Context, refusal: OwnRefusal) -> Result<Decision> {
    if !context.is_local && !context.identity.has(&[Role::Executor]) {
        return Err(Error::Forbidden("only an executor can record a `refusal`".into()));
    }
    let decision = Decision::new(refusal.code, refusal.message);
    match decision.verdict {
        Verdict::Deny => Ok(decision),
        _ => Err(Error::Invalid(format!("{} is not the code of a refusal", decision.code))),
    }
}

pub(crate) fn explain(context: &Context, _: &str, request: CallRequest) -> Result<Explanation> {
    context.gate.explain(&call(context, request)?)
}
