//! The thread that owns a database connection. Steps that wait together share one commit.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::sql::{Database, SqlTx};
use super::{Care, Executor, Job, Journal, Timing};
use crate::gateway::Error;
use crate::gateway::run::lock;

/// Bounds how long one process keeps the write lock from the others.
const MAX_BATCH: usize = 128;
const RETRY: Duration = Duration::from_millis(200);

type Queued = (Care, Box<dyn Job>);
type Connect = Box<dyn FnMut(Timing) -> Result<Box<dyn Database>, Error> + Send>;

pub(super) fn journal(connect: Connect) -> Journal {
    let timing = Arc::<Mutex<Timing>>::default();
    let ((queue, queued), shared) = (channel(), timing.clone());
    let work = move || {
        Worker { connect, timing: shared, database: None, backlog: Vec::new() }.serve(queued)
    };
    // If no thread starts, the queue is closed and every step is refused.
    let thread = thread::Builder::new().name("agent-boundary journal".into()).spawn(work).ok();
    Journal { executor: Arc::new(Handle { queue: Some(queue), thread }), timing }
}

struct Handle {
    queue: Option<Sender<Queued>>,
    thread: Option<JoinHandle<()>>,
}

impl Executor for Handle {
    fn submit(&self, care: Care, job: Box<dyn Job>) {
        let _ = self.queue.as_ref().map(|queue| queue.send((care, job)));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.queue = None;
        let other =
            self.thread.take().filter(|worker| worker.thread().id() != thread::current().id());
        let _ = other.map(JoinHandle::join);
    }
}

struct Worker {
    connect: Connect,
    timing: Arc<Mutex<Timing>>,
    database: Option<Box<dyn Database>>,
    /// Ends of attempts that could not be recorded yet.
    backlog: Vec<Queued>,
}

enum Failure {
    /// One step failed, and nothing was committed.
    Step(Error),
    Journal(Error),
}

impl Worker {
    fn serve(mut self, queued: Receiver<Queued>) {
        loop {
            let tend = self.database.as_mut().and_then(|database| database.tend());
            let due = if self.backlog.is_empty() { tend } else { Some(RETRY) };
            let first = queued.recv_timeout(due.unwrap_or(Duration::MAX));
            let closed = matches!(first, Err(RecvTimeoutError::Disconnected));
            let mut batch = std::mem::take(&mut self.backlog);
            batch.extend(first.into_iter().chain(queued.try_iter().take(MAX_BATCH)));
            if !batch.is_empty() {
                self.execute(batch);
            }
            if closed {
                return;
            }
        }
    }

    fn execute(&mut self, mut batch: Vec<Queued>) {
        let committed = match self.transact(&mut batch) {
            Ok(()) => Ok(()),
            // One step's failure must not become that of the others.
            Err(Failure::Step(_)) if batch.len() > 1 => {
                return batch.into_iter().for_each(|alone| self.execute(vec![alone]));
            }
            Err(Failure::Step(error) | Failure::Journal(error)) => Err(error),
        };
        for (care, mut job) in batch {
            job.answer(committed.clone());
            if committed.is_err() && matches!(care, Care::UntilDone | Care::LazyUntilDone) {
                self.backlog.push((care, job));
            }
        }
    }

    fn transact(&mut self, batch: &mut [Queued]) -> Result<(), Failure> {
        let synced = batch.iter().any(|(care, _)| matches!(care, Care::Synced | Care::UntilDone));
        let database = match &mut self.database {
            Some(database) => database,
            None => {
                let timing = *lock(&self.timing);
                self.database.insert((self.connect)(timing).map_err(Failure::Journal)?)
            }
        };
        let done = database.begin(synced).map_err(Failure::Journal).and_then(|now| {
            let mut tx = SqlTx::new(&mut **database, now);
            batch
                .iter_mut()
                .try_for_each(|(_, job)| job.run(&mut tx))
                .and_then(|()| tx.flush())
                .map_err(Failure::Step)?;
            database.commit().map_err(|error| Failure::Journal(Error { in_doubt: true, ..error }))
        });
        match done {
            Err(failure) => Err(match (database.roll_back(), failure) {
                (false, Failure::Step(error)) => Failure::Journal(error),
                (_, failure) => failure,
            }),
            Ok(()) => Ok(()),
        }
    }
}
