//! Sorts what an upstream sends by the request that it belongs to.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::message::{Object, Reply};

pub(crate) struct Inbox {
    /// With whether each may ask the client for more input.
    pub(crate) flights: Mutex<BTreeMap<u64, (mpsc::Sender<Event>, bool)>>,
    /// What belongs to no request.
    pub(crate) others: mpsc::Sender<Object>,
    pub(crate) ended: OnceLock<String>,
}

pub(crate) enum Event {
    Answered(Reply),
    /// Nobody knows whether the request took effect.
    Failed(String),
    /// The request never left, or was turned away before anything ran.
    Unsent(Unsent),
    /// A notification, or a request for the client.
    Message(Object),
}

pub(crate) struct Unsent {
    pub(crate) fault: String,
    /// When sending it again may help.
    pub(crate) retry_after: Option<std::time::Duration>,
}

impl Inbox {
    /// `stream` is the request on whose stream the text came, where the transport knows.
    pub(crate) fn receive(&self, text: &str, stream: Option<u64>) {
        let Some(message) = message_in(text) else { return };
        let (method, mut flights) = (message.text("method"), self.flights.lock());
        if method.is_empty() {
            if let Some(id) = stream.or(message.get("id")).filter(|_| message.is_response())
                && let Some((flight, _)) = flights.remove(&id)
            {
                _ = flight.try_send(Event::Answered(message.reply()));
            }
            return;
        }
        let is_question =
            matches!(&*method, "elicitation/create" | "sampling/createMessage" | "roots/list");
        let owner = match &*method {
            "notifications/progress" => message.part("params").get("progressToken"),
            // Nothing says which call asks, so each call that it could be must be one that may.
            _ if is_question
                && stream.is_none()
                && !flights.values().all(|(_, may_ask)| *may_ask) =>
            {
                None
            }
            _ if is_question || method == "notifications/message" => {
                stream.or(flights.keys().next_back().copied())
            }
            _ => None,
        };
        match owner.and_then(|id| flights.get(&id)).filter(|(_, may_ask)| *may_ask || !is_question)
        {
            Some((flight, _)) => offer(flight, Event::Message(message)),
            None => drop(self.others.try_send(message)),
        }
    }

    pub(crate) fn end(&self, id: u64, event: Event) {
        if let Some((flight, _)) = self.flights.lock().remove(&id) {
            _ = flight.try_send(event);
        }
    }

    pub(crate) fn close(&self, fault: &str) {
        _ = self.ended.set(fault.into());
        for (flight, _) in std::mem::take(&mut *self.flights.lock()).into_values() {
            _ = flight.try_send(Event::Failed(fault.into()));
        }
    }
}

/// Leaves room for the answer, however much the upstream chatters.
fn offer(flight: &mpsc::Sender<Event>, event: Event) {
    if flight.capacity() > 1 {
        _ = flight.try_send(event);
    }
}

/// Servers print logs among their messages, and some leave a line unfinished before an answer.
fn message_in(line: &str) -> Option<Object> {
    let read = |text: &str| {
        serde_json::from_str::<Object>(text).ok().filter(|message| message.text("jsonrpc") == "2.0")
    };
    let starts = line.match_indices("{\"").take(4);
    read(line).or_else(|| {
        starts.filter_map(|(start, _)| read(line.get(start..)?)).find(Object::is_response)
    })
}
