//! People get one message for each burst of a task's events.

use std::time::{Duration, Instant};

use oncegate::settings::WebhookEvent;

use super::events::Message;

const QUIET: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(20);
/// Past this many waiting messages, bursts end at once.
const WAITING_MAX: usize = 2000;

/// In the order in which they began.
#[derive(Default)]
pub(super) struct Bursts(Vec<Burst>);

struct Burst {
    first_seq: u64,
    began: Instant,
    last: Instant,
    messages: Vec<Message>,
}

impl Bursts {
    pub(super) fn add(&mut self, seq: u64, message: Message) {
        if message.event == WebhookEvent::Pending && message.text("state") != "pending" {
            return;
        }
        let is_alike = |other: &Message| {
            other.event == message.event
                && ["task_id", "user", "agent"]
                    .iter()
                    .all(|name| other.text(name) == message.text(name))
        };
        let now = Instant::now();
        match self.0.iter_mut().find(|burst| burst.messages.first().is_some_and(is_alike)) {
            Some(burst) => {
                burst.last = now;
                burst.messages.push(message);
            }
            None => self.0.push(Burst {
                first_seq: seq,
                began: now,
                last: now,
                messages: vec![message],
            }),
        }
    }

    /// One that is ready to be sent, with its first record. It stays until it is removed.
    pub(super) fn ended(&self) -> Option<(u64, Vec<Message>)> {
        let is_full = self.0.iter().map(|burst| burst.messages.len()).sum::<usize>() > WAITING_MAX;
        let has_ended = |burst: &&Burst| {
            is_full || burst.last.elapsed() >= QUIET || burst.began.elapsed() >= LONGEST
        };
        self.0.iter().find(has_ended).map(|burst| (burst.first_seq, burst.messages.clone()))
    }

    pub(super) fn remove(&mut self, first_seq: u64) {
        self.0.retain(|burst| burst.first_seq != first_seq);
    }

    /// The first record that has not been sent.
    pub(super) fn first_seq(&self) -> Option<u64> {
        self.0.first().map(|burst| burst.first_seq)
    }
}
