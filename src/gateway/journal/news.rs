//! Wakes the callers that wait for something to change in the journal.
//!
//! News is only a topic, such as an action's id. It carries no authority: a caller that is woken reads
//! the journal again. News may be lost, so waiters also look by themselves now and then.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::task::AtomicWaker;

use super::tenants::qualified;
use crate::gateway::api::digest;
use crate::support::lock;

/// The topic of a pause that ends.
pub(crate) const PAUSES: &str = "pauses";

/// The topic of a family in which a run ends.
pub(crate) fn family_topic(tenant: &str, family: &str) -> String {
    digest::short(qualified(tenant, family))
}

/// The waiters of one journal's handle, by topic.
#[derive(Default)]
pub(crate) struct News {
    waiters: Mutex<HashMap<String, Vec<Arc<Bell>>>>,
    hears_others: AtomicBool,
}

#[derive(Default)]
struct Bell {
    has_rung: AtomicBool,
    waker: AtomicWaker,
}

impl Bell {
    fn ring(&self) {
        self.has_rung.store(true, SeqCst);
        self.waker.wake();
    }
}

impl News {
    pub(super) fn publish(&self, topic: &str) {
        // A waker may run its task at once, and that task may subscribe. So the lock is released first.
        let bells = lock(&self.waiters).get(topic).cloned();
        bells.iter().flatten().for_each(|bell| bell.ring());
    }

    /// Whether the news of other processes arrives now.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn hears_others(&self) -> bool {
        self.hears_others.load(SeqCst)
    }

    /// If this changes, every waiter is woken, because news may have been missed.
    #[cfg_attr(not(any(feature = "postgres", all(feature = "sqlite", unix))), allow(dead_code))]
    pub(super) fn set_hears_others(&self, hears_others: bool) {
        // Under the lock, so that a waiter who subscribes after seeing the change is not woken by it.
        let waiters = lock(&self.waiters);
        if self.hears_others.swap(hears_others, SeqCst) == hears_others {
            return;
        }
        let bells: Vec<_> = waiters.values().flatten().cloned().collect();
        drop(waiters);
        bells.iter().for_each(|bell| bell.ring());
    }

    pub(super) fn subscribe(self: &Arc<Self>, topics: Vec<String>) -> Subscription {
        let bell = Arc::<Bell>::default();
        let mut waiters = lock(&self.waiters);
        for topic in &topics {
            waiters.entry(topic.clone()).or_default().push(bell.clone());
        }
        Subscription { news: self.clone(), topics, bell }
    }
}

/// One waiter's interest in some topics. It ends when this is dropped.
pub(crate) struct Subscription {
    news: Arc<News>,
    pub topics: Vec<String>,
    bell: Arc<Bell>,
}

impl Subscription {
    /// Completes once there has been news since this last completed.
    pub async fn next(&self) {
        poll_fn(|context| {
            self.bell.waker.register(context.waker());
            if self.bell.has_rung.swap(false, SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut waiters = lock(&self.news.waiters);
        for topic in &self.topics {
            let Some(bells) = waiters.get_mut(topic) else { continue };
            bells.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            if bells.is_empty() {
                waiters.remove(topic);
            }
        }
    }
}
