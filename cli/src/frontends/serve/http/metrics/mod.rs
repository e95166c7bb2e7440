//! `/metrics`, in Prometheus' text format. [`counts`] follows the receipts, [`requests`] is about this one
//! process, and what waits is read for each scrape.

pub(super) mod counts;
pub(super) mod requests;

use std::sync::Arc;
use std::time::SystemTime;

use agent_boundary::gateway::State as ActionState;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

use super::limits::Lane;
use super::server::Server;
use super::webhooks::queue;
use crate::frontends::serve::replies::Fault;
use crate::support::tokens::Kind;
use counts::{Counts, Family};

pub(super) async fn scrape(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
) -> Result<Response, Fault> {
    let viewer = server.tokens.authenticate(&headers, &server.gateway()).await?;
    let _permit = server.allowances.admit(&viewer, Lane::Usual)?;
    if viewer.kind != Kind::Viewer || viewer.tenant.is_some() {
        return Err(Fault::forbidden(
            "the metrics count every tenant, so they take a viewer's token that has no --tenant",
        ));
    }
    let scrape = Scrape(Registry::new());
    let is_broken = server.engine.current().is_err();
    let policy = server.engine.last_loaded().policy.clone();
    scrape.gauge(
        "harness_policy_broken",
        "1 while the policy has a mistake, and every call is refused.",
        is_broken.into(),
    )?;
    scrape.gauge(
        "harness_policy_observing",
        "1 while the policy is not enforced.",
        policy.only_observes().into(),
    )?;
    let counts = counts::catch_up(&server.gateway(), &policy).await?;
    let end = server.gateway().receipt_count().await?;
    scrape.gauge(
        "harness_uncounted_receipts",
        "Receipts that the totals do not include yet.",
        end.saturating_sub(counts.cursor) as f64,
    )?;
    scrape.totals(&counts)?;
    scrape.waiting(&server).await?;
    scrape.webhooks(&server, end).await?;
    let text = TextEncoder::new()
        .encode_to_string(&[scrape.0.gather(), server.requests.registry.gather()].concat())?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}

/// The metrics that are read from the journal for one scrape.
struct Scrape(Registry);

impl Scrape {
    fn totals(&self, counts: &Counts) -> prometheus::Result<()> {
        let families: [(_, _, _, &[&str]); 4] = [
            (
                Family::Decisions,
                "harness_decisions_total",
                "Calls that were let start, had to ask or were denied.",
                &["decision", "tool", "rule"],
            ),
            (
                Family::Observed,
                "harness_observed_total",
                "Asks and denials that were only recorded.",
                &["decision", "tool", "rule"],
            ),
            (
                Family::Answers,
                "harness_answers_total",
                "Calls that were approved, rejected or cancelled, or that expired.",
                &["answer", "tool"],
            ),
            (
                Family::Outcomes,
                "harness_outcomes_total",
                "How the calls that were started have ended.",
                &["outcome", "tool"],
            ),
        ];
        for (family, name, help, labels) in families {
            let counters = IntCounterVec::new(Opts::new(name, help), labels)?;
            for (series, total) in
                counts.totals.iter().filter(|(series, _)| series.family == family)
            {
                let values = [&series.what, &series.tool, &series.rule];
                counters
                    .get_metric_with_label_values(values.get(..labels.len()).unwrap_or_default())?
                    .inc_by(*total);
            }
            self.0.register(Box::new(counters))?;
        }
        Ok(())
    }

    async fn waiting(&self, server: &Server) -> Result<(), Fault> {
        let waiting =
            server.gateway().map_inbox(|entry| (entry.state(), entry.requested_at())).await?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let number = self.gauges("harness_waiting", "Actions that need a person.", &["state"])?;
        let oldest = self.gauges(
            "harness_waiting_oldest_seconds",
            "Time since the oldest of them was requested.",
            &["state"],
        )?;
        for state in [ActionState::Pending, ActionState::Unknown, ActionState::Errored] {
            let ages = waiting
                .iter()
                .filter(|(own, _)| *own == state)
                .map(|(_, since)| now.saturating_sub(*since));
            number.with_label_values(&[state.name()]).set(ages.clone().count() as f64);
            oldest.with_label_values(&[state.name()]).set(ages.max().unwrap_or(0) as f64 / 1000.0);
        }
        Ok(())
    }

    /// `end` is the number of the last receipt.
    async fn webhooks(&self, server: &Server, end: u64) -> Result<(), Fault> {
        let queued = self.gauges(
            "harness_webhook_backlog",
            "Events that are queued and not yet delivered.",
            &["webhook"],
        )?;
        let oldest = self.gauges(
            "harness_webhook_oldest_seconds",
            "The age of the oldest of them.",
            &["webhook"],
        )?;
        let unread = self.gauges(
            "harness_webhook_unread_receipts",
            "Receipts that have not been looked at for events yet.",
            &["webhook"],
        )?;
        for webhook in &server.config.webhooks {
            let name = webhook.name.clone();
            let backlog = server
                .gateway()
                .server_tables(false, move |tables| queue::backlog(tables, &name))
                .await?;
            queued.with_label_values(&[&webhook.name]).set(backlog.queued as f64);
            oldest.with_label_values(&[&webhook.name]).set(backlog.oldest.as_secs_f64());
            unread
                .with_label_values(&[&webhook.name])
                .set(end.saturating_sub(backlog.cursor) as f64);
        }
        Ok(())
    }

    fn gauge(&self, name: &str, help: &str, value: f64) -> prometheus::Result<()> {
        self.gauges(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
        Ok(())
    }

    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(gauges.clone())).map(|()| gauges)
    }
}

impl From<prometheus::Error> for Fault {
    fn from(error: prometheus::Error) -> Self {
        Self::unavailable(error)
    }
}
