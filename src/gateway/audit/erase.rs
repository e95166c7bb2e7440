//! Erases a run. It takes many short transactions, so that other callers never wait long. If it is cut
//! off halfway, it can simply be done again.

use crate::gateway::api::{Error, Reply, Signed};
use crate::gateway::driver::Gateway;
use crate::gateway::journal::Durability;

impl Gateway {
    /// Ends a run and its child runs for good, and erases their arguments, results, reasons and
    /// checkpoints. Returns how many actions they had.
    ///
    /// The audit log still shows who did what and when, and business keys still prevent a second
    /// effect. It is refused while one of the actions waits, runs or has an unknown outcome.
    pub fn erase(&self, run: &str, person: impl Into<Signed>) -> Reply<u64> {
        let (gateway, family, run) = (self.clone(), run.to_owned(), run.to_owned());
        let begun = self.answer(person, move |lifecycle, by| lifecycle.begin_erasing(&run, by));
        Reply::new(async move {
            for run in begun.await? {
                gateway.erase_receipts(&run).await?;
            }
            let erased = gateway.erase_actions(&family).await?;
            gateway.journal.transact(Durability::Synced, |tx| tx.scrub()).await?;
            Ok(erased)
        })
    }

    /// Erases the bodies of a run's receipts before its latest `erased` one.
    async fn erase_receipts(&self, run: &str) -> Result<(), Error> {
        let (mut next, mut until) = (Some(0), 0);
        while let Some(after) = next {
            let run = run.to_owned();
            let (last, erasure) = self
                .step(Durability::Unsynced, move |lifecycle| lifecycle.find_erasure(&run, after))
                .await?;
            (next, until) = (last, erasure.unwrap_or(until));
        }
        next = Some(0);
        while let Some(after) = next {
            let run = run.to_owned();
            next = self
                .step(Durability::Unsynced, move |lifecycle| {
                    lifecycle.erase_receipts(&run, after, until)
                })
                .await?;
        }
        Ok(())
    }

    async fn erase_actions(&self, family: &str) -> Result<u64, Error> {
        let mut erased = 0;
        let mut next = Some(String::new());
        while let Some(after) = next {
            let family = family.to_owned();
            let (last, ids) = self
                .step(Durability::Unsynced, move |lifecycle| lifecycle.actions_of(&family, &after))
                .await?;
            (next, erased) = (last, erased + ids.len() as u64);
            self.step(Durability::Unsynced, move |lifecycle| lifecycle.erase_actions(&ids)).await?;
        }
        Ok(erased)
    }
}
