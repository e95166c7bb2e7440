//! A step of the state machine, packed so that a journal can queue it and run it later.

use std::sync::Arc;

use futures::channel::oneshot;

use super::Transaction;
use super::news::News;
use crate::gateway::api::Error;

/// How safely a step must be stored before its caller is answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Durability {
    /// The step survives a crash of the process, but not yet a power cut. It reaches the disk with
    /// the next synced step.
    Unsynced,
    /// The step is on disk before its caller is answered.
    Synced,
    /// Like `Synced`. If it fails, the caller gets the error, and the journal keeps trying the step
    /// in the background. This is for a tool's result, which could not be had again.
    SyncedWithRetries,
    /// Like `Unsynced`, with those same retries.
    UnsyncedWithRetries,
}

impl Durability {
    pub fn syncs(self) -> bool {
        matches!(self, Self::Synced | Self::SyncedWithRetries)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn retries(self) -> bool {
        matches!(self, Self::SyncedWithRetries | Self::UnsyncedWithRetries)
    }
}

/// Runs jobs, each in a transaction, in the order in which they were submitted.
pub(crate) trait Executor: Send + Sync {
    fn submit(&self, durability: Durability, job: Box<dyn Job>);
    /// Runs the job on the caller's thread if the journal has nothing else to do, or else submits it.
    fn run_here_if_idle(&self, durability: Durability, job: Box<dyn Job>) {
        self.submit(durability, job);
    }
    /// Where the committed steps' news is published. From this call on, so is that of other processes.
    fn listen(&self) -> Arc<News>;
    /// Whether the news of other processes arrives now.
    fn hears_others(&self) -> bool {
        true
    }
}

/// A step together with the way back to its caller.
pub(crate) trait Job: Send {
    /// Runs the step. It may be run again if its transaction is rolled back.
    fn run(&mut self, tx: &mut dyn Transaction) -> Result<(), Error>;
    /// Tells the caller whether the transaction was committed. Only the first answer is sent.
    fn answer(&mut self, committed: Result<(), Error>);
}

/// The job for a closure. It keeps the closure's value until the transaction has been committed.
pub(super) struct StepJob<F, T> {
    pub step: F,
    pub value: Option<T>,
    pub send: Option<oneshot::Sender<Result<T, Error>>>,
}

impl<F: Fn(&mut dyn Transaction) -> Result<T, Error> + Send, T: Send> Job for StepJob<F, T> {
    fn run(&mut self, tx: &mut dyn Transaction) -> Result<(), Error> {
        (self.step)(tx).map(|value| self.value = Some(value))
    }

    fn answer(&mut self, committed: Result<(), Error>) {
        let answer = committed.map(|()| self.value.take()).transpose();
        if let (Some(send), Some(answer)) = (self.send.take(), answer) {
            let _ = send.send(answer);
        }
    }
}
