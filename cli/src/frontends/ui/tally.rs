//! Follows the receipts, and counts each run's calls and each rule's objections. It reads a receipt only once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use agent_boundary::gateway::{Error, Gateway, Receipt};
use agent_boundary::harness::visible;
use serde::Serialize;
use serde_json::{Value, json};

use super::card::run_title;
use super::objections::Objections;
use crate::support::tenants;

/// How long one request may spend on reading receipts. A long journal is read over several requests, so
/// the inbox does not have to wait for all of it.
const MAX_READING_TIME: Duration = Duration::from_millis(200);
/// How many runs are listed, unless a request asks for more.
pub(super) const USUAL_RUNS: usize = 200;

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
    pub(super) denials: Objections,
    /// The asks and denials that were only recorded.
    pub(super) observed: Objections,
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

impl Tally {
    /// Counts the new receipts, and passes each to `listener`.
    pub(super) async fn catch_up(
        &mut self,
        gateway: &Gateway,
        mut listener: impl FnMut(&Receipt),
    ) -> Result<(), Error> {
        let started = Instant::now();
        self.paused_by = gateway.pauses().await?;
        loop {
            let page = gateway.receipts(None, self.seq).await?;
            self.is_behind = !page.is_empty();
            for receipt in page {
                listener(&receipt);
                self.count(receipt);
            }
            if !self.is_behind || started.elapsed() > MAX_READING_TIME {
                return Ok(());
            }
        }
    }

    fn count(&mut self, receipt: Receipt) {
        self.seq = receipt.seq;
        // A receipt without a run is about a whole tenant or the whole journal, such as a pause or its end.
        if receipt.run.is_empty() {
            return;
        }
        match (&receipt.rule, receipt.event.as_str()) {
            (Some(rule), _) if receipt.observed.is_some() => self.observed.add(&receipt, rule),
            (Some(rule), "denied") => self.denials.add(&receipt, rule),
            (_, "erased") => {
                self.denials.erase(&receipt.tenant, &receipt.run);
                self.observed.erase(&receipt.tenant, &receipt.run);
            }
            _ => {}
        }
        let Receipt { seq, at, event, run, tenant, observed, .. } = receipt;
        let counts = self.runs.entry((tenant, run)).or_default();
        counts.seq = seq;
        counts.at = at;
        counts.calls += u64::from(event == "requested");
        counts.refused += u64::from(event == "denied" || event == "rejected");
        counts.observed += u64::from(observed.is_some());
        counts.cancelled |= event == "run_cancelled";
    }

    /// How far the receipts have been read, and the pauses. `own` is the tenant whose pause the page's button
    /// ends. It is `None` on the owner's page.
    pub(super) fn status(&self, own: Option<String>) -> Value {
        let others = self.paused_by.keys().filter(|tenant| **tenant != own).flatten();
        let paused_by = |tenant| self.paused_by.get(tenant).map(|person| visible(person));
        json!({
            "seq": self.seq, "is_behind": self.is_behind, "paused_by": paused_by(&own),
            "all_paused_by": own.as_ref().and(paused_by(&None)),
            "paused_tenants": others.map(|tenant| visible(tenant)).collect::<Value>(),
        })
    }

    /// How many runs have all these words in their name or tenant, and the `most` latest of them.
    pub(super) fn runs(&self, words: &str, most: usize) -> (usize, Value) {
        let words = words.to_lowercase();
        let has = |text: &str, word| text.to_lowercase().contains(word);
        let mut runs = Vec::from_iter(self.runs.iter().filter(|((tenant, id), _)| {
            words.split_whitespace().all(|word| has(id, word) || has(tenant, word))
        }));
        runs.sort_by_key(|(_, counts)| Reverse(counts.seq));
        let run = |((tenant, id), counts): (&(String, String), _)| {
            let json = json!({"id": id, "name": run_title(tenant, id), "counts": counts});
            tenants::with_key(json, tenant)
        };
        (runs.len(), runs.into_iter().take(most).map(run).collect())
    }
}
