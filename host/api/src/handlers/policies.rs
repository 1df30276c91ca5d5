//! The operations on policies and their layers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oncegate::audit::Source;
use oncegate::view::{PolicyDetails, PolicyEntry, Swap};
use oncegate::{Error, LayerChange, MAIN_LAYER, PolicySource, Result};

use super::paging::{page, page_size};
use crate::context::Context;
use crate::wire::{
    Activation, Nothing, Page, Paging, PolicyConfig, PolicyFiles, Pushed, Upload, WhichLayer,
    WhichTool,
};

const ACTIVE: &str = "active";

pub(crate) fn list(context: &Context, _: &str, paging: Paging) -> Result<Page<PolicyEntry>> {
    let mut policies = context.gate.admin().policies()?;
    let cursor = |policy: &PolicyEntry| match policy.layer.as_str() {
        MAIN_LAYER => policy.policy_version.to_string(),
        layer => format!("{}.{layer}", policy.policy_version),
    };
    if let Some(after) = paging.after {
        let index = policies.iter().position(|policy| cursor(policy) == after);
        policies.drain(
            ..=index.ok_or_else(|| Error::Invalid("this is not the cursor of a policy".into()))?,
        );
    }
    Ok(page(policies, page_size(paging.limit), cursor))
}

pub(crate) fn get(context: &Context, id: &str, _: Nothing) -> Result<PolicyDetails> {
    match id {
        ACTIVE => Ok(context.gate.active_policy()?.details()),
        _ => context.gate.admin().policy_details(context.gate.admin().find_policy(id)?),
    }
}

pub(crate) fn config(context: &Context, id: &str, which: WhichTool) -> Result<PolicyConfig> {
    let policy = match id {
        ACTIVE => context.gate.active_policy()?,
        _ => context.gate.policy(context.gate.admin().find_policy(id)?)?,
    };
    Ok(PolicyConfig { config: policy.config_of(&which.tool.unwrap_or_default()).into() })
}

pub(crate) fn files(context: &Context, id: &str, _: Nothing) -> Result<PolicyFiles> {
    let source = context.gate.policy_source(context.gate.admin().find_policy(id)?)?;
    Ok(PolicyFiles {
        config: source.config().into(),
        module: BASE64_STANDARD.encode(source.component()),
    })
}

pub(crate) fn push(context: &Context, _: &str, upload: Upload) -> Result<Pushed> {
    let layer = upload.layer.as_deref().unwrap_or(MAIN_LAYER);
    let decode = |what: &str, text: String| {
        BASE64_STANDARD.decode(text).map_err(|_| Error::Invalid(format!("`{what}` is not base64")))
    };
    let kept_module = || match upload.built_in {
        true => Ok(None),
        false => context.gate.admin().active_custom_module(layer),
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
    let pushed = context.gate.admin().push_policy(&source.in_layer(layer))?;
    let activation = Activation { replaces: upload.replaces, layer: Some(layer.into()) };
    let swap = upload.activate.then(|| activate(context, &pushed.version.to_string(), activation));
    let swap = swap.transpose()?;
    Ok(Pushed {
        policy_version: pushed.version,
        layer: layer.into(),
        active: context.gate.admin().layers()?.get(layer) == Some(&pushed.version),
        warnings: pushed.warnings,
        ends_grants: pushed.ends_grants,
        swap,
    })
}

pub(crate) fn activate(context: &Context, id: &str, terms: Activation) -> Result<Swap> {
    let gate = &context.gate;
    let version = gate.admin().find_policy(id)?;
    let layer = terms.layer.map_or_else(|| gate.admin().layer_for(version), Ok)?;
    let replaces = terms.replaces.map(|active| gate.admin().find_policy(&active)).transpose()?;
    gate.admin().change_layer(&layer, LayerChange::Activate { version, replaces })
}

pub(crate) fn rollback(context: &Context, _: &str, which: WhichLayer) -> Result<Swap> {
    context
        .gate
        .admin()
        .change_layer(which.layer.as_deref().unwrap_or(MAIN_LAYER), LayerChange::Rollback)
}

pub(crate) fn remove(context: &Context, layer: &str, _: Nothing) -> Result<Swap> {
    context.gate.admin().change_layer(layer, LayerChange::Remove)
}
