//! People's answers to requests, and the grants that they give.

use oncegate::view::{Answered, Grant};
use oncegate::{Consent, Decision, Error, Result, Role};

use super::intents::intent_id;
use crate::context::Context;
use crate::wire::{Approval, Approvals, GrantQuery, Nothing, Page, Rejection, Rejections};

pub(crate) fn approve(context: &Context, id: &str, approval: Approval) -> Result<Decision> {
    let mut consent = Consent::default();
    (consent.grant, consent.overruns) = (approval.grant, approval.overruns);
    consent.edit = approval.with.map(|arguments| arguments.0);
    Ok(context.with_link(context.gate.approve_with(
        intent_id(id)?,
        &context.approver(approval.person)?,
        &consent,
    )?))
}

pub(crate) fn reject(context: &Context, id: &str, rejection: Rejection) -> Result<Decision> {
    context.gate.reject(intent_id(id)?, &context.approver(rejection.person)?, &rejection.reason)
}

pub(crate) fn approve_all(
    context: &Context,
    _: &str,
    approvals: Approvals,
) -> Result<Vec<Answered>> {
    context.gate.approve_all(&approvals.ids, &context.approver(approvals.person)?)
}

pub(crate) fn reject_all(
    context: &Context,
    _: &str,
    rejections: Rejections,
) -> Result<Vec<Answered>> {
    context.gate.reject_all(
        &rejections.ids,
        &context.approver(rejections.person)?,
        &rejections.reason,
    )
}

pub(crate) fn grants(context: &Context, _: &str, query: GrantQuery) -> Result<Page<Grant>> {
    let (mut items, next) = context.gate.admin().grants(query.after)?;
    if !context.identity.has(&[Role::Operator, Role::Auditor]) {
        items.retain(|grant| {
            grant.approvers.iter().any(|approval| approval.is_by(context.identity.person()))
        });
    }
    Ok(Page { items, next: next.map(|id| id.to_string()) })
}

pub(crate) fn revoke_grant(context: &Context, id: &str, _: Nothing) -> Result<Grant> {
    let id = id
        .parse()
        .map_err(|_| Error::NotFound("no grant has that id, which is 36 hex digits".into()))?;
    let giver =
        Some((&*context.identity).into()).filter(|_| !context.identity.has(&[Role::Operator]));
    context.gate.admin().revoke_grant(id, giver.as_ref())
}
