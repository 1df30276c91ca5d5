//! The operations of operators and auditors.

use oncegate::view::{self, Status};
use oncegate::{ApiKey, BudgetOwner, Error, FreezeScope, Identity, Result, Role};

use super::intents::intent_id;
use super::paging::{page, page_size};
use crate::context::Context;
use crate::wire::{
    Correction, KeyRequest, Nothing, Overlap, Page, Paging, Raise, Rotation, Switch,
};

const OVERLAP_SECONDS: u32 = 3600;

pub(crate) fn freeze(context: &Context, _: &str, switch: Switch) -> Result<Status> {
    context.gate.freeze_scope(&scope(&switch)?, switch.reason.as_deref())?;
    switches(context)
}

pub(crate) fn thaw(context: &Context, _: &str, switch: Switch) -> Result<Status> {
    context.gate.thaw_scope(&scope(&switch)?, switch.reason.as_deref())?;
    switches(context)
}

fn scope(switch: &Switch) -> Result<FreezeScope> {
    match (switch.agent.clone(), switch.user.clone(), switch.tool.clone()) {
        (None, None, None) => Ok(FreezeScope::All),
        (Some(agent), None, None) => Ok(FreezeScope::Agent(agent)),
        (None, Some(user), None) => Ok(FreezeScope::User(user)),
        (None, None, Some(tool)) => Ok(FreezeScope::Tool(tool)),
        _ => Err(Error::Invalid("give at most one of `agent`, `user` and `tool`".into())),
    }
}

fn switches(context: &Context) -> Result<Status> {
    let mut status = context.gate.admin().brief_status()?;
    status.freezes = context.gate.freezes()?;
    Ok(status)
}

pub(crate) fn raise(context: &Context, budget: &str, raise: Raise) -> Result<view::Balance> {
    let owner = match (raise.user, raise.agent, raise.value, raise.everyone) {
        (Some(user), None, None, false) => BudgetOwner::User(user),
        (None, Some(agent), None, false) => BudgetOwner::Agent(agent),
        (None, None, Some(value), false) => BudgetOwner::Value(value),
        (None, None, None, true) => BudgetOwner::Everyone,
        _ => {
            return Err(Error::Invalid(
                "give one of `user`, `agent`, `value` and `everyone`".into(),
            ));
        }
    };
    context.gate.admin().raise_budget(
        budget,
        &owner,
        &raise.amount,
        raise.seconds.map_or(0, Into::into),
        raise.reason.as_deref(),
    )
}

pub(crate) fn correct(
    context: &Context,
    id: &str,
    Correction { amount, budget, reason }: Correction,
) -> Result<view::Intent> {
    context.gate.admin().correct_charge(
        intent_id(id)?,
        budget.as_deref(),
        &amount,
        reason.as_deref(),
    )
}

pub(crate) fn rotate_key(context: &Context, id: &str, overlap: Overlap) -> Result<view::NewKey> {
    context.gate.admin().rotate_key(id, overlap.seconds.unwrap_or(OVERLAP_SECONDS))
}

pub(crate) fn status(context: &Context, _: &str, _: Nothing) -> Result<Status> {
    // Proxies ask several times a second, and other people's charges are not theirs to see.
    if context.identity.has(&[Role::Operator, Role::Auditor]) {
        return context.gate.admin().status();
    }
    let mut status = context.gate.admin().brief_status()?;
    if context.identity.has(&[Role::LayerOperator]) {
        status.layers = context.gate.admin().layers()?;
    }
    Ok(status)
}

pub(crate) fn budgets(context: &Context, _: &str, paging: Paging) -> Result<Page<view::Balance>> {
    let size = page_size(paging.limit);
    Ok(page(context.gate.admin().balances(paging.after.as_deref(), size + 1)?, size, |b| {
        b.cursor.clone()
    }))
}

pub(crate) fn keys(context: &Context, _: &str, _: Nothing) -> Result<Vec<ApiKey>> {
    context.gate.admin().keys()
}

pub(crate) fn add_key(context: &Context, _: &str, request: KeyRequest) -> Result<view::NewKey> {
    context.gate.admin().add_key(&request.identity, request.ttl.map(Into::into))
}

pub(crate) fn revoke_key(context: &Context, id: &str, _: Nothing) -> Result<view::RevokedKeys> {
    context.gate.admin().revoke_keys(id)
}

pub(crate) fn people(context: &Context, _: &str, _: Nothing) -> Result<Vec<view::PersonEntry>> {
    context.gate.admin().people()
}

pub(crate) fn invite(context: &Context, _: &str, identity: Identity) -> Result<view::Invitation> {
    let mut invitation = context.gate.admin().invite(&identity)?;
    // A fragment is not sent with the request for the page, so it reaches no proxy's log.
    invitation.url =
        context.origin.as_ref().map(|origin| format!("{origin}/enrol#{}", invitation.code));
    Ok(invitation)
}

pub(crate) fn remove_person(context: &Context, id: &str, _: Nothing) -> Result<view::PersonEntry> {
    context.gate.admin().remove_person(id)
}

pub(crate) fn rotate(context: &Context, _: &str, rotation: Rotation) -> Result<view::SigningKey> {
    context
        .gate
        .admin()
        .rotate_signing_key(rotation.algorithm.map(|name| name.parse()).transpose()?)
}

pub(crate) fn retire(context: &Context, id: &str, _: Nothing) -> Result<Nothing> {
    context.gate.admin().retire_signing_key(id).map(|()| Nothing {})
}
