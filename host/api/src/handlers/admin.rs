//! The operations of operators and auditors.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oncegate::view::{self, Status};
use oncegate::{ApiKey, BudgetOwner, Error, FreezeScope, Identity, PolicySource, Result, Role};

use super::intents::intent_id;
use super::paging::{page, page_size};
use crate::context::Context;
use crate::wire::{
    Activation, Correction, KeyRequest, Nothing, Overlap, Page, Paging, Pushed, Raise, Rotation,
    Switch, Upload,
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
    let mut status = context.gate.brief_status()?;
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
    context.gate.raise_budget(
        (budget, &owner),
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
    context.gate.correct_charge(intent_id(id)?, budget.as_deref(), &amount, reason.as_deref())
}

pub(crate) fn rotate_key(context: &Context, id: &str, overlap: Overlap) -> Result<view::NewKey> {
    context.gate.rotate_key(id, overlap.seconds.unwrap_or(OVERLAP_SECONDS))
}

pub(crate) fn status(context: &Context, _: &str, _: Nothing) -> Result<Status> {
    // Proxies ask several times a second, and other people's charges are not theirs to see.
    if context.identity.has(&[Role::Operator, Role::Auditor]) {
        context.gate.status()
    } else {
        context.gate.brief_status()
    }
}

pub(crate) fn budgets(context: &Context, _: &str, paging: Paging) -> Result<Page<view::Balance>> {
    let size = page_size(paging.limit);
    Ok(page(context.gate.balances(paging.after.as_deref(), size + 1)?, size, |b| b.cursor.clone()))
}

pub(crate) fn policies(
    context: &Context,
    _: &str,
    paging: Paging,
) -> Result<Page<view::PolicyEntry>> {
    let (mut policies, cursor) =
        (context.gate.policies()?, |p: &view::PolicyEntry| p.policy_version.to_string());
    if let Some(after) = paging.after {
        let index = policies.iter().position(|policy| cursor(policy) == after);
        policies.drain(
            ..=index.ok_or_else(|| Error::Invalid("this is not the cursor of a policy".into()))?,
        );
    }
    Ok(page(policies, page_size(paging.limit), cursor))
}

pub(crate) fn policy(context: &Context, id: &str, _: Nothing) -> Result<view::PolicyDetails> {
    let gate = &context.gate;
    Ok(if id == "active" { gate.active_policy()? } else { gate.policy(gate.find_policy(id)?)? }
        .details())
}

pub(crate) fn push(context: &Context, _: &str, upload: Upload) -> Result<Pushed> {
    let decode = |what: &str, text: String| {
        BASE64_STANDARD.decode(text).map_err(|_| Error::Invalid(format!("`{what}` is not base64")))
    };
    let kept_module = || match upload.built_in {
        true => Ok(None),
        false => context.gate.active_custom_module(),
    };
    let source = match (upload.config, upload.module, upload.pack) {
        (Some(config), None, None) => match kept_module()? {
            Some(module) => PolicySource::new(&config).module(module),
            None => PolicySource::new(&config),
        },
        (Some(config), Some(module), None) => {
            PolicySource::new(&config).module(decode("module", module)?)
        }
        (None, None, Some(pack)) => {
            let limits = &context.gate.settings().limits;
            let source = PolicySource::from_pack(decode("pack", pack)?, limits)?;
            if source.is_on_built_in_module() && kept_module()?.is_some() {
                let message = "this pack would drop the gate's own module and its rules; \
                    pack it with --module, or push it with --built-in";
                return Err(Error::Conflict(message.into()));
            }
            source
        }
        _ => {
            return Err(Error::Invalid(
                "send either `config`, perhaps with `module`, or `pack`".into(),
            ));
        }
    };
    let source = match &upload.name {
        Some(name) => source.named(name),
        None => source,
    };
    let policy = context.gate.push_policy(&source)?;
    let ends_grants = context.gate.grants_ended_by(policy.version)?;
    let activation = upload.activate.then_some(Activation { replaces: upload.replaces });
    let swap = activation
        .map(|terms| activate(context, &policy.version.to_string(), terms))
        .transpose()?;
    let active = context.gate.brief_status()?.policy_version == policy.version;
    Ok(Pushed {
        policy_version: policy.version,
        active,
        warnings: policy.warnings.clone(),
        ends_grants,
        swap,
    })
}

pub(crate) fn activate(context: &Context, id: &str, terms: Activation) -> Result<view::Swap> {
    let (gate, version) = (&context.gate, context.gate.find_policy(id)?);
    match terms.replaces {
        Some(active) => gate.replace_policy(gate.find_policy(&active)?, version),
        None => gate.activate_policy(version),
    }
}

pub(crate) fn rollback(context: &Context, _: &str, _: Nothing) -> Result<view::Swap> {
    context.gate.rollback_policy()
}

pub(crate) fn keys(context: &Context, _: &str, _: Nothing) -> Result<Vec<ApiKey>> {
    context.gate.keys()
}

pub(crate) fn add_key(context: &Context, _: &str, request: KeyRequest) -> Result<view::NewKey> {
    context.gate.add_key(&request.identity, request.ttl.map(Into::into))
}

pub(crate) fn revoke_key(context: &Context, id: &str, _: Nothing) -> Result<view::RevokedKeys> {
    context.gate.revoke_keys(id)
}

pub(crate) fn people(context: &Context, _: &str, _: Nothing) -> Result<Vec<view::PersonEntry>> {
    context.gate.people()
}

pub(crate) fn invite(context: &Context, _: &str, identity: Identity) -> Result<view::Invitation> {
    let mut invitation = context.gate.invite(&identity)?;
    // A fragment is not sent with the request for the page, so it reaches no proxy's log.
    invitation.url =
        context.origin.as_ref().map(|origin| format!("{origin}/enrol#{}", invitation.code));
    Ok(invitation)
}

pub(crate) fn remove_person(context: &Context, id: &str, _: Nothing) -> Result<view::PersonEntry> {
    context.gate.remove_person(id)
}

pub(crate) fn rotate(context: &Context, _: &str, rotation: Rotation) -> Result<view::SigningKey> {
    context.gate.rotate_signing_key(rotation.algorithm.map(|name| name.parse()).transpose()?)
}

pub(crate) fn retire(context: &Context, id: &str, _: Nothing) -> Result<Nothing> {
    context.gate.retire_signing_key(id).map(|()| Nothing {})
}
