//! Reads the actions that need a person a page at a time, since together they may not fit in memory.

use std::sync::Arc;

use super::{Entry, Gateway};
use crate::gateway::api::Reply;
use crate::gateway::journal::Durability;

impl Gateway {
    /// Calls `summarize` on each entry that [`inbox`](Self::inbox) lists, in that order, and keeps only
    /// what it returns.
    #[doc(hidden)]
    pub fn map_inbox<T: Send + 'static>(
        &self,
        mut summarize: impl FnMut(Entry) -> T + Send + 'static,
    ) -> Reply<Vec<T>> {
        let gateway = self.clone();
        let ids = self.step(Durability::Unsynced, |lifecycle| lifecycle.may_need_a_person());
        Reply::new(async move {
            let ids = Arc::new(ids.await?);
            let (mut summaries, mut start) = (Vec::new(), 0);
            while start < ids.len() {
                let ids = ids.clone();
                let mut page = gateway
                    .step(Durability::Unsynced, move |lifecycle| {
                        lifecycle.inbox_page(ids.get(start..).unwrap_or_default())
                    })
                    .await?;
                start += page.length;
                // These steps are queued together, and so share their transactions.
                let updates = page.lapsed.into_iter().map(|id| {
                    gateway.step(Durability::Synced, move |lifecycle| lifecycle.if_waiting(&id))
                });
                for update in Vec::from_iter(updates) {
                    page.waiting.extend(update.await?);
                }
                page.waiting.sort_by_key(|snapshot| snapshot.action.age_order());
                for snapshot in page.waiting {
                    summaries.push(summarize(Entry::new(snapshot)?));
                }
            }
            Ok(summaries)
        })
    }
}
