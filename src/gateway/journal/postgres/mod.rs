//! A journal in the schema `agent_boundary` of a Postgres database, for many machines.
//!
//! Nothing here outlives a transaction: no `SET`, no session lock and no named statement. A pooler in
//! transaction mode gives each transaction another connection, which other programs use too.

mod clock;
mod link;
mod listener;
mod logins;
mod sealing;
mod sealing_state;
mod set_up;
mod step;

use std::time::{Duration, Instant};

use clock::Clock;
use link::{Failure, Link};
pub use logins::Login;
use sealing_state::{ALONE_AFTER, Sealing};

use super::database::locks::Locks;
use super::database::optimistic::{Optimistic, Request, Response, Server};
use super::database::store::{Connection, Parameter, Row};
use super::database::unmigrated::Unmigrated;
use super::database::worker;
use super::handle::{Journal, Timing};
use super::migrations::VERSION;
use super::random;
use crate::gateway::api::{Error, millis};

/// How soon upkeep that has failed is tried again.
const RETRY: Duration = Duration::from_millis(200);

impl Journal {
    /// A journal in the database at `postgres://USER:PASSWORD@HOST/DATABASE`. The first login to use
    /// it creates the tables and owns them.
    ///
    /// What the URL leaves out comes from the same variables and files as for `psql`, such as
    /// `PGHOST`, `PGPASSWORD` and `~/.pgpass`.
    ///
    /// A host other than this machine is reached through TLS with a verified certificate, from the
    /// system's roots or `?sslrootcert=FILE`. `?sslmode=require` or `disable` overrides the choice.
    pub fn postgres(url: &str) -> Self {
        Self::in_database(url, true)
    }

    /// Like [`postgres`](Self::postgres), but a database without a journal is an error. A mistyped
    /// name would otherwise look like a journal with nothing in it.
    pub fn postgres_existing(url: &str) -> Self {
        Self::in_database(url, false)
    }

    fn in_database(url: &str, may_create: bool) -> Self {
        let (url, for_news) = (url.to_owned(), url.to_owned());
        worker::journal(
            Box::new(move |timing| {
                let mut postgres = Postgres::new(&url, may_create, timing)?;
                postgres.connect_if_needed()?;
                Ok(match timing.only_reads && postgres.version_when_opened == 1 {
                    true => Box::new(Unmigrated(postgres)),
                    false => Box::new(Optimistic::new(postgres)),
                })
            }),
            Box::new(move |news| Box::new(listener::start(&for_news, news))),
        )
    }
}

struct Postgres {
    link: Link,
    timing: Timing,
    clock: Clock,
    /// The clock as it was when the present attempt began, and so as its steps have read it.
    clock_of_attempt: Clock,
    /// This process's name as an owner. It stays the same when the connection is made again, so that
    /// its claims survive a restart of the server.
    owner: String,
    /// When the lease was last renewed. `None` until this process first claims something.
    renewed: Option<Instant>,
    sealing: Sealing,
    version_when_opened: i64,
    /// Whether a database without a journal gets one. This is turned off once a journal has been
    /// seen, because a new one would know nothing of the calls that have run.
    may_create: bool,
    /// Whether the login's default isolation level is the one that the locks need.
    reads_committed: bool,
    is_in_transaction: bool,
    /// The locks that the latest request to take any has asked for.
    last_locks: Locks,
    /// When the reply to a commit was lost, until that commit is known to be over.
    lost_reply: Option<Instant>,
}

impl Postgres {
    fn new(url: &str, may_create: bool, timing: Timing) -> Result<Self, Error> {
        Ok(Self {
            link: Link::new(url, timing.patience)?,
            timing,
            clock: Clock::new(),
            clock_of_attempt: Clock::new(),
            owner: random()?,
            renewed: None,
            sealing: Sealing::default(),
            version_when_opened: VERSION,
            may_create: may_create && !timing.only_reads,
            reads_committed: true,
            is_in_transaction: false,
            last_locks: Locks::default(),
            lost_reply: None,
        })
    }

    fn connect_if_needed(&mut self) -> Result<(), Error> {
        // An open transaction's locks go with its connection, so its step must fail rather than go on.
        if self.is_in_transaction || self.link.is_connected() {
            return Ok(());
        }
        self.link.connect()?;
        self.set_up().inspect_err(|_| self.link.disconnect())?;
        self.may_create = false;
        if self.renewed.is_some() { self.renew_lease(self.timing.lease) } else { Ok(()) }
    }

    /// The statements that begin a transaction which holds locks between round trips. The timeout makes
    /// the server disconnect a client that stalls meanwhile.
    fn begin_holding(&self) -> String {
        let stall = millis(self.timing.patience).max(5000);
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {stall};"
        )
    }

    /// The statements before and after a single one that takes locks, and then reads.
    fn around_locks(&self) -> [&'static str; 2] {
        if self.reads_committed {
            ["", ""]
        } else {
            ["BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT"]
        }
    }

    fn renew_lease(&mut self, lease: Duration) -> Result<(), Error> {
        let (owner, lease, since) = (&self.owner, millis(lease), Instant::now());
        let [before, after] = self.around_locks();
        self.link.run_script(&format!(
            "{before}; SELECT agent_boundary.renew('{owner}', {lease}); {after}"
        ))?;
        self.renewed = Some(since);
        Ok(())
    }

    fn do_what_is_due(&mut self) -> Result<(), Error> {
        if self.renewed.is_some_and(|at| at.elapsed() >= self.timing.lease / 3) {
            self.connect_if_needed()?;
            self.renew_lease(self.timing.lease)?;
        }
        if self.sealing.due_since.is_some_and(|since| since.elapsed() >= ALONE_AFTER) {
            self.connect_if_needed()?;
            self.seal_all()?;
        }
        Ok(())
    }
}

impl Server for Postgres {
    fn begin(&mut self) -> Result<u64, Error> {
        self.connect_if_needed()?;
        self.wait_out_lost_commit()?;
        self.clock_of_attempt = self.clock;
        Ok(self.clock.now())
    }

    fn exchange(&mut self, request: &Request) -> Result<Result<Response, Error>, Error> {
        if !request.locks.0.is_empty() {
            self.last_locks.clone_from(&request.locks);
        }
        match self.step(request) {
            Ok(response) => response.map(Ok),
            Err(Failure { error, code: None }) => {
                self.lost_reply = request.plan.map(|_| Instant::now());
                Err(Error { in_doubt: request.plan.is_some(), ..error })
            }
            // The journal has gone missing, and connecting again says why.
            Err(Failure { error, .. }) if !self.is_in_transaction && !self.link.is_connected() => {
                Err(self.connect_if_needed().err().unwrap_or(error))
            }
            // These classes are bad data, a broken constraint, a missing right and a limit of the server.
            Err(Failure { error, code: Some(code) }) => {
                let blames_the_plan =
                    ["22", "23", "42", "54", "P0"].iter().any(|it| code.code().starts_with(it));
                if blames_the_plan { Ok(Err(error)) } else { Err(error) }
            }
        }
    }

    fn release(&mut self) {
        self.is_in_transaction = false;
        if self.link.run_script("ROLLBACK").is_err() {
            self.link.disconnect();
        }
    }
}

impl Connection for Postgres {
    fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>, Error> {
        Ok(self.link.query(sql, parameters)?)
    }

    fn seal(&mut self) -> Result<(), Error> {
        self.seal_all()
    }

    fn owner(&mut self) -> Result<String, Error> {
        Ok(self.owner.clone())
    }

    fn is_own(&self, owner: &str) -> bool {
        owner == self.owner
    }

    fn version_when_opened(&self) -> i64 {
        self.version_when_opened
    }

    fn maintain(&mut self) -> Option<Duration> {
        if self.do_what_is_due().is_err() {
            return Some(RETRY.min(self.timing.lease / 3));
        }
        let duties = [(self.renewed, self.timing.lease / 3), (self.sealing.due_since, ALONE_AFTER)];
        duties
            .into_iter()
            .filter_map(|(since, period)| Some(period.saturating_sub(since?.elapsed())))
            .min()
    }

    fn administer(&mut self, role: &str, statements: &str) -> Result<(), Error> {
        let begun = self.link.run_script(&self.begin_alone()).map_err(Error::from);
        begun.and_then(|_| self.give_rights(role, statements)).inspect_err(|_| self.release())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.renewed.is_some() {
            let _ = self.renew_lease(Duration::ZERO);
        }
        if self.sealing.due_since.is_some() {
            let _ = self.seal_all();
        }
    }
}
