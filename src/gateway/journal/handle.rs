//! The public handle of a journal, through which steps are queued.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::oneshot;

use super::job::{Durability, Executor, StepJob};
use super::memory::Memory;
use super::news::Subscription;
use super::{Transaction, migrations};
use crate::gateway::api::{Error, Reply};
use crate::support::lock;

/// A gateway's database. It connects when it is first used, and again after a failure.
///
/// Clones share one connection and one background thread. Steps that are queued at the same time
/// are committed together. Dropping the last clone waits for the steps that are still queued.
///
/// # Examples
///
/// ```
/// use agent_boundary::gateway::{Gateway, Journal};
/// use agent_boundary::harness::{Boundary, Call};
///
/// let folder = tempfile::tempdir()?;
/// let start_and_pay = || {
///     let journal = Journal::sqlite(folder.path().join("journal.db"));
///     let run = Gateway::new(Boundary::new(), journal).open("ticket-7", "bot").wait().unwrap();
///     run.run(Call::parse("pay", "{}"), |_| Ok::<_, String>(()))
/// };
///
/// assert!(!start_and_pay()??.replayed);
/// assert!(start_and_pay()??.replayed); // After a restart, the payment is not made again.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Journal {
    pub(super) executor: Arc<dyn Executor>,
    pub(super) timing: Arc<Mutex<Timing>>,
    pub(crate) inline: InlineSteps,
}

/// Which steps may run on the caller's own thread while the journal is idle. Handing a step to the
/// journal's thread and back takes about as long as the step itself.
#[derive(Clone)]
pub(crate) enum InlineSteps {
    None,
    Unsynced,
    /// All steps while the flag is set, and otherwise the unsynced ones.
    AllWhile(Arc<AtomicBool>),
    All,
}

/// The values of [`Journal::patience`], [`Journal::lease`] and [`Journal::read_only`].
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub patience: Duration,
    pub lease: Duration,
    pub only_reads: bool,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            patience: Duration::from_secs(10),
            lease: Duration::from_secs(30),
            only_reads: false,
        }
    }
}

impl Journal {
    /// The version of the stored format that this release writes.
    pub const VERSION: u32 = migrations::VERSION as u32;

    /// A journal in memory, for tests. It ends with the process.
    pub fn memory() -> Self {
        Self::on(Mutex::new(Memory::default()))
    }

    pub(crate) fn on(executor: impl Executor + 'static) -> Self {
        Self { executor: Arc::new(executor), timing: Arc::default(), inline: InlineSteps::None }
    }

    /// A journal in memory that reads the time from `clock`, so that a proof can move it.
    #[cfg(feature = "proof")]
    pub(crate) fn memory_at(clock: Arc<std::sync::atomic::AtomicU64>) -> Self {
        let mut memory = Memory::default();
        memory.clock = Some(clock);
        Self::on(Mutex::new(memory))
    }

    /// Sets how long to wait for a lock or for the server, ten seconds by default. Call this
    /// before the journal is first used.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        lock(&self.timing).patience = patience.clamp(Duration::from_millis(1), DAY);
        self
    }

    /// Sets how long a process may be silent before Postgres counts it as dead, thirty seconds by
    /// default. Call this before the journal is first used. SQLite sees a dead process at once.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        lock(&self.timing).lease = lease.clamp(Duration::from_millis(100), DAY);
        self
    }

    /// Makes this handle one that only reads. It creates no journal, and leaves an older one at
    /// its version. Call this before the journal is first used.
    #[must_use]
    #[doc(hidden)]
    pub fn read_only(self) -> Self {
        lock(&self.timing).only_reads = true;
        self
    }

    /// Lets an async caller's own thread run the steps that need no disk sync, such as those of a read,
    /// whenever SQLite is idle. That is faster, but the thread may then block on the disk. It never
    /// waits for the write lock.
    #[must_use]
    #[doc(hidden)]
    pub fn inline_reads(self) -> Self {
        Self { inline: InlineSteps::Unsynced, ..self }
    }

    /// Like [`inline_reads`](Self::inline_reads), and while `is_alone` is set also for the steps that wait for
    /// a disk sync. Set it only while the thread has no other call to serve, whose step could share that sync.
    #[must_use]
    #[doc(hidden)]
    pub fn inline_while(self, is_alone: Arc<AtomicBool>) -> Self {
        Self { inline: InlineSteps::AllWhile(is_alone), ..self }
    }

    /// Opens the journal now, and not on first use, so that a wrong address shows at once.
    pub fn connect(&self) -> Reply<()> {
        self.transact(Durability::Unsynced, |_| Ok(()))
    }

    /// Brings the journal to [`VERSION`](Self::VERSION), and returns the version that it had.
    ///
    /// Any first use does the same. Call this to choose the moment, because processes of an older
    /// release can no longer use a migrated journal. On Postgres only the owner's login can migrate.
    pub fn migrate(&self) -> Reply<u32> {
        self.transact(Durability::Synced, |tx| Ok(tx.version_when_opened() as u32))
    }

    /// Asks for news on these topics. See `news.rs`.
    pub(crate) fn subscribe(&self, topics: Vec<String>) -> Subscription {
        self.executor.listen().subscribe(topics)
    }

    pub(crate) fn hears_others(&self) -> bool {
        self.executor.hears_others()
    }

    /// Queues `step` to run in a transaction. An `Err` from the step rolls the transaction back.
    pub(crate) fn transact<T: Send + 'static>(
        &self,
        durability: Durability,
        step: impl Fn(&mut dyn Transaction) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        let (send, answer) = oneshot::channel();
        let job = Box::new(StepJob { step, value: None, send: Some(send) });
        let is_inline = match &self.inline {
            InlineSteps::None => false,
            InlineSteps::Unsynced => !durability.syncs(),
            InlineSteps::AllWhile(flag) => !durability.syncs() || flag.load(Relaxed),
            InlineSteps::All => true,
        };
        match is_inline {
            true => self.executor.run_here_if_idle(durability, job),
            false => self.executor.submit(durability, job),
        }
        Reply::new(async {
            answer.await.unwrap_or_else(|_| Err(Error::unavailable("its thread has ended")))
        })
    }
}

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Journal")
    }
}
