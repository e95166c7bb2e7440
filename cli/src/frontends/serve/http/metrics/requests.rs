//! The metrics of this one process: its requests, and its tries at webhooks. They start at zero with it.

use std::time::Duration;

use axum::http::StatusCode;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};

/// In seconds. The last is just above the longest wait of a call.
const BUCKETS: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

pub(in crate::frontends::serve::http) struct Requests {
    pub registry: Registry,
    pub refused_connections: IntCounter,
    replies: IntCounterVec,
    durations: HistogramVec,
    webhooks: IntCounterVec,
}

impl Requests {
    pub fn new() -> prometheus::Result<Self> {
        let counters =
            |name: &str, help: &str, labels| IntCounterVec::new(Opts::new(name, help), labels);
        let durations = HistogramOpts::new(
            "harness_http_request_duration_seconds",
            "Time until a reply, with any wait for a person.",
        );
        let requests = Self {
            registry: Registry::new(),
            refused_connections: IntCounter::new(
                "harness_http_refused_connections_total",
                "Connections past the limit.",
            )?,
            replies: counters(
                "harness_http_requests_total",
                "Requests that this server has answered.",
                &["route", "status"],
            )?,
            durations: HistogramVec::new(durations.buckets(BUCKETS.into()), &["route"])?,
            webhooks: counters(
                "harness_webhook_requests_total",
                "Requests that this server has sent.",
                &["webhook", "outcome"],
            )?,
        };
        requests.registry.register(Box::new(requests.refused_connections.clone()))?;
        requests.registry.register(Box::new(requests.replies.clone()))?;
        requests.registry.register(Box::new(requests.durations.clone()))?;
        requests.registry.register(Box::new(requests.webhooks.clone()))?;
        Ok(requests)
    }

    pub fn count(&self, route: &str, status: StatusCode, took: Duration) {
        self.replies.with_label_values(&[route, status.as_str()]).inc();
        self.durations.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub fn count_webhook(&self, webhook: &str, was_delivered: bool) {
        self.webhooks
            .with_label_values(&[webhook, if was_delivered { "delivered" } else { "failed" }])
            .inc();
    }
}
