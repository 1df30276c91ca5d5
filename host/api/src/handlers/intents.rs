//! The operations on intents that already exist.

use oncegate::IntentState;
use oncegate::view::{Intent, IntentFilter};
use oncegate::{Decision, Error, Identity, IntentId, Outcome, Result, Revocation, Role};

use super::paging::page_size;
use crate::context::Context;
use crate::wire::{IntentQuery, Nothing, Owner, Page, Revoked, Settlement};

pub(crate) fn collect(context: &Context, id: &str) -> Result<Decision> {
    Ok(context.with_link(match context.identity.agent() {
        Some(caller) => context.gate.collect_for(intent_id(id)?, &caller)?,
        // An executor spends with `authorize`, so it needs no token.
        None if context.identity.has(&[Role::Executor])
            && !context.identity.has(&[Role::Issuer]) =>
        {
            context.gate.standing(own_intent(context, id)?)?
        }
        None => context.gate.collect(intent_id(id)?)?,
    }))
}

pub(crate) fn withdraw(context: &Context, id: &str, _: Nothing) -> Result<Revoked> {
    let id = own_intent(context, id)?;
    context.gate.withdraw(id).map(|()| Revoked { revoked: vec![id] })
}

/// An operator counts as having asked for any.
fn own_intent(context: &Context, id: &str) -> Result<IntentId> {
    let identity = &context.identity;
    let mut filter = visible_to(identity);
    if !identity.has(&[Role::Agent, Role::Operator]) {
        (filter.approver, filter.filed_by) = (None, Some(identity.name.clone()));
    }
    Ok(context.gate.intent_among(&filter, intent_id(id)?)?.intent_id)
}

/// Other people's spending is not for agents and executors to see.
fn add_forecasts(context: &Context, intents: &mut [Intent]) -> Result<()> {
    match context.identity.has(&[Role::Approver, Role::ApprovalApp, Role::Operator, Role::Auditor])
    {
        true => context.gate.add_forecasts(intents),
        false => Ok(()),
    }
}

pub(crate) fn settle(context: &Context, id: &str, settlement: Settlement) -> Result<Intent> {
    match (settlement.outcome, settlement.result) {
        (Outcome::Done, Some(result)) => {
            context.gate.settle_with_result(intent_id(id)?, result.0.get())
        }
        (Outcome::Failed, _) if settlement.unsent => context.gate.settle_unsent(intent_id(id)?),
        (outcome, _) => context.gate.settle(intent_id(id)?, outcome),
    }
}

pub(crate) fn revoke(context: &Context, id: &str, _: Nothing) -> Result<Revoked> {
    Ok(Revoked { revoked: context.gate.revoke(&Revocation::Intent(intent_id(id)?))? })
}

pub(crate) fn revoke_all(context: &Context, _: &str, owner: Owner) -> Result<Revoked> {
    let which = match (owner.user, owner.agent, owner.all) {
        (None, None, true) => Revocation::All,
        (Some(user), None, false) => Revocation::User(user),
        (None, Some(agent), false) => Revocation::Agent(agent),
        _ => return Err(Error::Invalid("give one of `user`, `agent` and `all`".into())),
    };
    Ok(Revoked { revoked: context.gate.revoke(&which)? })
}

pub(crate) fn get(context: &Context, id: &str, _: Nothing) -> Result<Intent> {
    let mut intent = context.gate.intent_among(&visible_to(&context.identity), intent_id(id)?)?;
    add_forecasts(context, std::slice::from_mut(&mut intent)).map(|()| intent)
}

pub(crate) fn list(context: &Context, _: &str, query: IntentQuery) -> Result<Page<Intent>> {
    let mut filter = visible_to(&context.identity);
    let state = query.state.map(|word| word.parse()).transpose();
    filter.state = state.map_err(|error| Error::Invalid(format!("the state is an {error}")))?;
    for (own, asked) in [(&mut filter.user, query.user), (&mut filter.agent, query.agent)] {
        match asked {
            Some(asked) if *own.get_or_insert_with(|| asked.clone()) != asked => {
                return Ok(Page { items: Vec::new(), next: None });
            }
            _ => {}
        }
    }
    let (mut items, next) =
        context.gate.intent_page(&filter, query.after, page_size(query.limit))?;
    if filter.state == Some(IntentState::Pending) {
        add_forecasts(context, &mut items)?;
    }
    Ok(Page { items, next: next.map(|id| id.to_string()) })
}

/// An agent sees its own intents, an executor or an issuer the requests that it filed, an approver
/// those in which they have a say, and an approval app every request.
pub fn visible_to(identity: &Identity) -> IntentFilter {
    let mut filter = IntentFilter::default();
    match identity.agent() {
        Some(caller) => {
            (filter.user, filter.agent, filter.task) =
                (Some(caller.user), Some(caller.agent), identity.task)
        }
        None if identity.has(&[Role::Operator, Role::Auditor]) => {}
        None if identity.has(&[Role::ApprovalApp]) => filter.asked = true,
        None => {
            filter.approver = identity.has(&[Role::Approver]).then(|| identity.into());
            let has_filed =
                identity.has(&[Role::Executor, Role::Issuer]) || filter.approver.is_none();
            filter.filed_by = has_filed.then(|| identity.name.clone());
        }
    }
    filter
}

/// The id in a path.
pub fn intent_id(text: &str) -> Result<IntentId> {
    text.parse()
        .map_err(|_| Error::NotFound("no intent has that id, which is 36 hex digits".into()))
}
