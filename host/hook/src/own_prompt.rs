//! A request that the user answers in the client's own prompt. The gate hears their yes only with the
//! event that follows the call, so this is for requests in which nothing else is at stake.

use anyhow::{Result, bail};
use oncegate::{Decision, Verdict, Why};
use oncegate_api::wire::{Approval, CallRequest, Nothing, Person};
use oncegate_api::{Approve, Connection, GetIntent};
use oncegate_executor::{Executor, Permit};

/// Whether the user's own yes, with no passkey, is all that `request` needs, and it charges nothing.
/// An executor's key cannot answer for anyone, so this never holds for a gate that is served.
pub(crate) fn can_answer(connection: &Connection, request: &Decision) -> bool {
    let (Some(gate), Some(id)) = (connection.gate(), request.intent_id) else { return false };
    let Ok(intent) = connection.send::<GetIntent>(&id.to_string(), Nothing {}) else {
        return false;
    };
    let quorum = intent.quorum;
    let is_plain =
        |why| matches!(why, Why::Risk | Why::Wide | Why::Value | Why::Unvouched | Why::Mark);
    let user_suffices = quorum.count == 1 && quorum.groups.is_empty() && quorum.user_counts;
    let is_free = gate.forecast(id).is_ok_and(|charges| charges.is_empty());
    user_suffices && !quorum.passkeys && is_free && request.asks.iter().all(|ask| is_plain(ask.why))
}

/// Records that the user has agreed to `call`, and spends that.
pub(crate) async fn record_yes(executor: &Executor, call: &CallRequest) -> Result<Permit> {
    let mut cleared = executor.clear(call).await;
    if let Err(request) = &cleared
        && let (Verdict::Pending, Some(id)) = (request.verdict, request.intent_id)
    {
        let person = call.user.clone().map(|name| Person { name, groups: Vec::new() });
        executor
            .ask::<Approve>(&id.to_string(), Approval { person, ..Approval::default() })
            .await?;
        cleared = executor.clear(call).await;
    }
    match cleared {
        Ok(permit) => Ok(permit),
        Err(refusal) => {
            bail!("a call that you agreed to has run, and the gate now says: {refusal}")
        }
    }
}
