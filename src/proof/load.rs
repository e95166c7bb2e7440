//! Whole scenarios at a fixed rate or a fixed concurrency, on one journal, still judged.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::Histogram;
use serde::Serialize;

use super::gate::{Bench, Shared, Variant};
use super::{Error, Gate, Scorecard, lock, text};
use crate::gateway::Journal;

/// Beyond this many at once, arrivals queue. Their wait still counts as latency.
const MAX_IN_FLIGHT: u32 = 256;

/// How workflows are started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pace {
    /// This many a second, whether or not the earlier ones have ended.
    Rate(f64),
    /// This many at a time.
    Concurrency(u32),
}

/// A gate's scenarios, played in turn as workflows.
#[derive(Clone, Debug)]
pub struct Load {
    gate: Gate,
    pace: Pace,
    workflows: u64,
    journal: Option<Journal>,
}

/// How fast the workflows were, and whether they were right.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoadReport {
    /// How they were started.
    pub pace: Pace,
    /// How many there were.
    pub workflows: u64,
    /// How long they took in all.
    pub seconds: f64,
    /// `p50`, `p90`, `p99`, `p99.9` and `max`, in milliseconds.
    pub latency_ms: BTreeMap<&'static str, f64>,
    /// The judge's findings.
    pub scorecard: Scorecard,
}

impl Load {
    /// This many workflows, at this pace.
    pub fn new(gate: Gate, pace: Pace, workflows: u64) -> Self {
        Self { gate, pace, workflows, journal: None }
    }

    /// Records them in this journal, in place of a temporary SQLite one.
    #[must_use]
    pub fn journal(self, journal: Journal) -> Self {
        Self { journal: Some(journal), ..self }
    }

    /// Runs them.
    pub fn run(&self) -> Result<LoadReport, Error> {
        self.run_with(|_| {})
    }

    /// The same, and calls `each` as one ends, with whether it went as expected.
    pub fn run_with(&self, each: impl Fn(bool) + Sync) -> Result<LoadReport, Error> {
        let (workers, gap) = match self.pace {
            Pace::Rate(rate) if (0.001..=1e6).contains(&rate) => (MAX_IN_FLIGHT, Some(1.0 / rate)),
            Pace::Concurrency(workers @ 1..=MAX_IN_FLIGHT) => (workers, None),
            _ => {
                return Err(Error::Other(format!(
                    "a rate lies between 0.001 and a million, and a concurrency between 1 and {MAX_IN_FLIGHT}"
                )));
            }
        };
        let (bench, folder) = (Bench::new(&self.gate, false)?, tempfile::tempdir().map_err(other)?);
        let scenarios =
            Vec::from_iter(bench.suite.scenarios.iter().filter(|own| bench.is_a_workflow(own)));
        if scenarios.is_empty() || self.workflows == 0 {
            return Err(Error::Other(
                "there is no workflow: a scenario with one run, which expects success".into(),
            ));
        }
        let journal = self
            .journal
            .clone()
            .unwrap_or_else(|| Journal::sqlite(folder.path().join("journal.db")));
        let name =
            format!("load-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        let results = Vec::from_iter(scenarios.iter().map(|own| ((*own).clone(), Vec::new())));
        let tally = Mutex::new((Histogram::<u64>::new(3).map_err(other)?, results));
        let (next, start) = (AtomicU64::new(0), Instant::now());
        let players = u32::try_from(self.workflows).map_or(workers, |all| all.min(workers));
        let work = || {
            let mut turns = std::iter::repeat_with(|| next.fetch_add(1, SeqCst))
                .take_while(|n| *n < self.workflows);
            while let Some((n, index)) =
                turns.next().map(|n| (n, (n % scenarios.len() as u64) as usize))
            {
                // Latency counts from when it should have begun, so a stall cannot hide those behind it.
                let due = gap.map_or_else(Instant::now, |gap| {
                    start + Duration::from_secs_f64(gap * n as f64)
                });
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let Some(scenario) = scenarios.get(index) else { return };
                let shared =
                    Some(Shared { journal: journal.clone(), name: format!("{name}-{n}"), players });
                let played = bench.play(scenario, Variant { shared, ..Variant::default() });
                let micros = due.elapsed().as_micros() as u64;
                each(played.is_expected(scenario));
                let (latencies, results) = &mut *lock(&tally);
                let _ = latencies.record(micros);
                results
                    .get_mut(index)
                    .into_iter()
                    .for_each(|(_, plays)| plays.push(played.clone().lean(scenario)));
            }
        };
        thread::scope(|scope| {
            let spawn =
                |_| thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work).map(drop);
            (0..players).try_for_each(spawn)
        })
        .map_err(other)?;
        let (seconds, (latencies, results)) = (start.elapsed().as_secs_f64(), &mut *lock(&tally));
        results.retain(|(_, plays)| !plays.is_empty());
        Ok(LoadReport {
            pace: self.pace,
            workflows: self.workflows,
            seconds,
            latency_ms: percentiles(latencies, gap.is_none()),
            scorecard: bench.score(results),
        })
    }
}

/// A caller that waits sends nothing meanwhile. So for a closed loop, each slow workflow also stands
/// for those that would have begun during it, at the median's pace.
fn percentiles(micros: &Histogram<u64>, is_closed_loop: bool) -> BTreeMap<&'static str, f64> {
    let usual = if is_closed_loop { micros.value_at_quantile(0.5) } else { 0 };
    let micros = micros.clone_correct(usual);
    let points = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
    points.map(|(name, quantile)| (name, micros.value_at_quantile(quantile) as f64 / 1000.0)).into()
}

fn other(error: impl std::fmt::Display) -> Error {
    Error::Other(text(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_stall_of_a_closed_loop_shows_in_the_percentiles() {
        let mut micros = Histogram::new(3).unwrap();
        micros.record_n(1000, 1000).unwrap();
        micros.record(1_000_000).unwrap();
        assert!(percentiles(&micros, false)["p99"] < 2.0);
        assert!(percentiles(&micros, true)["p90"] > 700.0);
    }
}
