//! A decision as an OpenTelemetry span in its caller's trace. A span holds nothing that an agent chose,
//! and no decision waits for one: past a short queue, spans are dropped.

use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant, SystemTime};

use oncegate::settings::Telemetry;
use oncegate::{Call, Code, Decision, DecisionRequest, Gate, Redemption};
use prost::Message;

use crate::otlp;
use crate::problem::{explain, retry_after};

const QUEUE_MAX: usize = 4096;
const GATHER: Duration = Duration::from_millis(200);
/// How long one batch is tried again, while later spans wait in the queue.
const PATIENCE: Duration = Duration::from_secs(120);

static QUEUE: LazyLock<SyncSender<(Telemetry, otlp::Span)>> = LazyLock::new(|| {
    let (queue, spans) = sync_channel(QUEUE_MAX);
    _ = std::thread::Builder::new().name("spans".into()).spawn(move || send_all(&spans));
    queue
});

/// A decision that is being made.
pub(crate) struct Span {
    settings: Telemetry,
    tool: String,
    span: otlp::Span,
}

impl Span {
    /// One for `request` if it is in a trace that is sampled, by `traceparent` or else by its context.
    pub(crate) fn begin(
        gate: &Gate,
        request: &DecisionRequest<Call, Redemption>,
        traceparent: Option<&str>,
    ) -> Option<Self> {
        use DecisionRequest::{Authorize, Check, Issue, Propose, Redeem};
        let settings = &gate.settings().telemetry;
        settings.traces_url.as_ref()?;
        let (name, tool, context) = match request {
            Check(call) => ("check", &call.tool, Some(&call.context)),
            Propose(call) => ("propose", &call.tool, Some(&call.context)),
            Issue(call) => ("issue", &call.tool, Some(&call.context)),
            Authorize(call) => ("authorize", &call.tool, Some(&call.context)),
            Redeem(shown) => ("redeem", &shown.tool, None),
        };
        // A proxy checks a call again and again while it waits.
        let stated =
            context.filter(|_| name != "check").and_then(|context| context.get("traceparent"));
        let (trace_id, parent_span_id) =
            sampled_parent(traceparent.or(stated.map(String::as_str))?)?;
        let span = otlp::Span {
            trace_id,
            parent_span_id,
            span_id: rand::random::<[u8; 8]>().into(),
            name: format!("oncegate {name}"),
            kind: otlp::SERVER,
            start: unix_nanoseconds(),
            ..otlp::Span::default()
        };
        Some(Self { settings: settings.clone(), tool: tool.clone(), span })
    }

    /// Sends it on its way.
    pub(crate) fn end(mut self, decision: &Decision) {
        self.span.end = unix_nanoseconds();
        let is_declared = decision.risk.is_some()
            && !matches!(decision.code, Code::ToolNotAllowed | Code::IntentMismatch);
        let attributes = [
            ("oncegate.decision", Some(decision.verdict.to_string())),
            ("oncegate.code", Some(decision.code.to_string())),
            ("gen_ai.tool.name", is_declared.then_some(self.tool)),
            ("oncegate.risk", decision.risk.map(|risk| risk.to_string())),
            ("oncegate.intent_id", decision.intent_id.map(|id| id.to_string())),
            ("oncegate.policy_version", decision.policy_version.map(|version| version.to_string())),
        ];
        self.span.attributes = attributes
            .into_iter()
            .filter_map(|(key, value)| Some(otlp::attribute(key, value?)))
            .collect();
        _ = QUEUE.try_send((self.settings, self.span));
    }
}

/// The trace's id and the parent's, by W3C Trace Context.
fn sampled_parent(traceparent: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut parts = traceparent.trim().split('-').map(hex::decode);
    let mut next = |bytes: usize| parts.next()?.ok().filter(|part| part.len() == bytes);
    let (version, trace, parent, flags) = (next(1)?, next(16)?, next(8)?, next(1)?);
    let is_set = |id: &[u8]| id.iter().any(|byte| *byte != 0);
    (version != [0xff] && is_set(&trace) && is_set(&parent) && flags.first()? & 1 == 1)
        .then_some((trace, parent))
}

fn unix_nanoseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

fn send_all(spans: &Receiver<(Telemetry, otlp::Span)>) {
    let client = reqwest::blocking::Client::builder()
        .proxy(oncegate::https_only_proxy())
        .timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none())
        .build();
    let (Ok(client), mut is_failing) = (client, false) else { return };
    let url = |settings: &Telemetry| {
        settings.traces_url.as_ref().map(|url| url.reveal().to_owned()).unwrap_or_default()
    };
    while let Ok(first) = spans.recv() {
        std::thread::sleep(GATHER);
        let waiting = Vec::from_iter([first].into_iter().chain(spans.try_iter().take(QUEUE_MAX)));
        for batch in waiting.chunk_by(|(a, _), (b, _)| url(a) == url(b)) {
            let Some((settings, _)) = batch.first() else { continue };
            let body = otlp::export(
                &settings.service_name,
                batch.iter().map(|(_, span)| span.clone()).collect(),
            );
            let mut request = client
                .post(url(settings))
                .header("content-type", "application/x-protobuf")
                .header("user-agent", "Oncegate");
            for (name, value) in &settings.headers {
                request = request.header(name, value.reveal());
            }
            let failure = deliver(&request.body(body.encode_to_vec())).err();
            if !std::mem::replace(&mut is_failing, failure.is_some())
                && let Some(error) = failure
            {
                tracing::warn!(event = "spans_dropped", error);
            }
        }
    }
}

/// Tries again after the failures that OTLP calls retryable.
fn deliver(request: &reqwest::blocking::RequestBuilder) -> Result<(), String> {
    let end = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(500);
    loop {
        let copy = request.try_clone().ok_or("`telemetry` has a malformed URL or header")?;
        let cause = match copy.send() {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => {
                let cause = format!("the collector answered {}", answer.status());
                if !matches!(answer.status().as_u16(), 429 | 502 | 503 | 504) {
                    return Err(cause);
                }
                pause = pause.max(retry_after(answer.headers()).unwrap_or_default());
                cause
            }
            Err(error) => explain(error),
        };
        if Instant::now() + pause > end {
            return Err(cause);
        }
        std::thread::sleep(pause.mul_f64(rand::random_range(1.0..1.2)));
        pause *= 2;
    }
}
