//! Standard Webhooks. The audit log is the outbox: a sender follows it from a place that the ledger
//! keeps, so a decision never waits for a receiver and a restart loses no message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use oncegate::settings::{Webhook, WebhookEvent};
use oncegate::{Code, Digest, Error, Record, Result, Time, Verdict};
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::time::sleep;

use crate::App;

const POLL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_MAX: Duration = Duration::from_secs(300);
/// How long a replica that has died keeps the others from sending. It outlasts one try.
const TURN_SECONDS: u32 = 10;
const RENEW: Duration = Duration::from_secs(4);
/// After this, a message that fails no longer holds up the ones behind it.
const GIVE_UP_SECONDS: i64 = 24 * 3600;

pub(crate) struct Sender {
    app: Arc<App>,
    name: String,
    url: url::Url,
    key: Hmac<Sha256>,
    events: Vec<WebhookEvent>,
    holder: u64,
    /// Every record up to this one has been dealt with.
    reached: u64,
    renewed: Option<Instant>,
    /// The size of the last checkpoint that this process has sent.
    checkpointed: u64,
}

struct Message {
    /// The same for each try, on each replica.
    id: String,
    event: WebhookEvent,
    at: Time,
    data: Value,
}

impl Sender {
    pub(crate) fn new(app: &Arc<App>, name: &str, webhook: &Webhook) -> Result<Self> {
        let invalid = |key, rule| Error::Invalid(format!("`webhooks.{name}.{key}` must be {rule}"));
        let url = url::Url::parse(webhook.url.reveal())
            .ok()
            .filter(|url| url.scheme().starts_with("http"));
        let key = webhook
            .secret
            .reveal()
            .strip_prefix("whsec_")
            .and_then(|key| BASE64_STANDARD.decode(key).ok());
        let key = key.filter(|key| key.len() >= 24).and_then(|key| Hmac::new_from_slice(&key).ok());
        let sender = Self {
            app: app.clone(),
            name: name.into(),
            url: url.ok_or_else(|| invalid("url", "an HTTP or HTTPS URL"))?,
            key: key
                .ok_or_else(|| invalid("secret", "`whsec_` and at least 24 bytes in base64"))?,
            events: webhook.events.clone(),
            holder: rand::random(),
            reached: 0,
            renewed: None,
            checkpointed: 0,
        };
        // A new webhook's place is fixed before the first request is taken.
        app.gate.follow_audit(name, sender.holder, 0, 0)?;
        Ok(sender)
    }

    pub(crate) async fn run(mut self) {
        loop {
            match self.send_what_is_new().await {
                Ok(true) => {}
                Ok(false) => sleep(POLL).await,
                Err(error) => {
                    tracing::debug!(event = "webhook_waiting", webhook = self.name, %error);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// Whether there may be more at once.
    async fn send_what_is_new(&mut self) -> Result<bool> {
        const BATCH: usize = 500;
        self.send_latest_checkpoint().await?;
        let after = self.reached;
        if self.app.with_gate(oncegate::Gate::brief_status).await?.audit_records <= after {
            return Ok(false);
        }
        self.keep_turn().await?;
        let after = self.reached;
        let records = self.app.with_gate(move |gate| gate.audit(after, BATCH)).await?;
        for record in &records {
            if let Some(message) = self.message(record).await? {
                self.deliver(&message).await?;
                (self.reached, self.renewed) = (record.seq, None);
                self.keep_turn().await?;
            }
            self.reached = self.reached.max(record.seq);
        }
        Ok(records.len() == BATCH)
    }

    /// Each checkpoint covers all earlier ones, so only the latest is sent.
    async fn send_latest_checkpoint(&mut self) -> Result<()> {
        if !self.events.contains(&WebhookEvent::Checkpoint) {
            return Ok(());
        }
        let latest = self.app.with_gate(oncegate::Gate::last_checkpoint).await?;
        let Some(latest) = latest.filter(|latest| latest.size > self.checkpointed) else {
            return Ok(());
        };
        self.keep_turn().await?;
        let id = format!("msg_{:.32}", Digest::of(&latest.checkpoint));
        self.deliver(&Message {
            id,
            event: WebhookEvent::Checkpoint,
            at: self.app.gate.now(),
            data: json!(latest),
        })
        .await?;
        self.checkpointed = latest.size;
        Ok(())
    }

    async fn keep_turn(&mut self) -> Result<()> {
        if self.renewed.is_some_and(|renewed| renewed.elapsed() < RENEW) {
            return Ok(());
        }
        let (name, holder, reached, began) =
            (self.name.clone(), self.holder, self.reached, Instant::now());
        let turn =
            self.app.with_gate(move |gate| gate.follow_audit(&name, holder, reached, TURN_SECONDS));
        self.reached =
            turn.await?.ok_or_else(|| Error::Conflict("another replica is sending".into()))?;
        self.renewed = Some(began);
        Ok(())
    }

    async fn message(&self, record: &Record) -> Result<Option<Message>> {
        let Record { seq, ts, intent_id: Some(id), tool, risk, personal, .. } = record else {
            return Ok(None);
        };
        let mut data = json!({
            "seq": seq, "intent_id": id, "tool": tool, "risk": risk,
            "target": personal.target, "agent": personal.actor, "user": personal.acting_on_behalf_of,
        });
        // An agent that asks again finds the intent that it made before, and is not announced again.
        let is_new_request = record.decision == Some(Verdict::Pending) && id.time() == *ts;
        let (event, name, more) = if record.reason_code == Some(Code::IntentMismatch) {
            (WebhookEvent::IntentMismatch, format!("{seq}"), json!({"fields": personal.fields}))
        } else if is_new_request && self.events.contains(&WebhookEvent::Pending) {
            let id = *id;
            let intent = match self.app.with_gate(move |gate| gate.intent(id)).await {
                Err(Error::UnknownIntent(_)) => return Ok(None),
                intent => intent?,
            };
            let url = oncegate_api::request_url(&self.app.site.origin, id);
            let more = json!({"summary": oncegate::visible(&intent.summary), "approval_url": url});
            (WebhookEvent::Pending, "pending".into(), more)
        } else {
            return Ok(None);
        };
        if let (Value::Object(data), Value::Object(more)) = (&mut data, more) {
            data.extend(more);
        }
        let id = format!("msg_{:.32}", Digest::of_parts(&[&id.0, name.as_bytes()]));
        Ok(self.events.contains(&event).then_some(Message { id, event, at: *ts, data }))
    }

    async fn deliver(&mut self, message: &Message) -> Result<()> {
        let body = json!({"type": message.event, "timestamp": message.at, "data": message.data})
            .to_string();
        let mut pause = Duration::from_millis(500);
        while let Err(error) = self.post(&message.id, &body).await {
            let gives_up = !self
                .app
                .gate
                .now()
                .is_within(message.at, message.at.plus_seconds(GIVE_UP_SECONDS));
            let outcome = if gives_up { "dropped" } else { "failed" };
            self.app.metrics.delivery(&self.name, outcome);
            tracing::warn!(event = "webhook_failed", webhook = self.name, outcome, error);
            if gives_up {
                return Ok(());
            }
            let next_try = Instant::now() + pause;
            while Instant::now() < next_try {
                sleep(POLL).await;
                self.keep_turn().await?;
            }
            pause = RETRY_MAX.min(pause * 2);
        }
        self.app.metrics.delivery(&self.name, "delivered");
        Ok(())
    }

    async fn post(&self, id: &str, body: &str) -> Result<(), String> {
        let timestamp = self.app.gate.now().unix_seconds();
        let signature =
            self.key.clone().chain_update(format!("{id}.{timestamp}.{body}")).finalize();
        let request = (crate::http_client()?.post(self.url.clone()).timeout(TIMEOUT))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes())),
            );
        let status =
            request.body(body.to_owned()).send().await.map_err(oncegate_api::explain)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
    }
}
