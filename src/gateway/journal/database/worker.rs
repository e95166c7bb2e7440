//! The thread that owns a database connection. Steps that are queued at the same time run in one
//! transaction, and so share one disk sync.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::attempts::{Failure, Queued, Session};
use super::store::Store;
use crate::gateway::api::Error;
use crate::gateway::journal::handle::{Journal, Timing};
use crate::gateway::journal::job::{Durability, Executor, Job};
use crate::gateway::journal::news::News;
use crate::support::lock;

/// The most steps in one transaction. It bounds how long other processes wait for its locks.
const MAX_BATCH: usize = 128;
/// How soon the steps in the backlog are tried again.
const RETRY: Duration = Duration::from_millis(200);

type Connect = Box<dyn FnMut(Timing) -> Result<Box<dyn Store>, Error> + Send>;
/// Starts to pass on the news of other processes. That ends when the value that it returns is dropped.
type Listen = Box<dyn Fn(Arc<News>) -> Box<dyn Any + Send + Sync> + Send + Sync>;

/// A journal whose thread calls `connect` on first use, and again after that has failed. It calls
/// `listen` when a caller first waits.
pub(in crate::gateway::journal) fn journal(connect: Connect, listen: Listen) -> Journal {
    let (timing, news) = (Arc::<Mutex<Timing>>::default(), Arc::<News>::default());
    let (queue, queued) = channel();
    let worker = Mutex::new(Worker {
        connect,
        timing: timing.clone(),
        session: None,
        backlog: Vec::new(),
        news: news.clone(),
    });
    let shared = Arc::new(Shared { worker, waiting: AtomicUsize::new(0) });
    let own = shared.clone();
    // If the thread cannot start, its end of the queue is dropped, and every step fails.
    let thread = thread::Builder::new().name("agent-boundary journal".into());
    let thread = thread.spawn(move || own.serve(&queued)).ok();
    let (queue, listener) = (Some(queue), OnceLock::new());
    Journal { timing, ..Journal::on(Handle { queue, thread, shared, news, listen, listener }) }
}

struct Handle {
    /// Sending `None` wakes the thread without giving it a step, so that it looks at the backlog.
    queue: Option<Sender<Option<Queued>>>,
    thread: Option<JoinHandle<()>>,
    shared: Arc<Shared>,
    news: Arc<News>,
    listen: Listen,
    listener: OnceLock<Box<dyn Any + Send + Sync>>,
}

struct Shared {
    worker: Mutex<Worker>,
    /// How many steps are in the queue. While there are any, no later step may run inline and
    /// overtake them.
    waiting: AtomicUsize,
}

impl Handle {
    fn send(&self, step: Option<Queued>) {
        let _ = self.queue.as_ref().map(|queue| queue.send(step));
    }
}

impl Executor for Handle {
    fn submit(&self, durability: Durability, job: Box<dyn Job>) {
        self.shared.waiting.fetch_add(1, SeqCst);
        self.send(Some((durability, job)));
    }

    fn run_here_if_idle(&self, durability: Durability, job: Box<dyn Job>) {
        let mut unfinished = vec![(durability, job)];
        if let Ok(mut worker) = self.shared.worker.try_lock()
            && self.shared.waiting.load(SeqCst) == 0
            && worker.backlog.is_empty()
            && worker.session.as_ref().is_some_and(|session| !session.store.is_distant())
        {
            unfinished = worker.execute(unfinished, false);
            if !worker.backlog.is_empty() {
                self.send(None);
            }
        }
        unfinished.into_iter().for_each(|(durability, job)| self.submit(durability, job));
    }

    fn listen(&self) -> Arc<News> {
        self.listener.get_or_init(|| (self.listen)(self.news.clone()));
        self.news.clone()
    }

    fn hears_others(&self) -> bool {
        self.news.hears_others()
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

impl Shared {
    /// The thread's loop. It ends when the last handle is dropped and the queue is empty.
    fn serve(&self, queued: &Receiver<Option<Queued>>) {
        let mut due = None;
        loop {
            let first = queued.recv_timeout(due.unwrap_or(Duration::MAX));
            let closed = matches!(first, Err(RecvTimeoutError::Disconnected));
            let mut worker = lock(&self.worker);
            let mut batch = std::mem::take(&mut worker.backlog);
            let new = first.into_iter().chain(queued.try_iter().take(MAX_BATCH)).flatten();
            batch.extend(new.inspect(|_| _ = self.waiting.fetch_sub(1, SeqCst)));
            if !batch.is_empty() {
                worker.execute(batch, true);
            }
            if closed {
                // The connection is dropped on this thread. A Postgres connection owns a tokio runtime,
                // and dropping that inside the caller's runtime would panic.
                worker.session = None;
                return;
            }
            let maintain = worker.session.as_mut().and_then(|session| session.store.maintain());
            due = if worker.backlog.is_empty() { maintain } else { Some(RETRY) };
        }
    }
}

struct Worker {
    connect: Connect,
    timing: Arc<Mutex<Timing>>,
    session: Option<Session>,
    /// The steps that failed and must be retried, such as recording a tool's result.
    backlog: Vec<Queued>,
    news: Arc<News>,
}

impl Worker {
    /// Runs the steps in one transaction and answers their callers. Without `may_wait`, it returns the
    /// steps instead if another writer is in their way.
    fn execute(&mut self, mut batch: Vec<Queued>, may_wait: bool) -> Vec<Queued> {
        let committed = match self.session().and_then(|it| it.transact(&mut batch, may_wait)) {
            Ok(topics) => {
                topics.iter().for_each(|topic| self.news.publish(topic));
                Ok(())
            }
            Err(Failure::Busy) => return batch,
            Err(Failure::Journal(error)) => Err(error),
            Err(Failure::Step(error)) if batch.len() == 1 => Err(error),
            // Each half is tried by itself, so that in the end only the step that is at fault fails.
            Err(Failure::Step(_) | Failure::TooMany) => {
                let later = batch.split_off(batch.len() / 2);
                self.execute(batch, true);
                return self.execute(later, true);
            }
        };
        for (durability, mut job) in batch {
            job.answer(committed.clone());
            if committed.is_err() && durability.retries() {
                self.backlog.push((durability, job));
            }
        }
        Vec::new()
    }

    fn session(&mut self) -> Result<&mut Session, Failure> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                let timing = *lock(&self.timing);
                Session::new((self.connect)(timing).map_err(Failure::Journal)?, timing)
            }
        };
        Ok(self.session.insert(session))
    }
}
