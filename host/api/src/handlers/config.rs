//! A policy's text, for the executors that look at a disk on its behalf.

use oncegate::Result;
use oncegate::audit::Source;

use super::admin;
use crate::context::Context;
use crate::wire::{Nothing, PolicyConfig};

pub(crate) fn get(context: &Context, id: &str, _: Nothing) -> Result<PolicyConfig> {
    let version = admin::policy(context, id, Nothing {})?.policy_version;
    Ok(PolicyConfig { config: context.gate.policy_source(version)?.config().into() })
}
