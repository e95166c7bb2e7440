//! Tells a notifier of each action that comes to need a person. `approvals.notify` is built on this.

use std::sync::Arc;

use super::{Entry, Gateway, Run};
use crate::gateway::api::{Error, Reply};
use crate::gateway::journal::Durability;

impl Gateway {
    /// Calls `notifier` once each time that an action becomes one that [`inbox`](Self::inbox) lists.
    /// It runs in the task of the action's caller, so it must not block.
    #[doc(hidden)]
    #[must_use]
    pub fn notifier(self, notifier: impl Fn(&Self, &Entry) + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.notifier = Some(Arc::new(notifier)))
    }

    /// Writes a receipt for a notification that failed. After the last try, the notifier is called again
    /// when the action's call is next sent.
    #[doc(hidden)]
    pub fn notification_failed(&self, action: &str, why: &str, was_last_try: bool) -> Reply<()> {
        let (action, why) = (action.to_owned(), why.to_owned());
        self.step(Durability::Unsynced, move |lifecycle| {
            lifecycle.notification_failed(&action, &why, was_last_try)
        })
    }

    /// Whether [`inbox`](Self::inbox) would list this action now.
    #[cfg(feature = "policy")]
    pub(crate) fn needs_a_person(&self, action: &str) -> Reply<bool> {
        let action = action.to_owned();
        self.step(Durability::Unsynced, move |lifecycle| {
            let action = lifecycle.current(&action)?;
            lifecycle.needs_a_person(&action)
        })
    }

    /// Calls the notifier if this action is owed a notification. If the journal fails here, the action
    /// is still owed one afterwards, so the caller need not hear of the failure.
    pub(super) async fn notify(&self, action: &str) {
        let Some(notifier) = &self.settings.notifier else { return };
        let action = action.to_owned();
        let owed =
            self.step(Durability::Unsynced, move |lifecycle| lifecycle.take_notification(&action));
        if let Ok(Some(Ok(entry))) = owed.await.map(|owed| owed.map(Entry::new)) {
            notifier(self, &entry);
        }
    }
}

impl Run {
    /// Sends the notifications that are still owed in this run's scope, such as that of a write whose
    /// process was killed. A front end that stays up calls this when it starts.
    #[doc(hidden)]
    pub fn send_missed_notifications(&self) -> Reply<()> {
        let (gateway, scope) = (self.gateway.clone(), self.record.scope.clone());
        Reply::new(async move {
            if gateway.settings.notifier.is_some() {
                let missed = gateway.map_inbox(move |entry| {
                    let action = entry.snapshot.action;
                    (action.scope == scope && !action.announced).then_some(action.id)
                });
                for action in missed.await?.into_iter().flatten() {
                    gateway.notify(&action).await;
                }
            }
            Ok::<_, Error>(())
        })
    }
}
