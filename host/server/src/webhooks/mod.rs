//! Webhooks and desktop notices. The audit log is the outbox: a sender follows it from a place that
//! the ledger keeps, so a decision never waits for a receiver and a restart loses no message.

mod bursts;
mod channel;
mod events;
mod refused;

use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::settings::WebhookEvent;
use oncegate::{Error, Result};
use tokio::time::sleep;

use crate::App;
use bursts::Bursts;
use channel::{Channel, Failure, FailureKind};
use events::Message;
use refused::Refused;

const POLL: Duration = Duration::from_millis(200);
const RETRY_FIRST: Duration = Duration::from_millis(500);
const RETRY_MAX: Duration = Duration::from_secs(300);
/// How long a replica that has died keeps the others from sending.
const TURN_SECONDS: u32 = 10;
const RENEW: Duration = Duration::from_secs(4);
/// After this, a message that fails no longer holds up the ones behind it.
const GIVE_UP_SECONDS: i64 = 24 * 3600;

pub(crate) struct Sender {
    app: Arc<App>,
    name: String,
    channel: Arc<Channel>,
    events: Vec<WebhookEvent>,
    /// The receiver wants no more. Its place in the log is kept for the next start.
    is_gone: bool,
    holder: u64,
    /// Every record up to this one has been dealt with, or waits in `bursts` or `refused`.
    read: u64,
    bursts: Bursts,
    refused: Refused,
    renewed: Option<Instant>,
    /// The size of the last checkpoint that this process has sent.
    checkpointed: u64,
}

#[derive(PartialEq)]
enum Sent {
    /// Delivered, or given up.
    Done,
    Refused,
}

const DESKTOP: &str = "desktop notice";

/// Fixes the place in the log from which each new webhook is sent, for a server that starts later.
pub fn start_following(gate: &oncegate::Gate) -> Result<()> {
    let settings = gate.settings();
    let names = settings.webhooks.keys().map(String::as_str);
    for name in names.chain(settings.approval.desktop_notice.then_some(DESKTOP)) {
        gate.admin().follow_audit(name, rand::random(), 0, 0)?;
    }
    Ok(())
}

impl Sender {
    /// One for each that the settings ask for.
    pub(crate) fn all(app: &Arc<App>) -> Result<Vec<Self>> {
        let (settings, mut senders) = (app.gate.settings(), Vec::new());
        for (name, webhook) in &settings.webhooks {
            senders.push(Self::new(
                app,
                name,
                Channel::of(name, webhook)?,
                webhook.events.clone(),
            )?);
        }
        if settings.approval.desktop_notice {
            senders.push(Self::new(app, DESKTOP, Channel::Desktop, vec![WebhookEvent::Pending])?);
        }
        Ok(senders)
    }

    fn new(
        app: &Arc<App>,
        name: &str,
        channel: Channel,
        events: Vec<WebhookEvent>,
    ) -> Result<Self> {
        let holder = rand::random();
        // A new webhook's place is fixed before the first request is taken.
        app.gate.admin().follow_audit(name, holder, 0, 0)?;
        app.metrics.add_webhook(name);
        let (app, name, bursts) = (app.clone(), name.into(), Bursts::default());
        Ok(Self {
            app,
            name,
            channel: channel.into(),
            events,
            is_gone: false,
            holder,
            read: 0,
            bursts,
            refused: Refused::default(),
            renewed: None,
            checkpointed: 0,
        })
    }

    pub(crate) async fn run(mut self) {
        while !self.is_gone {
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
        self.send_ended_bursts().await?;
        self.send_refused_again().await?;
        if self.app.with_gate(|gate| gate.admin().brief_status()).await?.audit_records <= self.read
        {
            return Ok(false);
        }
        self.keep_turn().await?;
        let after = self.read;
        let records = self.app.with_gate(move |gate| gate.audit().records(after, BATCH)).await?;
        for record in &records {
            if self.events.contains(&WebhookEvent::Record) {
                self.deliver(&[events::whole(&self.app, record)?]).await?;
            }
            match events::message(&self.app, record, &self.events).await? {
                Some(message) if self.channel.is_for_people() => {
                    self.bursts.add(record.seq, message)
                }
                Some(message) => {
                    self.deliver_or_set_aside(record.seq, message).await?;
                    (self.read, self.renewed) = (record.seq, None);
                    self.keep_turn().await?;
                }
                None => {}
            }
            self.read = self.read.max(record.seq);
        }
        if self.events.contains(&WebhookEvent::Record) {
            self.renewed = None;
            self.keep_turn().await?;
        }
        Ok(records.len() == BATCH)
    }

    async fn send_ended_bursts(&mut self) -> Result<()> {
        while self.bursts.ended().is_some() {
            // Another replica may have sent it meanwhile.
            self.keep_turn().await?;
            let Some((first_seq, messages)) = self.bursts.ended() else { break };
            self.deliver(&messages).await?;
            self.bursts.remove(first_seq);
            self.renewed = None;
            self.keep_turn().await?;
        }
        Ok(())
    }

    /// A program may refuse a good message, as it does under a wrong secret, so that is kept.
    async fn deliver_or_set_aside(&mut self, seq: u64, message: Message) -> Result<()> {
        let messages = [message];
        if !self.refused.has_room() {
            return self.deliver(&messages).await;
        }
        if self.keep_trying(&messages, true).await? == Sent::Refused {
            let [message] = messages;
            self.refused.add(seq, message);
        }
        Ok(())
    }

    async fn send_refused_again(&mut self) -> Result<()> {
        let Some((seq, message)) = self.refused.due() else { return Ok(()) };
        match self.keep_trying(&[message], true).await? {
            Sent::Refused => self.refused.put_off(seq),
            Sent::Done => {
                self.refused.remove(seq);
                self.renewed = None;
                self.keep_turn().await?;
            }
        }
        Ok(())
    }

    /// Each checkpoint covers all earlier ones, so only the latest is sent.
    async fn send_latest_checkpoint(&mut self) -> Result<()> {
        if !self.events.contains(&WebhookEvent::Checkpoint) {
            return Ok(());
        }
        let latest = self.app.with_gate(|gate| gate.audit().last_checkpoint()).await?;
        let Some(latest) = latest.filter(|latest| latest.size > self.checkpointed) else {
            return Ok(());
        };
        self.keep_turn().await?;
        self.deliver(&[events::checkpoint(&latest, self.app.gate.now())]).await?;
        self.checkpointed = latest.size;
        Ok(())
    }

    async fn keep_turn(&mut self) -> Result<()> {
        if self.renewed.is_some_and(|renewed| renewed.elapsed() < RENEW) {
            return Ok(());
        }
        let first_unsent = self.bursts.first_seq().or(self.refused.first_seq());
        let sent = first_unsent.map_or(self.read, |seq| seq - 1);
        let (name, holder, began) = (self.name.clone(), self.holder, Instant::now());
        let turn = self
            .app
            .with_gate(move |gate| gate.admin().follow_audit(&name, holder, sent, TURN_SECONDS));
        let Some(place) = turn.await? else {
            self.app.metrics.webhook_failing(&self.name, false);
            return Err(Error::Conflict("another replica is sending".into()));
        };
        if place > sent {
            self.read = place;
            self.bursts = Bursts::default();
            self.refused = Refused::default();
        }
        self.renewed = Some(began);
        Ok(())
    }

    /// A try may outlast a turn, which is renewed meanwhile.
    async fn try_once(&mut self, messages: &[Message]) -> Result<Option<Failure>> {
        let (channel, app) = (self.channel.clone(), self.app.clone());
        let mut sending = std::pin::pin!(channel.send(messages, &app));
        loop {
            self.keep_turn().await?;
            if let Ok(sent) = tokio::time::timeout(RENEW / 4, &mut sending).await {
                return Ok(sent.err());
            }
        }
    }

    async fn deliver(&mut self, messages: &[Message]) -> Result<()> {
        self.keep_trying(messages, false).await.map(drop)
    }

    async fn keep_trying(&mut self, messages: &[Message], may_set_aside: bool) -> Result<Sent> {
        let mut pause = RETRY_FIRST;
        while let Some(failure) = self.try_once(messages).await? {
            let error = &failure.cause;
            let gives_up = failure.kind != FailureKind::Gone && self.gives_up(messages, &failure);
            let outcome = if gives_up { "dropped" } else { "failed" };
            self.app.metrics.delivery(&self.name, outcome);
            self.app.metrics.webhook_failing(&self.name, true);
            if failure.kind == FailureKind::Gone {
                self.is_gone = true;
                tracing::error!(event = "webhook_stopped", webhook = self.name, error);
                return Err(Error::Conflict(failure.cause));
            }
            tracing::warn!(event = "webhook_failed", webhook = self.name, outcome, error);
            if gives_up {
                return Ok(Sent::Done);
            }
            if may_set_aside && failure.kind == FailureKind::Refused {
                return Ok(Sent::Refused);
            }
            let next_try = Instant::now() + pause.max(failure.retry_after);
            while Instant::now() < next_try {
                sleep(POLL).await;
                self.keep_turn().await?;
            }
            pause = RETRY_MAX.min(pause * 2);
        }
        self.app.metrics.delivery(&self.name, "delivered");
        self.app.metrics.webhook_failing(&self.name, false);
        Ok(Sent::Done)
    }

    fn gives_up(&self, messages: &[Message], failure: &Failure) -> bool {
        let Some(first) = messages.first() else { return true };
        let is_refused = failure.kind == FailureKind::Refused;
        let is_stale =
            !self.app.gate.now().is_within(first.at, first.at.plus_seconds(GIVE_UP_SECONDS));
        match (&*self.channel, first.event) {
            (Channel::Desktop, _) => true,
            // A feed of records must have no gap.
            (_, WebhookEvent::Record) => false,
            // A chat tool would refuse the same text again, and the next checkpoint covers this one.
            (Channel::Chat(_), _) | (_, WebhookEvent::Checkpoint) => is_refused || is_stale,
            _ => is_stale,
        }
    }
}
