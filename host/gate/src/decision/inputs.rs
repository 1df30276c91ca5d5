//! Checks of what a caller states beside the call.

use oncegate_core::Code;
use oncegate_ledger::Executor;

use super::early_exit::{EarlyExit, refuse};
use super::progress::CallProgress;
use crate::gate::Gate;
use crate::model::Call;
use crate::model::checks::{check_context, check_name};

impl Gate {
    pub(super) fn executor(
        &self,
        attempt: Option<&String>,
        progress: &mut CallProgress<'_>,
    ) -> Result<Executor, EarlyExit> {
        if let Some(attempt) = attempt {
            check_name("attempt id", attempt)
                .map_err(|message| refuse(Code::InvalidArguments, message))?;
        }
        progress.record.personal.attempt = attempt.cloned();
        Ok(Executor { name: self.actor.name().into(), attempt: attempt.cloned() })
    }

    /// The life that was asked for, if it is allowed.
    pub(super) fn token_life(&self, asked: Option<u64>) -> Result<u32, EarlyExit> {
        let most = self.settings().lifetimes.token_seconds;
        match asked.map(u32::try_from) {
            None => Ok(most),
            Some(Ok(0)) => {
                Err(refuse(Code::InvalidArguments, "a token must live at least a second"))
            }
            Some(Ok(seconds)) if seconds <= most => Ok(seconds),
            Some(_) => {
                let message =
                    format!("a token may live at most {most} seconds (`lifetimes.token_seconds`)");
                Err(refuse(Code::TtlTooLong, message))
            }
        }
    }
}

pub(super) fn note_target(
    target: Option<&String>,
    progress: &mut CallProgress<'_>,
) -> Result<(), EarlyExit> {
    if let Some(target) = target {
        check_name("target", target).map_err(|message| refuse(Code::InvalidArguments, message))?;
    }
    progress.record.personal.target = target.cloned();
    Ok(())
}

pub(super) fn note_id_and_context(
    call: &Call,
    progress: &mut CallProgress<'_>,
) -> Result<(), EarlyExit> {
    let checked = call.call_id.iter().try_for_each(|id| check_name("call id", id));
    checked
        .and(check_context(&call.context))
        .map_err(|message| refuse(Code::InvalidArguments, message))?;
    progress.record.personal.call_id.clone_from(&call.call_id);
    progress.record.personal.context.clone_from(&call.context);
    Ok(())
}
