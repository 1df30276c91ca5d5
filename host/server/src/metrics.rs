//! Prometheus metrics. No label's value comes from a caller, so their number is bounded.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, StatusCode};
use oncegate::view::Status;
use oncegate::{Code, Decision, Time};
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The routes that decide a call at once. The others' times are mostly a person's or an upstream's.
const TIMED: [&str; 5] = ["/v1/check", "/v1/propose", "/v1/issue", "/v1/authorize", "/v1/redeem"];

/// Any further tools are counted together, since a policy may declare thousands.
const TOOLS_MAX: usize = 200;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) decisions: Arc<DecisionMeter>,
    responses: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    shed: Family<Labels<1>, Counter>,
    deliveries: Family<Labels<2>, Counter>,
    webhooks_failing: Family<Labels<1>, Gauge>,
    policy: Family<Labels<1>, Gauge>,
    waiting: Gauge,
    oldest_wait: Gauge,
    pub(crate) watch_failing: Gauge,
    ledger_up: Gauge,
    frozen: Gauge,
    audit_records: Gauge,
}

pub(crate) struct DecisionMeter {
    counts: Family<Labels<3>, Counter>,
    mismatches: Counter,
    /// Those that have a label of their own.
    tools: RwLock<HashSet<String>>,
}

/// One route's own series, looked up once.
pub(crate) struct RouteMeter {
    responses: Family<Labels<3>, Counter>,
    labels: Labels<2>,
    successes: Counter,
    duration: Option<Histogram>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("oncegate");
        macro_rules! register {
            ($name:literal, $help:literal) => {
                register!($name, $help, Default::default())
            };
            ($name:literal, $help:literal, $metric:expr) => {
                registered(&mut registry, $name, $help, $metric)
            };
        }
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.00025, 4.0, 8));
        let build: Family<Labels<1>, Gauge> = register!("build_info", "The binary's version");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION").into())]).set(1);
        Self {
            webhooks_failing: register!("webhook_failing", "1 if the last try to deliver failed"),
            policy: register!("policy_info", "The active policy's version"),
            waiting: register!("waiting_requests", "Requests that wait for a person"),
            oldest_wait: register!("oldest_wait_seconds", "How long the oldest has waited"),
            decisions: Arc::new(DecisionMeter {
                counts: register!("decisions", "Decisions, by operation, reason code and tool"),
                mismatches: register!(
                    "intent_mismatches",
                    "Tokens that were shown with another call"
                ),
                tools: RwLock::default(),
            }),
            responses: register!("http_responses", "Responses, by route and class of status"),
            durations: register!(
                "http_duration_seconds",
                "Time to answer a call",
                Family::new_with_constructor(buckets)
            ),
            shed: register!("shed", "Requests and connections refused, by the limit that they met"),
            deliveries: register!("webhook_deliveries", "Tries to deliver a webhook, by outcome"),
            watch_failing: register!(
                "policy_watch_failing",
                "How many watched policies do not load"
            ),
            ledger_up: register!("ledger_up", "1 if the ledger answered this scrape"),
            frozen: register!("frozen", "1 while the read-only switch is on"),
            audit_records: register!("audit_records", "The length of the audit log"),
            registry,
        }
    }

    /// A route starts with one series, and gains those of its failures as they happen.
    pub(crate) fn route(&self, method: &Method, path: &str) -> RouteMeter {
        let labels = [("method", method.to_string()), ("route", path.into())];
        RouteMeter {
            responses: self.responses.clone(),
            successes: self.responses.get_or_create_owned(&with_class(&labels, StatusCode::OK)),
            duration: TIMED.contains(&path).then(|| self.durations.get_or_create_owned(&labels)),
            labels,
        }
    }

    pub(crate) fn shed(&self, limit: &'static str) {
        self.shed.get_or_create(&[("limit", limit.into())]).inc();
    }

    pub(crate) fn delivery(&self, webhook: &str, outcome: &'static str) {
        self.deliveries.get_or_create(&delivery_labels(webhook, outcome)).inc();
    }

    /// An alert sees no increase in a series that starts with one.
    pub(crate) fn add_webhook(&self, webhook: &str) {
        self.webhook_failing(webhook, false);
        for outcome in ["delivered", "failed", "dropped"] {
            self.deliveries.get_or_create_owned(&delivery_labels(webhook, outcome));
        }
    }

    pub(crate) fn webhook_failing(&self, webhook: &str, is_failing: bool) {
        self.webhooks_failing.get_or_create(&[("webhook", webhook.into())]).set(is_failing.into());
    }

    /// `state` is the status and since when each request has waited, if the ledger has answered.
    pub(crate) fn render(&self, state: Option<(Status, Vec<Time>)>, now: Time) -> String {
        self.ledger_up.set(state.is_some().into());
        if let Some((status, waiting)) = state {
            self.frozen.set(status.frozen.into());
            self.audit_records.set(status.audit_records.cast_signed());
            self.waiting.set(waiting.len() as i64);
            let oldest = waiting.into_iter().min().unwrap_or(now);
            self.oldest_wait.set(now.unix_seconds() - oldest.unix_seconds());
            let version = [("version", status.policy_version.to_string())];
            if self.policy.get(&version).is_none() {
                self.policy.clear();
                self.policy.get_or_create(&version).set(1);
            }
        }
        let mut text = String::new();
        // Writing to a string does not fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn registered<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn delivery_labels(webhook: &str, outcome: &str) -> Labels<2> {
    [("webhook", webhook.into()), ("outcome", outcome.into())]
}

fn with_class(route: &Labels<2>, status: StatusCode) -> Labels<3> {
    let [method, path] = route.clone();
    [method, path, ("status", format!("{}xx", status.as_u16() / 100))]
}

impl DecisionMeter {
    /// `tool` is one that the policy declares.
    pub(crate) fn count(&self, operation: &str, tool: Option<&str>, decision: &Decision) {
        let code = match &decision.code {
            Code::Custom(_) => "CUSTOM",
            code => code.as_str(),
        };
        let tool = tool.map_or("", |tool| if self.has_label(tool) { tool } else { "(other)" });
        let labels =
            [("operation", operation.into()), ("code", code.into()), ("tool", tool.into())];
        self.counts.get_or_create(&labels).inc();
        if decision.code == Code::IntentMismatch {
            self.mismatches.inc();
        }
    }

    fn has_label(&self, tool: &str) -> bool {
        if self.tools.read().contains(tool) {
            return true;
        }
        // The encoder escapes nothing.
        let is_plain = !tool.contains(['"', '\\', '\n']);
        let mut tools = self.tools.write();
        let fits = is_plain && tools.len() < TOOLS_MAX;
        if fits {
            tools.insert(tool.into());
        }
        fits
    }
}

impl RouteMeter {
    pub(crate) fn observe(&self, status: StatusCode, took: Duration) {
        if status.is_success() {
            self.successes.inc();
        } else {
            self.responses.get_or_create(&with_class(&self.labels, status)).inc();
        }
        if let Some(duration) = &self.duration {
            duration.observe(took.as_secs_f64());
        }
    }
}
