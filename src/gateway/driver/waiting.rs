//! Waiting for a change that may come from another process.
//!
//! The journal wakes a waiter when a step changes what it waits for. No step announces an expiry or the
//! death of a process, and news can be lost. So a waiter also looks by itself, less and less often.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use futures::future::select;
use futures_timer::Delay;

use super::Run;
use crate::gateway::api::{Stopped, StoppedKind, millis};
use crate::gateway::journal::news::{PAUSES, Subscription, family_topic};
use crate::gateway::lifecycle::blocker_of;

/// The time before a waiter's first look of its own. Each later one takes four times as long.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(125);
/// The longest time between two looks.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// The same while no news can be counted on: behind a pooler, or while another process runs the call.
const LONGEST_DEAF_PAUSE: Duration = Duration::from_millis(500);

/// One call's wait, with the time that it may still spend on it.
pub(super) struct Wait {
    run: Run,
    since: Instant,
    limit: Duration,
    pause: Duration,
    subscription: Option<Subscription>,
    /// Whether it waits for another process, whose death nobody would announce.
    is_for_a_process: bool,
}

impl Wait {
    pub(super) fn new(run: &Run, limit: Duration) -> Self {
        let (run, since) = (run.clone(), Instant::now());
        Self { run, since, limit, pause: FIRST_PAUSE, subscription: None, is_for_a_process: false }
    }

    /// Waits until a call that was stopped in this way should look again. Returns `false` at once if
    /// the time is up.
    pub(super) async fn after(&mut self, stopped: &Stopped) -> bool {
        self.is_for_a_process = stopped.kind() == StoppedKind::Running;
        self.for_news_of(stopped.action().into_iter().chain(blocker_of(stopped))).await
    }

    /// The same for a change to one of these actions, to the run, or to a pause.
    pub(super) async fn for_news_of(&mut self, actions: impl IntoIterator<Item = &str>) -> bool {
        let left = self.limit.saturating_sub(self.since.elapsed());
        if left.is_zero() {
            return false;
        }
        let (record, journal) = (&self.run.record, &self.run.gateway.journal);
        let mut topics = vec![family_topic(&record.tenant, &record.family), PAUSES.into()];
        topics.extend(actions.into_iter().map(String::from).chain(record.parent_action.clone()));
        let Some(subscription) = self.subscription.as_ref().filter(|it| it.topics == topics) else {
            // The change may have come since the last look, so the caller looks once more right away.
            self.subscription = Some(journal.subscribe(topics));
            return true;
        };
        let longest = if journal.hears_others() && !self.is_for_a_process {
            LONGEST_PAUSE
        } else {
            LONGEST_DEAF_PAUSE
        };
        let pause = self.pause.min(longest);
        self.pause = pause * 4;
        select(pin!(subscription.next()), Delay::new(until_next_multiple(pause).min(left))).await;
        true
    }
}

/// All waiters look at the same moments by the clock, so that their steps share a transaction.
fn until_next_multiple(pause: Duration) -> Duration {
    let now = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    pause - Duration::from_millis(now % millis(pause))
}
