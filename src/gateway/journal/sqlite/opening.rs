//! Opens a journal's file: checks that it is ours, and creates or migrates it if it must.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags};

use super::log::PAGE_BYTES;
use super::owners::{Owners, private_folder};
use super::{Sqlite, failure, identity, rows};
use crate::gateway::api::Error;
use crate::gateway::journal::database::address::Kind;
use crate::gateway::journal::database::upgrade;
use crate::gateway::journal::handle::Timing;
use crate::gateway::journal::migrations::{
    self, DROP_OLD_INDEXES, FIRST_SCHEMA, SECOND_SCHEMA, VERSION,
};
use crate::harness::path_walk::locate;
use crate::support::lock;

/// "AgBd" in the file's header marks it as ours.
const APPLICATION_ID: i64 = 0x4167_4264;

impl Sqlite {
    pub(super) fn open(given: &Path, may_create: bool, timing: Timing) -> Result<Self, Error> {
        let Timing { patience, only_reads, .. } = timing;
        let unusable = |error: io::Error| failure(given, error);
        let text = given.to_string_lossy();
        match fs::metadata(given) {
            _ if text.is_empty() || text.ends_with('/') || given.is_dir() => {
                return Err(failure(given, "name a file, such as journal.db, not a folder"));
            }
            // SQLite takes a file of one byte for an empty one, and overwrites it.
            Ok(file) if file.len() == 1 => return Err(failure(given, "file is not a database")),
            Err(error) if error.kind() != ErrorKind::NotFound || !may_create => {
                return Err(unusable(error));
            }
            _ => {}
        }
        // Symlinks are resolved, so that all processes use the same folder of owners, by whichever
        // name they open the file.
        let path = locate(given).map_err(unusable)?.target;
        create(&path).map_err(unusable)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection =
            Connection::open_with_flags(&path, flags).map_err(|e| failure(given, e))?;
        let (identity, owners) = (identity(&path).map_err(unusable)?, Owners::beside(&path));
        let mut journal = Self {
            connection,
            path,
            identity,
            owners,
            patience,
            only_reads,
            synced: true,
            pages_until_look: 0,
            version_when_opened: VERSION,
        };
        journal.set_up()?;
        Ok(journal)
    }

    fn set_up(&mut self) -> Result<(), Error> {
        self.connection.set_prepared_statement_cache_capacity(64);
        self.retry_while_busy(|c| c.busy_timeout(Duration::ZERO))?;
        // Closing a connection normally writes to the file. That is turned off until the file is
        // known to be ours, so that another program's database stays untouched.
        self.retry_while_busy(|c| c.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true))?;
        let found = self.stored_version()?;
        if self.only_reads {
            self.version_when_opened =
                found.ok_or_else(|| failure(&self.path, "this file holds no journal"))?;
            return self.retry_while_busy(|c| c.execute_batch("PRAGMA query_only = ON"));
        }
        #[cfg(unix)]
        if found.is_none() {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
            fs::set_permissions(&self.path, private).map_err(|error| failure(&self.path, error))?;
        }
        self.retry_while_busy(|c| c.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false))?;
        self.retry_while_busy(|c| {
            c.execute_batch(&format!(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; \
                 PRAGMA page_size = {PAGE_BYTES}; PRAGMA wal_autocheckpoint = 0"
            ))
        })?;
        let mode: String = self
            .retry_while_busy(|c| c.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)))?;
        if mode != "wal" {
            return Err(failure(&self.path, "its file system cannot hold a write-ahead log"));
        }
        if found == Some(VERSION) { Ok(()) } else { self.create_or_migrate() }
    }

    /// Creates the tables of an empty file, or migrates an older journal. If this fails, the caller
    /// drops the connection, which rolls the transaction back.
    fn create_or_migrate(&mut self) -> Result<(), Error> {
        self.run_script("BEGIN IMMEDIATE")?;
        // The version is read again under the lock, because another process may have been first.
        let found = self.stored_version()?;
        if found != Some(VERSION) {
            self.run_script(if found.is_none() { FIRST_SCHEMA } else { "" })?;
            self.run_script(SECOND_SCHEMA)?;
            for [list, id] in upgrade::members(self)? {
                let member = Kind::Member.under(&list, &id);
                self.retry_while_busy(|c| rows::write(c, &member, Some(b"")))?;
            }
            self.run_script(&format!(
                "{DROP_OLD_INDEXES} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}"
            ))?;
        }
        self.version_when_opened = found.unwrap_or(VERSION);
        self.run_script("COMMIT")
    }

    /// The journal's version, or `None` if the file is still empty. It is an error if the file is
    /// not a journal that this release can open.
    fn stored_version(&self) -> Result<Option<i64>, Error> {
        let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                   FROM pragma_application_id, pragma_user_version";
        match self
            .retry_while_busy(|c| c.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row)))?
        {
            (0, 0, 0) => Ok(None),
            (APPLICATION_ID, version @ 1..=VERSION, _) => Ok(Some(version)),
            (APPLICATION_ID, version, _) => Err(failure(&self.path, migrations::mismatch(version))),
            _ => Err(failure(&self.path, "it is another program's database; name another file")),
        }
    }
}

fn create(path: &Path) -> io::Result<()> {
    // On POSIX, closing any descriptor of a file drops all of this process's locks on it. The mutex
    // keeps other threads from opening and locking the new file before it is closed here.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CREATING);
    path.parent().map_or(Ok(()), private_folder)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.map(drop),
    }
}
