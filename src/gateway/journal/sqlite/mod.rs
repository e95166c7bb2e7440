//! A journal in one SQLite file, for the processes of one machine.
//!
//! A step first runs on a snapshot, without a lock. If it has something to write, the snapshot becomes a
//! write transaction. If another process has written meanwhile, the step runs again under the write lock.

#[cfg(unix)]
mod doorbells;
mod log;
mod opening;
mod owners;
mod rows;

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, params_from_iter};

use self::owners::Owners;
use self::rows::Found;
use super::Journal;
use super::database::address::{Address, Group, Kind, join_group};
use super::database::receipt_pages::chain_end;
use super::database::store::{self, Answers, Cell, Parameter, Plan, Row, Store, Verdict};
use super::database::unmigrated::Unmigrated;
use super::database::worker;
use super::migrations::{self, VERSION};
use super::transaction::system_time;
use crate::gateway::api::Error;
use crate::harness::path_walk::locate;

impl Journal {
    /// A journal in this SQLite file. If the file is not there, it is created with mode 0600, and its
    /// folder too. Processes on one machine can share it, but not over a network file system.
    pub fn sqlite(path: impl AsRef<Path>) -> Self {
        Self::in_file(path.as_ref(), true)
    }

    /// Like [`sqlite`](Self::sqlite), but a missing file is an error. Use this for an approver or an
    /// auditor, to whom a mistyped path would otherwise look like a journal with nothing to do.
    pub fn sqlite_existing(path: impl AsRef<Path>) -> Self {
        Self::in_file(path.as_ref(), false)
    }

    fn in_file(path: &Path, may_create: bool) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let for_news = path.clone();
        worker::journal(
            Box::new(move |timing| match Sqlite::open(&path, may_create, timing)? {
                old if timing.only_reads && old.version_when_opened == 1 => {
                    Ok(Box::new(Unmigrated(old)))
                }
                sqlite => Ok(Box::new(sqlite)),
            }),
            Box::new(move |news| {
                let folder =
                    locate(&for_news).map(|file| Owners::beside(&file.target).folder.clone());
                #[cfg(unix)]
                return Box::new(
                    folder.and_then(|it| doorbells::Doorbell::install(&it, news)).ok(),
                );
                #[cfg(not(unix))]
                Box::new((folder.ok(), news))
            }),
        )
    }
}

struct Sqlite {
    connection: Connection,
    path: PathBuf,
    /// The file's device and inode when it was opened.
    identity: (u64, u64),
    owners: Owners,
    patience: Duration,
    only_reads: bool,
    /// Whether `PRAGMA synchronous` is now set to sync each commit.
    synced: bool,
    /// About how many more pages this connection may write before it looks at the length of the log again.
    pages_until_look: usize,
    version_when_opened: i64,
}

impl Sqlite {
    /// Like [`keep_trying`](Self::keep_trying), with an error for the user.
    fn retry_while_busy<T>(
        &self,
        step: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        self.keep_trying(step).map_err(|error| match is_busy(&error) {
            true => failure(
                &self.path,
                format!(
                    "it stayed locked for {:?}, because another program is in the middle of a \
                     transaction; end that program or let it finish, and try again",
                    self.patience
                ),
            ),
            false => failure(&self.path, error),
        })
    }

    /// Runs `step`, and tries again at short intervals while another process holds the lock. SQLite's
    /// own busy timeout sleeps for up to 100 ms between tries, which lets busy processes starve others.
    fn keep_trying<T>(
        &self,
        step: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let since = Instant::now();
        loop {
            match step(&self.connection) {
                Err(error) if is_busy(&error) && since.elapsed() < self.patience => {
                    std::thread::sleep(
                        (since.elapsed() / 4)
                            .clamp(Duration::from_micros(50), Duration::from_millis(1)),
                    );
                }
                done => return done,
            }
        }
    }

    fn run(&self, sql: &str) -> Result<(), Error> {
        self.retry_while_busy(|c| c.prepare_cached(sql)?.execute([])).map(drop)
    }

    fn run_script(&self, statements: &str) -> Result<(), Error> {
        self.retry_while_busy(|c| c.execute_batch(statements))
    }

    fn is_alive(&self, owner: &str) -> Result<bool, Error> {
        self.owners.is_alive(owner).map_err(|error| failure(&self.path, error))
    }

    /// Those of the committing actions whose process is gone.
    fn orphans_among(&self, members: Group) -> Result<Group, Error> {
        let (mut orphans, mut are_alive) = (Group::new(), HashMap::new());
        for (id, owner) in members {
            let is_alive = are_alive.entry(owner).or_insert_with_key(|owner| self.is_alive(owner));
            orphans.extend((!is_alive.clone()?).then(|| (id, String::new())));
        }
        Ok(orphans)
    }

    /// Returns `false` if another connection holds the write lock, or has written since the snapshot.
    fn write(&mut self, plan: &Plan) -> Result<bool, Error> {
        let mut end = if plan.receipts.is_empty() { Default::default() } else { chain_end(self)? };
        let mut write_all = || {
            for (address, value) in &plan.writes {
                rows::write(&self.connection, address, value.as_deref().map(Vec::as_slice))?;
            }
            plan.receipts.iter().try_for_each(|row| {
                end.seal(plan.now, &row.headers, &row.body_hashes);
                rows::append(&self.connection, row, &end)
            })
        };
        match write_all() {
            Err(error) if is_busy(&error) => Ok(false),
            written => written.map(|()| true).map_err(|error| failure(&self.path, error)),
        }
    }
}

impl Store for Sqlite {
    fn begin(&mut self, synced: bool, will_write: bool) -> Result<u64, Error> {
        self.end();
        // If the file was deleted, SQLite would go on writing to it, and no other process would see
        // those writes.
        if identity(&self.path).ok() != Some(self.identity) {
            return Err(failure(&self.path, "it was removed or replaced while in use"));
        }
        if synced != self.synced {
            self.run_script(if synced {
                "PRAGMA synchronous = FULL"
            } else {
                "PRAGMA synchronous = NORMAL"
            })?;
            self.synced = synced;
        }
        self.run(if will_write { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
        // A newer release may have migrated the file since it was opened.
        match self.retry_while_busy(|c| {
            c.prepare_cached("PRAGMA user_version")?.query_row([], |r| r.get(0))
        })? {
            VERSION => Ok(system_time()),
            other => Err(failure(&self.path, migrations::mismatch(other))),
        }
    }

    fn fetch(&mut self, wanted: &Address, _: Vec<Address>) -> Result<Answers, Error> {
        let value = match wanted.kind {
            Kind::Gone => (!self.is_alive(&wanted.first)?).then(Vec::new),
            kind => match self.retry_while_busy(|c| rows::read(c, wanted))? {
                Found::Row(value) => value,
                Found::Group(members) if kind == Kind::Orphans => {
                    join_group(&self.orphans_among(members)?)
                }
                Found::Group(group) => join_group(&group),
            },
        };
        Ok(Answers::from_iter([(wanted.clone(), value.map(Arc::new))]))
    }

    fn commit(&mut self, plan: &Plan) -> Result<Verdict, Error> {
        match self.write(plan) {
            Ok(true) => {}
            Ok(false) => return Ok(Verdict::Again(Answers::default())),
            Err(error) => return Ok(Verdict::Refused(error)),
        }
        self.run("COMMIT").map_err(|error| Error { in_doubt: true, ..error })?;
        #[cfg(unix)]
        if !plan.topics.is_empty() {
            _ = doorbells::ring(&self.owners.folder, &plan.topics);
        }
        if plan.scrubs {
            self.truncate_log()?;
        }
        // The commit stands even if the checkpoint fails, and the next commit tries it again.
        if !plan.only_reads() {
            _ = self.checkpoint_a_long_log(plan);
        }
        Ok(Verdict::Committed)
    }

    fn end(&mut self) {
        if !self.connection.is_autocommit() {
            _ = self.run("ROLLBACK");
        }
    }
}

impl store::Connection for Sqlite {
    fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>, Error> {
        // SQLite numbers `$1` and `$2` in the order of their first appearance, and not by the digit.
        // So every statement must mention its parameters in order.
        let bound = || {
            params_from_iter(parameters.iter().map(|parameter| match *parameter {
                Parameter::Text(text) => ValueRef::Text(text.as_bytes()),
                Parameter::Integer(number) => ValueRef::Integer(number),
            }))
        };
        let cell = |value: ValueRef| match value {
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
            ValueRef::Null | ValueRef::Real(_) => Cell::Null,
        };
        let sql = sql.replace("agent_boundary.", "");
        self.retry_while_busy(|c| {
            let mut statement = c.prepare_cached(&sql)?;
            let columns = statement.column_count();
            statement
                .query_map(bound(), |row| (0..columns).map(|n| row.get_ref(n).map(cell)).collect())?
                .collect()
        })
    }

    fn owner(&mut self) -> Result<String, Error> {
        self.owners.own().map_err(|error| failure(&self.path, error))
    }

    fn is_own(&self, owner: &str) -> bool {
        self.owners.is_own(owner)
    }

    fn version_when_opened(&self) -> i64 {
        self.version_when_opened
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn failure(path: &Path, cause: impl Display) -> Error {
    Error::unavailable(format!("{}: {cause}", path.display()))
}

#[cfg(unix)]
fn identity(path: &Path) -> io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody remove an open database, so there is nothing to compare.
#[cfg(not(unix))]
fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|_| (0, 0))
}
