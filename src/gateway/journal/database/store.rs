//! What a database must do so that steps can run on it.

use std::time::Duration;

use super::address::{Address, Answer};
use super::stored_receipts::Unsealed;
use crate::gateway::api::Error;

/// One connection to SQLite or Postgres.
pub(crate) trait Store: Connection {
    /// Begins an attempt at some steps, and returns the time. `will_write` says that they are known to
    /// write, so that a store with one write lock need not first try to do without it.
    fn begin(&mut self, synced: bool, will_write: bool) -> Result<u64, Error>;
    /// Whether a read costs a round trip. A step then works on what it remembers or guesses, and the
    /// commit checks all of that at once.
    fn is_distant(&self) -> bool {
        false
    }
    /// Reads what is `wanted`. A store may read some of the `likely` addresses along with it.
    fn fetch(&mut self, wanted: &Address, likely: Vec<Address>) -> Result<Answers, Error>;
    /// Stores the plan's writes, provided that its reads still hold.
    fn commit(&mut self, plan: &Plan) -> Result<Verdict, Error>;
    /// Ends the last attempt, and gives up whatever is still locked.
    fn end(&mut self);
}

/// The part of a store that takes no part in checking what a step has read.
pub(crate) trait Connection: Send {
    /// Runs a query with `$1`-style parameters. It must name each table as `agent_boundary.TABLE`.
    fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>, Error>;
    /// Whether the tables of this release's version exist.
    fn is_migrated(&self) -> bool {
        true
    }
    /// Puts every receipt that has been committed into the chain, if this login may do that.
    fn seal(&mut self) -> Result<(), Error> {
        Ok(())
    }
    /// The name under which this process holds claims.
    fn owner(&mut self) -> Result<String, Error>;
    /// Whether that name is this one.
    fn is_own(&self, owner: &str) -> bool;
    /// The version that the journal had before this connection migrated it.
    fn version_when_opened(&self) -> i64;
    /// Does the upkeep that is due between transactions, such as renewing a lease. Returns how soon
    /// to call this again.
    fn maintain(&mut self) -> Option<Duration> {
        None
    }
    #[cfg(feature = "postgres")]
    fn administer(&mut self, _role: &str, _statements: &str) -> Result<(), Error> {
        Err(crate::gateway::journal::transaction::no_logins())
    }
}

pub(crate) type Answers = foldhash::HashMap<Address, Answer>;

/// All that an attempt has read, and all that it wants to store.
#[derive(Default)]
#[cfg_attr(not(all(feature = "sqlite", feature = "postgres")), allow(dead_code))]
pub(crate) struct Plan {
    /// The time that the attempt was given.
    pub now: u64,
    pub reads: Answers,
    /// A write without a value removes its row.
    pub writes: Vec<(Address, Answer)>,
    pub receipts: Vec<Unsealed>,
    /// The news for waiting callers.
    pub topics: Vec<String>,
    /// Whether it has claimed something in this process's name.
    pub claims: bool,
    /// Whether erased data must be removed from the database's own log after the commit.
    pub scrubs: bool,
    /// Whether it is the plan of several steps, which could also be committed apart.
    pub is_divisible: bool,
}

impl Plan {
    pub fn only_reads(&self) -> bool {
        self.writes.is_empty() && self.receipts.is_empty()
    }
}

/// What became of a plan.
pub(crate) enum Verdict {
    Committed,
    /// Nothing was stored, and the steps must run again. These answers replace those that were stale.
    Again(Answers),
    /// Nothing was stored, because the plan is too large. Its steps must be tried in smaller groups.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Divide,
    /// Nothing was stored, because the database objects to something in the plan.
    Refused(Error),
}

#[derive(Clone, Copy)]
pub(crate) enum Parameter<'a> {
    Text(&'a str),
    Integer(i64),
}

impl From<u64> for Parameter<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

pub(crate) type Row = Vec<Cell>;

/// One column of a row. Text comes as its bytes.
pub(crate) enum Cell {
    Null,
    Integer(i64),
    Bytes(Vec<u8>),
}

impl Cell {
    pub fn integer(&self) -> i64 {
        if let Self::Integer(number) = self { *number } else { 0 }
    }

    pub fn bytes(self) -> Option<Vec<u8>> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(self) -> Result<Option<String>, Error> {
        self.bytes().map(String::from_utf8).transpose().map_err(Error::damaged)
    }
}

pub(crate) fn columns<const N: usize>(row: Row) -> Result<[Cell; N], Error> {
    row.try_into().map_err(|_| Error::damaged("a table has the wrong columns"))
}
