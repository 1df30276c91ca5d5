//! The operations on the audit log. An auditor's own machine does the verifying.

use oncegate::audit::{Checkpoint, Entry, Erased, Erasure, Found, Search, Source};
use oncegate::{Code, Error, Result};

use crate::context::Context;
use crate::wire::{After, ErasureRequest, Nothing, PublicKey};

pub(crate) fn search(context: &Context, _: &str, search: Search) -> Result<Found> {
    if let Some(code @ Code::Custom(_)) = &search.code
        && !code.is_for_guests()
    {
        return Err(Error::Invalid("a reason code is in upper case, such as REPLAY".into()));
    }
    context.gate.audit().search_audit(&search)
}

pub(crate) fn entries(context: &Context, _: &str, After { after }: After) -> Result<Vec<Entry>> {
    context.gate.entries(after)
}

pub(crate) fn checkpoints(
    context: &Context,
    _: &str,
    After { after }: After,
) -> Result<Vec<String>> {
    context.gate.checkpoints(after)
}

pub(crate) fn checkpoint(context: &Context, _: &str, _: Nothing) -> Result<Checkpoint> {
    context.gate.audit().checkpoint()
}

pub(crate) fn key(context: &Context, _: &str, _: Nothing) -> Result<PublicKey> {
    Ok(PublicKey { public_key: context.gate.audit().checkpoint_key()? })
}

pub(crate) fn erase(context: &Context, _: &str, request: ErasureRequest) -> Result<Erased> {
    let erasure = match (request.user, request.before) {
        (Some(user), None) => Erasure::User(user),
        (None, Some(time)) => Erasure::Before(time),
        _ => return Err(Error::Invalid("give either `user` or `before`".into())),
    };
    match request.rewrite_files {
        true => context.gate.audit().erase_and_rewrite(&erasure),
        false => context.gate.audit().erase(&erasure),
    }
}
