//! Which records are announced, and what is said of each.

use oncegate::IntentState;
use oncegate::audit::Checkpoint;
use oncegate::settings::WebhookEvent;
use oncegate::view::Intent;
use oncegate::{Code, Digest, Error, Event, IntentId, Record, Result, Time, Verdict, visible};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::App;

#[derive(Clone)]
pub(super) struct Message {
    /// The same for each try, on each replica.
    pub(super) id: String,
    pub(super) event: WebhookEvent,
    pub(super) at: Time,
    pub(super) data: Value,
    /// Instead of `data`, where no number may be rounded.
    pub(super) exact: Option<Box<RawValue>>,
}

pub(super) fn whole(app: &App, record: &Record) -> Result<Message> {
    let id =
        format!("msg_{:.32}", Digest::of_parts(&[&app.fingerprint.0, &record.seq.to_be_bytes()]));
    let exact = serde_json::value::to_raw_value(record).map_err(crate::unavailable)?;
    Ok(Message {
        id,
        event: WebhookEvent::Record,
        at: record.ts,
        data: Value::Null,
        exact: Some(exact),
    })
}

pub(super) fn checkpoint(latest: &Checkpoint, at: Time) -> Message {
    let id = format!("msg_{:.32}", Digest::of(&latest.checkpoint));
    Message { id, event: WebhookEvent::Checkpoint, at, data: json!(latest), exact: None }
}

pub(super) async fn message(
    app: &App,
    record: &Record,
    wanted: &[WebhookEvent],
) -> Result<Option<Message>> {
    let Record { seq, ts, intent_id: Some(id), task_id, tool, risk, personal, .. } = record else {
        return Ok(None);
    };
    let Some(event) = event_of(record, *id).filter(|event| wanted.contains(event)) else {
        return Ok(None);
    };
    let mut parts = vec![json!({
        "seq": seq, "intent_id": id, "tool": tool, "risk": risk, "target": personal.target,
        "agent": personal.actor, "user": personal.acting_on_behalf_of,
    })];
    if event == WebhookEvent::IntentMismatch {
        parts.push(json!({"fields": personal.fields}));
    } else {
        let Some(intent) = find(app, *id).await? else { return Ok(None) };
        // An edit that its editor's approval was enough for never waited.
        if event == WebhookEvent::Pending
            && record.replaces.is_some()
            && intent.state != IntentState::Pending
        {
            return Ok(None);
        }
        parts.push(json!({
            "agent": intent.agent, "summary": visible(&intent.summary), "state": intent.state,
            "approval_url": oncegate_api::request_url(&app.site.origin, *id),
            "task_id": task_id, "task_title": intent.task_title.as_deref().map(visible),
        }));
    }
    if event == WebhookEvent::Answered {
        parts.push(json!({
            "answer": record.event, "by": personal.actor, "code": record.reason_code, "reason": personal.note,
            "grant_id": record.grant_id, "replaced_by": record.replaced_by,
        }));
    }
    let members = parts.into_iter().filter_map(|part| part.as_object().cloned()).flatten();
    let name = if event == WebhookEvent::Pending { "pending".into() } else { seq.to_string() };
    let id = format!("msg_{:.32}", Digest::of_parts(&[&id.0, name.as_bytes()]));
    Ok(Some(Message { id, event, at: *ts, data: Map::from_iter(members).into(), exact: None }))
}

fn event_of(record: &Record, id: IntentId) -> Option<WebhookEvent> {
    match (record.event, record.reason_code.as_ref()?) {
        (_, Code::IntentMismatch) => Some(WebhookEvent::IntentMismatch),
        (Event::Approve | Event::Reject, _) => Some(WebhookEvent::Answered),
        // An agent that asks again finds the intent that it made before, and is not announced again.
        _ if record.decision == Some(Verdict::Pending) && id.time() == record.ts => {
            Some(WebhookEvent::Pending)
        }
        _ => None,
    }
}

async fn find(app: &App, id: IntentId) -> Result<Option<Intent>> {
    match app.with_gate(move |gate| gate.intent(id)).await {
        Err(Error::UnknownIntent(_)) => Ok(None),
        found => found.map(Some),
    }
}

impl Message {
    /// Empty if it has no such text.
    pub(super) fn text(&self, name: &str) -> &str {
        self.data.get(name).and_then(Value::as_str).unwrap_or_default()
    }
}
