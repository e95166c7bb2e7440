//! Runs steps again and again until an attempt commits.

use std::time::Instant;

use super::draft::Draft;
use super::known::Known;
use super::store::{Plan, Store, Verdict};
use super::view::{Randomness, View};
use crate::gateway::api::Error;
use crate::gateway::journal::handle::Timing;
use crate::gateway::journal::job::{Durability, Job};

/// Steps get this many attempts even when their patience has run out.
const FEWEST_ATTEMPTS: u32 = 8;

pub(crate) type Queued = (Durability, Box<dyn Job>);

/// Why some steps were not committed.
pub(crate) enum Failure {
    /// One of the steps is at fault, so the others may succeed without it.
    Step(Error),
    /// The database itself failed.
    Journal(Error),
    /// They must be tried in smaller groups.
    TooMany,
    /// They would have had to wait, which the caller does not want.
    Busy,
}

/// A store with what has been learned of it.
pub(crate) struct Session {
    pub store: Box<dyn Store>,
    timing: Timing,
    known: Known,
    /// Whether the last steps were [`Failure::Busy`]. They come again next, and are known to write.
    was_busy: bool,
}

impl Session {
    pub fn new(store: Box<dyn Store>, timing: Timing) -> Self {
        Self { store, timing, known: Known::default(), was_busy: false }
    }

    /// Commits the steps together, and returns their news. Without `may_wait`, they get one attempt.
    pub fn transact(
        &mut self,
        batch: &mut [Queued],
        may_wait: bool,
    ) -> Result<Vec<String>, Failure> {
        let outcome = self.keep_trying(batch, may_wait);
        self.was_busy = matches!(outcome, Err(Failure::Busy));
        self.store.end();
        self.known.tidy();
        outcome
    }

    fn keep_trying(
        &mut self,
        batch: &mut [Queued],
        may_wait: bool,
    ) -> Result<Vec<String>, Failure> {
        let synced = batch.iter().any(|(durability, _)| durability.syncs());
        // Each attempt gets the same random ids, and so needs the same locks.
        let (since, mut randomness) = (Instant::now(), Randomness::default());
        let will_write = self.was_busy || batch.iter().any(|(durability, _)| durability.retries());
        let mut attempt = 0;
        loop {
            let now = self
                .store
                .begin(synced, may_wait && (will_write || attempt > 0))
                .map_err(Failure::Journal)?;
            let draft = Draft::new(&mut *self.store, &mut self.known, attempt);
            let mut view = View::new(draft, now, &mut randomness);
            // The steps after a failed one run too, so that one check corrects the guesses of all.
            let mut failure = None;
            for (_, job) in &mut *batch {
                failure = failure.or(view.run_job(&mut **job).map_err(Failure::Journal)?.err());
            }
            let mut plan = view.into_plan().map_err(Failure::Step)?;
            plan.is_divisible = batch.len() > 1;
            // An error may come from a stale row as well, so what led to it is checked too.
            if failure.is_some() {
                plan = Plan { now, reads: plan.reads, ..Plan::default() };
            } else if self.timing.only_reads && !plan.only_reads() {
                return Err(Failure::Step(Error::unavailable("this handle on it only reads")));
            }
            match self.store.commit(&plan).map_err(Failure::Journal)? {
                Verdict::Committed => {
                    if self.store.is_distant() {
                        self.known.note_writes(plan.writes);
                    }
                    return failure.map_or(Ok(plan.topics), |error| Err(Failure::Step(error)));
                }
                Verdict::Again(_) if !may_wait => return Err(Failure::Busy),
                Verdict::Again(fresh) => self.known.learn(fresh),
                Verdict::Divide => return Err(Failure::TooMany),
                Verdict::Refused(error) => return Err(Failure::Step(error)),
            }
            attempt += 1;
            if attempt >= FEWEST_ATTEMPTS && since.elapsed() > self.timing.patience {
                let why = format!("others kept changing it for {:?}", self.timing.patience);
                return Err(Failure::Journal(Error::unavailable(why)));
            }
        }
    }
}
