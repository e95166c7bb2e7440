//! Counts calls for each run, and denials and observed objections for each rule. Each receipt is read only once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use agent_boundary::gateway::{Error, Gateway, Receipt};
use agent_boundary::harness::visible;
use serde::Serialize;
use serde_json::{Value, json};

use super::card::run_title;
use crate::support::tenants;

/// How long one request may spend on reading receipts. A long journal is read over several requests, so
/// the inbox does not have to wait for all of it.
const MAX_READING_TIME: Duration = Duration::from_millis(200);
/// How many runs the page lists, the latest first.
const MAX_RUNS: usize = 200;
/// How many of a rule's latest denials are kept.
const MAX_EXAMPLES: usize = 20;

#[derive(Default)]
pub(super) struct Tally {
    /// The number of the last receipt that was counted.
    seq: u64,
    /// Whether the journal may have receipts that are not counted yet.
    is_behind: bool,
    /// Who began each pause, by its tenant. `None` is the pause that holds them all.
    paused_by: BTreeMap<Option<String>, String>,
    /// The counts by tenant and run.
    runs: HashMap<(String, String), RunCounts>,
    rules: HashMap<String, Denials>,
    /// The asks and denials that were only recorded, by their rule.
    observed: HashMap<String, Denials>,
}

#[derive(Default, Serialize)]
struct RunCounts {
    /// The number of the run's latest receipt. `at` is that receipt's time.
    seq: u64,
    at: u64,
    calls: u64,
    refused: u64,
    /// Counts objections, of which one call may have several.
    observed: u64,
    cancelled: bool,
}

#[derive(Default, Serialize)]
struct Denials {
    count: u64,
    latest: VecDeque<Value>,
}

impl Tally {
    pub(super) async fn catch_up(&mut self, gateway: &Gateway) -> Result<(), Error> {
        let started = Instant::now();
        self.paused_by = gateway.pauses().await?;
        loop {
            let page = gateway.receipts(None, self.seq).await?;
            self.is_behind = !page.is_empty();
            for receipt in page {
                self.count(receipt);
            }
            if !self.is_behind || started.elapsed() > MAX_READING_TIME {
                return Ok(());
            }
        }
    }

    fn count(&mut self, receipt: Receipt) {
        let Receipt { seq, at, event, run, tenant, tool, rule, observed, reason, .. } = receipt;
        self.seq = seq;
        // A receipt without a run is about a whole tenant or the whole journal, such as a pause or its end.
        if run.is_empty() {
            return;
        }
        if let Some(rule) = rule.filter(|_| event == "denied" || observed.is_some()) {
            let rules = if observed.is_some() { &mut self.observed } else { &mut self.rules };
            let denials = rules.entry(visible(&rule)).or_default();
            denials.count += 1;
            denials.latest.truncate(MAX_EXAMPLES - 1);
            let tool = tool.as_deref().map(visible);
            denials.latest.push_front(
                json!({"at": at, "tool": tool, "reason": visible(&reason), "run": run_title(&tenant, &run), "observed": observed}),
            );
        }
        let counts = self.runs.entry((tenant, run)).or_default();
        counts.seq = seq;
        counts.at = at;
        counts.calls += u64::from(event == "requested");
        counts.refused += u64::from(event == "denied" || event == "rejected");
        counts.observed += u64::from(observed.is_some());
        counts.cancelled |= event == "run_cancelled";
    }

    /// `own` is the tenant whose pause the page's button ends. It is `None` on the owner's page.
    pub(super) fn as_json(&self, own: Option<String>) -> Value {
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by_key(|(_, counts)| Reverse(counts.seq));
        let run = |((tenant, id), counts): (&(String, String), _)| {
            let json = json!({"id": id, "name": run_title(tenant, id), "counts": counts});
            tenants::with_key(json, tenant)
        };
        let others = self.paused_by.keys().filter(|tenant| **tenant != own).flatten();
        let paused_by = |tenant| self.paused_by.get(tenant).map(|person| visible(person));
        json!({
            "is_behind": self.is_behind, "paused_by": paused_by(&own),
            "all_paused_by": own.as_ref().and(paused_by(&None)),
            "paused_tenants": others.map(|tenant| visible(tenant)).collect::<Value>(),
            "runs": runs.into_iter().take(MAX_RUNS).map(run).collect::<Value>(),
            "rules": busiest_first(&self.rules), "observed": busiest_first(&self.observed),
        })
    }
}

fn busiest_first(rules: &HashMap<String, Denials>) -> Value {
    let mut rules: Vec<_> = rules.iter().collect();
    rules.sort_by_key(|(rule, denials)| (Reverse(denials.count), *rule));
    rules.into_iter().map(|(id, denials)| json!({"id": id, "denials": denials})).collect()
}
