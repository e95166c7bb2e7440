//! Counts the decisions, answers and outcomes in the receipts. The totals are stored with the cursor up to
//! which they count, so every server reports the same ones, and a restart loses none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use agent_boundary::gateway::{Error, Gateway, Receipt, ServerTables};
use agent_boundary::policy::Policy;
use serde::{Deserialize, Serialize};

use crate::support::output::shortened;

const TABLE: &str = "metrics";
const KEY: &str = "counts";

/// A model chooses a tool's name, so a new series is only begun while there are fewer than this many. Tools
/// that the policy names get more room, so that invented names cannot crowd them out.
const MAX_SERIES: usize = 200;
const MAX_SERIES_FOR_NAMED_TOOLS: usize = 2000;
/// What stands for the tool and the rule past those limits.
const OTHER: &str = "(other)";

const MAX_CLAIMED: usize = 10_000;
/// Prometheus gives a scrape ten seconds by default.
const MAX_READING_TIME: Duration = Duration::from_secs(4);

/// The names in this file's types are a stored format.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Family {
    Decisions,
    Observed,
    Answers,
    Outcomes,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Series {
    pub family: Family,
    /// Which decision, answer or outcome it counts.
    pub what: String,
    pub tool: String,
    pub rule: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Counts {
    /// The number of the last receipt that is counted.
    pub cursor: u64,
    pub totals: Vec<(Series, u64)>,
    /// The actions that were counted as allowed when they were claimed, and must not be again when they commit.
    claimed: BTreeSet<String>,
}

/// Starts to count after this receipt, unless some server has started before.
pub(in crate::frontends::serve::http) fn start_at(
    tables: &mut ServerTables,
    cursor: u64,
) -> Result<(), Error> {
    let counts = tables.get(TABLE, KEY)?.unwrap_or(Counts { cursor, ..Counts::default() });
    // It is written in any case, so that a login which may not do that is found out at the start.
    tables.set(TABLE, KEY, &counts)
}

/// Counts the new receipts, for a few seconds at most.
pub(super) async fn catch_up(gateway: &Gateway, policy: &Policy) -> Result<Counts, Error> {
    let started = Instant::now();
    let stored = gateway.server_tables(false, |tables| tables.get::<Counts>(TABLE, KEY)).await?;
    let Counts { cursor: start, totals, mut claimed } = stored.unwrap_or_default();
    let (mut cursor, mut totals, end) =
        (start, BTreeMap::from_iter(totals), gateway.receipt_count().await?);
    while cursor < end && started.elapsed() < MAX_READING_TIME {
        let page = gateway.receipt_headers(cursor).await?;
        cursor = page.last().map_or(end, |receipt| receipt.seq);
        for receipt in &page {
            let Some(mut series) = series_of(receipt, &mut claimed) else { continue };
            let is_named = receipt.tool.as_ref().is_some_and(|tool| policy.names_tool(tool));
            if totals.len() >= if is_named { MAX_SERIES_FOR_NAMED_TOOLS } else { MAX_SERIES }
                && !totals.contains_key(&series)
            {
                (series.tool, series.rule) = (OTHER.into(), OTHER.into());
            }
            *totals.entry(series).or_default() += 1;
        }
    }
    let counts = Counts { cursor, totals: totals.into_iter().collect(), claimed };
    let kept =
        gateway.server_tables(false, move |tables| match tables.get::<Counts>(TABLE, KEY)? {
            // Another scrape has got at least as far.
            Some(other) if other.cursor >= counts.cursor => Ok(other),
            _ => tables.set(TABLE, KEY, &counts).map(|()| counts.clone()),
        });
    kept.await
}

/// The series in which this receipt counts, if any.
fn series_of(receipt: &Receipt, claimed: &mut BTreeSet<String>) -> Option<Series> {
    let (action, event) = (receipt.action.as_ref()?, receipt.event.as_str());
    // These events leave a claimed action as it is.
    let was_claimed = !matches!(event, "observed" | "refused" | "conflict" | "late_result")
        && claimed.remove(action);
    if event == "claimed" && claimed.len() < MAX_CLAIMED {
        claimed.insert(action.clone());
    }
    let (family, what) = match event {
        "committing" if was_claimed => return None,
        "claimed" | "committing" | "released" => (Family::Decisions, "allow"),
        "pending" | "delegated" => (Family::Decisions, "ask"),
        "denied" => (Family::Decisions, "deny"),
        "observed" => (Family::Observed, receipt.observed.as_deref()?),
        "approved" | "rejected" | "expired" | "cancelled" => (Family::Answers, event),
        "succeeded" | "errored" | "unknown" | "timed_out" => (Family::Outcomes, event),
        _ => return None,
    };
    let label = |text: Option<&String>| text.map(|text| shortened(text, 100)).unwrap_or_default();
    let rule =
        receipt.rule.as_ref().filter(|_| matches!(family, Family::Decisions | Family::Observed));
    Some(Series {
        family,
        what: what.into(),
        tool: label(receipt.tool.as_ref()),
        rule: label(rule),
    })
}
