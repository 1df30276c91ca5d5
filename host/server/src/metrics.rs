//! Prometheus metrics. No label's value comes from a caller or a policy, so their number is bounded.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use oncegate::view::Status;
use oncegate::{Code, Decision};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    decisions: Family<Labels<2>, Counter>,
    mismatches: Counter,
    responses: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    shed: Family<Labels<1>, Counter>,
    deliveries: Family<Labels<2>, Counter>,
    pub(crate) watch_failing: Gauge,
    ledger_up: Gauge,
    frozen: Gauge,
    audit_records: Gauge,
}

/// One route's own series, looked up once.
#[derive(Clone)]
pub(crate) struct RouteMeter {
    by_class: [Counter; 4],
    duration: Histogram,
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
        Self {
            decisions: register!("decisions", "Decisions, by operation and reason code"),
            mismatches: register!("intent_mismatches", "Tokens that were shown with another call"),
            responses: register!("http_responses", "Responses, by route and class of status"),
            durations: register!(
                "http_duration_seconds",
                "Time to answer",
                Family::new_with_constructor(buckets)
            ),
            shed: register!("shed", "Requests and connections refused, by the limit that they met"),
            deliveries: register!("webhook_deliveries", "Tries to deliver a webhook, by outcome"),
            watch_failing: register!(
                "policy_watch_failing",
                "1 while the watched policy does not load"
            ),
            ledger_up: register!("ledger_up", "1 if the ledger answered this scrape"),
            frozen: register!("frozen", "1 while the read-only switch is on"),
            audit_records: register!("audit_records", "The length of the audit log"),
            registry,
        }
    }

    pub(crate) fn route(&self, method: &Method, path: &str) -> RouteMeter {
        let [method, route] = [("method", method.to_string()), ("route", path.into())];
        let by_class = ["2xx", "3xx", "4xx", "5xx"].map(|class| {
            self.responses.get_or_create_owned(&[
                method.clone(),
                route.clone(),
                ("status", class.into()),
            ])
        });
        RouteMeter { by_class, duration: self.durations.get_or_create_owned(&[method, route]) }
    }

    pub(crate) fn decision(&self, operation: &str, decision: &Decision) {
        let code = if matches!(decision.code, Code::Custom(_)) {
            "CUSTOM"
        } else {
            decision.code.as_str()
        };
        self.decisions
            .get_or_create(&[("operation", operation.into()), ("code", code.into())])
            .inc();
        if decision.code == Code::IntentMismatch {
            self.mismatches.inc();
        }
    }

    pub(crate) fn shed(&self, limit: &'static str) {
        self.shed.get_or_create(&[("limit", limit.into())]).inc();
    }

    pub(crate) fn delivery(&self, webhook: &str, outcome: &'static str) {
        self.deliveries
            .get_or_create(&[("webhook", webhook.into()), ("outcome", outcome.into())])
            .inc();
    }

    pub(crate) fn render(&self, status: Option<Status>) -> String {
        self.ledger_up.set(status.is_some().into());
        if let Some(status) = status {
            self.frozen.set(status.frozen.into());
            self.audit_records.set(status.audit_records.cast_signed());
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

impl RouteMeter {
    pub(crate) fn observe(&self, status: StatusCode, took: Duration) {
        if let Some(class) = self.by_class.get(usize::from(status.as_u16() / 100).saturating_sub(2))
        {
            class.inc();
        }
        self.duration.observe(took.as_secs_f64());
    }
}
