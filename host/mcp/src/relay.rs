//! Takes one request to the upstream and its answer back, across the two kinds of revision.
//!
//! An older upstream asks for more input with a request of its own, and a newer one by answering
//! `input_required`. The client is asked in whichever way it understands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::settings::McpFeature;
use oncegate::{Digest, IntentId};

use crate::inbox::{Event, Unsent};
use crate::message::*;
use crate::paused::{Cleared, Paused};
use crate::session::Exchange;
use crate::upstream::{Flight, Upstream, failure};

const PAUSE_MAX: Duration = Duration::from_secs(600);
const PAUSED_MAX: usize = 64;
const ROUNDS_MAX: usize = 10;
/// The name under which an older upstream's question stands in `inputRequests`.
const QUESTION: &str = "upstream";

/// How a relayed request ended.
pub(crate) enum Relayed {
    Answered(Reply, Option<IntentId>),
    /// It surely did not run.
    Unsent(Unsent),
    /// Nobody knows whether it ran, for this reason.
    Failed(String),
    /// The client is asked for more, or has not answered that.
    Open(Reply),
}

impl Exchange {
    /// A method that the settings let through as it is.
    pub(crate) async fn pass(&self, method: &str) -> Reply {
        let upstream = self.session.upstream(&self.hello).await?;
        if method == "logging/setLevel" && upstream.is_modern() {
            return Ok(Object::default());
        }
        let params = self.params.clone().with("_meta", &());
        let cleared = Cleared {
            method: method.into(),
            params,
            mirrored: Vec::new(),
            may_ask: true,
            intent_id: None,
        };
        let relayed = match self.resume(method) {
            Some(paused) => self.relay_paused(&upstream, paused).await,
            None => match self.relay(&upstream, cleared.clone(), None).await {
                Relayed::Unsent(_) if !upstream.is_alive() => {
                    self.relay(&self.session.upstream(&self.hello).await?, cleared, None).await
                }
                relayed => relayed,
            },
        };
        match relayed {
            Relayed::Answered(reply, _) | Relayed::Open(reply) => reply,
            Relayed::Unsent(Unsent { fault, .. }) | Relayed::Failed(fault) => Err(failure(&fault)),
        }
    }

    /// The paused request that this one repeats. Each can be taken up once, by the same caller.
    pub(crate) fn resume(&self, method: &str) -> Option<Paused> {
        let mut paused = self.session.paused.lock();
        paused.retain(|_, paused| paused.since.elapsed() < PAUSE_MAX);
        let is_repeat = !paused.is_empty()
            && (self.params.has("inputResponses") || self.params.has("requestState"));
        is_repeat
            .then(|| paused.remove(&self.pause_key(method, &self.params.text("requestState"))))?
    }

    pub(crate) async fn relay_paused(
        &self,
        upstream: &Arc<Upstream>,
        Paused { mut cleared, flight, .. }: Paused,
    ) -> Relayed {
        let flight = flight.map(|(flight, question)| {
            let answer = self.params.part("inputResponses").get(QUESTION);
            let reply = answer.ok_or_else(|| error(INVALID_PARAMS, "the client did not answer"));
            flight.upstream.tell(&response(question.raw("id"), &reply));
            flight
        });
        for key in ["inputResponses", "requestState"] {
            cleared.params = cleared.params.with(key, &self.params.raw(key));
        }
        self.relay(upstream, cleared, flight).await
    }

    /// INVARIANT: a request is sent again only where the upstream has answered by asking for that.
    pub(crate) async fn relay(
        &self,
        upstream: &Arc<Upstream>,
        mut cleared: Cleared,
        mut open: Option<Flight>,
    ) -> Relayed {
        for _ in 0..ROUNDS_MAX {
            let mut flight = open.take().unwrap_or_else(|| {
                let params =
                    cleared.params.clone().with("_meta", &self.meta_for(upstream, cleared.may_ask));
                upstream.start(&cleared.method, &params, cleared.may_ask, cleared.mirrored.clone())
            });
            let result = loop {
                match flight.next().await {
                    Event::Answered(Ok(result))
                        if result.text("resultType") == "input_required" =>
                    {
                        break result;
                    }
                    Event::Answered(reply) => return Relayed::Answered(reply, cleared.intent_id),
                    Event::Message(question)
                        if question.has("id") && self.is_modern() && self.may_hear(&question) =>
                    {
                        let state = format!("{:032x}", rand::random::<u128>());
                        let asked = object! {QUESTION => question.clone().only(|key| key == "method" || key == "params")};
                        let result = object! {"resultType" => "input_required", "inputRequests" => asked, "requestState" => state};
                        return self.pause(result, cleared, Some((flight, question)));
                    }
                    Event::Message(question) if question.has("id") => {
                        flight
                            .upstream
                            .tell(&response(question.raw("id"), &self.ask_client(&question).await));
                    }
                    Event::Message(notice) => self.notify(&notice).await,
                    // Only a first round: after that, a part of the call may have run.
                    Event::Unsent(unsent)
                        if !cleared.params.has("inputResponses")
                            && !cleared.params.has("requestState") =>
                    {
                        return Relayed::Unsent(unsent);
                    }
                    Event::Failed(fault) | Event::Unsent(Unsent { fault, .. }) => {
                        return Relayed::Failed(fault);
                    }
                }
            };
            let asked = result.part("inputRequests");
            let questions = Vec::from_iter(asked.0.keys().map(|key| (asked.part(key), key)));
            if !cleared.may_ask || !questions.iter().all(|(question, _)| self.may_hear(question)) {
                return Relayed::Failed(
                    "asked for more input, which the gate or the client does not allow here".into(),
                );
            } else if self.is_modern() {
                return self.pause(result, cleared, None);
            }
            let mut answers = Object::default();
            for (question, key) in questions {
                match self.ask_client(&question).await {
                    Ok(answer) => answers = answers.with(key, &answer),
                    refusal => return Relayed::Open(refusal),
                }
            }
            cleared.params = cleared
                .params
                .with("inputResponses", &answers)
                .with("requestState", &result.raw("requestState"));
        }
        Relayed::Failed("kept asking for more input".into())
    }

    fn pause(&self, result: Object, cleared: Cleared, flight: Option<(Flight, Object)>) -> Relayed {
        let (key, mut paused) = (
            self.pause_key(&cleared.method, &result.text("requestState")),
            self.session.paused.lock(),
        );
        let oldest = paused.iter().min_by_key(|(_, paused)| paused.since).map(|(key, _)| *key);
        if paused.len() >= PAUSED_MAX
            && let Some(oldest) = oldest
        {
            paused.remove(&oldest);
        }
        let _memory = self.origin.memory.clone();
        paused.insert(key, Paused { cleared, flight, since: Instant::now(), _memory });
        Relayed::Open(Ok(result))
    }

    fn pause_key(&self, method: &str, state: &str) -> Digest {
        let call =
            self.params.clone().only(|key| ["name", "uri", "arguments"].contains(&key)).to_line();
        let caller = serde_json::to_string(&self.origin.caller).unwrap_or_default();
        Digest::of_parts(&[method, state, &call, &caller].map(str::as_bytes))
    }

    /// Nobody approves `_meta`, so only what the protocol needs goes on.
    fn meta_for(&self, upstream: &Upstream, may_ask: bool) -> Option<Object> {
        let own = self.params.part("_meta");
        let mut meta = Object::default();
        if upstream.is_modern() {
            let level =
                own.raw(META_LOG_LEVEL).filter(|_| self.session.passes(McpFeature::Logging));
            let capabilities = self.hello.capabilities.clone().only(|_| may_ask);
            meta = self
                .hello
                .meta()
                .with(META_CAPABILITIES, &capabilities)
                .with(META_LOG_LEVEL, &level);
        }
        for name in ["traceparent", "tracestate", "baggage"] {
            meta = meta.with(name, &self.trace(name));
        }
        Some(meta.with("progressToken", &own.raw("progressToken")))
            .filter(|meta| !meta.0.is_empty())
    }

    /// A part of the W3C trace context, from the request's `_meta` or else its headers.
    pub(crate) fn trace(&self, name: &str) -> Option<String> {
        let header = || Some(self.origin.headers.as_ref()?.get(name)?.to_str().ok()?.to_owned());
        let value = self.params.part("_meta").get::<String>(name).or_else(header)?;
        let most = if name == "traceparent" { 55 } else { 8192 };
        (value.len() <= most && value.bytes().all(|byte| (b' '..=b'~').contains(&byte)))
            .then_some(value)
    }

    /// The client's capabilities are those that it has and that the settings pass.
    fn may_hear(&self, question: &Object) -> bool {
        self.hello.capabilities.has(question.text("method").split('/').next().unwrap_or_default())
    }

    async fn ask_client(&self, question: &Object) -> Reply {
        if !self.may_hear(question) {
            return Err(error(METHOD_NOT_FOUND, "the client cannot be asked for this"));
        }
        let (question, reply) = self.session.question(question);
        _ = self.origin.out.send(question).await;
        let reply = tokio::time::timeout(PAUSE_MAX, reply).await.ok().and_then(Result::ok);
        reply.unwrap_or_else(|| Err(error(INTERNAL_ERROR, "the client did not answer")))
    }

    async fn notify(&self, notice: &Object) {
        let (method, meta) = (notice.text("method"), self.params.part("_meta"));
        let params = match meta.raw("progressToken") {
            Some(token) if method == "notifications/progress" => {
                notice.part("params").with("progressToken", token)
            }
            _ if method == "notifications/message"
                && self.session.passes(McpFeature::Logging)
                && (!self.is_modern() || meta.has(META_LOG_LEVEL)) =>
            {
                notice.part("params")
            }
            _ => return,
        };
        _ = self.origin.out.send(request((), &method, &params)).await;
    }
}
