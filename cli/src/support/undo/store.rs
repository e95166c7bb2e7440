//! The database that holds one project's record, in a folder beside the journal.
//!
//! SQLite makes every step whole or absent, whenever the process is killed. Processes take turns by
//! a file lock, which the kernel releases when its holder dies.

use std::cell::Cell;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use agent_boundary::policy::undo_folder;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params, Row};
use sha2::{Digest, Sha256};

use crate::support::{Failure, GlobalOptions, locations, tenants, whole_file};

/// The version of `schema.sql`. Raise it, and convert older records, when their meaning changes.
const FORMAT: u32 = 1;

/// Long work is committed this often, so that it need not be done again after an interruption.
const SAVE_EVERY: Duration = Duration::from_millis(250);

/// Each process reads the whole write-ahead log when it starts, and emptying the log costs some syncs.
const MAX_LOG_BYTES: u64 = 512 << 10;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) struct Store {
    database: Connection,
    file: PathBuf,
    pub(crate) project: PathBuf,
    /// Long work saves its progress and fails once this time has come.
    pub(super) deadline: Option<Instant>,
    /// The tenant for which calls are being recorded. It only serves the advice after a missed deadline.
    tenant: String,
}

/// The folder of all records that belong to the journal. Postgres has no folder, so the default
/// journal's is used.
pub(super) fn folder(global: &GlobalOptions) -> std::result::Result<PathBuf, Failure> {
    let named = global.named_journal().filter(|journal| !locations::is_url(journal));
    let problem = "there is no home folder to keep undo's record in; set XDG_STATE_HOME";
    let journal = named.or_else(locations::default_journal);
    Ok(undo_folder(&locations::absolute(&journal.ok_or_else(|| Failure::Input(problem.into()))?)?))
}

/// The file of a project's record, which may not exist. Each tenant has its own.
pub(super) fn file_of(folder: &Path, project: &Path, tenant: &str) -> PathBuf {
    let hash = hex::encode(Sha256::digest(bytes(project)));
    folder.join(format!("{hash:.32}{}.db", tenants::mark(tenant)))
}

/// The files of one tenant's records in the folder.
pub(super) fn files_of_tenant(folder: &Path, tenant: &str) -> Vec<PathBuf> {
    let mark = tenants::mark(tenant);
    let is_own =
        |file: &PathBuf| file.file_stem().and_then(|it| it.to_str()?.get(32..)) == Some(&mark);
    files_in(folder).into_iter().filter(is_own).collect()
}

/// The files of all records in the folder.
pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|ending| ending == "db")).collect()
}

pub(super) fn failure(file: &Path, problem: impl Display) -> Failure {
    Failure::Input(format!("undo's record {}: {problem}", file.display()))
}

impl Store {
    /// Opens a project's record, and creates it if it is missing.
    pub(super) fn create(file: &Path, project: &Path, tenant: &str) -> Result<Self> {
        if !file.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?;
            open_private(file)?;
        }
        let store = Self { tenant: tenant.into(), ..Self::connect(file, project.into())? };
        if !store.has_tables()? {
            let _turn = store.wait_for_turn()?;
            if !store.has_tables()? {
                let database = &store.database;
                database.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")?;
                let tables = database.unchecked_transaction()?;
                tables.execute_batch(include_str!("schema.sql"))?;
                tables.execute("INSERT INTO project VALUES (?, 0)", [bytes(project)])?;
                tables.pragma_update(None, "user_version", FORMAT)?;
                tables.commit()?;
            }
        }
        Ok(store)
    }

    /// `None` if there is no record in this file.
    pub(super) fn open(file: &Path) -> Result<Option<Self>> {
        if !file.exists() {
            return Ok(None);
        }
        let mut store = Self::connect(file, PathBuf::new())?;
        if !store.has_tables()? {
            return Ok(None);
        }
        store.project =
            store.database.query_row("SELECT path FROM project", [], |row| path_at(row, 0))?;
        Ok(Some(store))
    }

    fn connect(file: &Path, project: PathBuf) -> Result<Self> {
        let database = Connection::open(file)?;
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        database.set_prepared_statement_cache_capacity(64);
        // The large cache and log are for a first snapshot, which writes the same pages again and again.
        database.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
            PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 16384",
        )?;
        Ok(Self { database, file: file.into(), project, deadline: None, tenant: String::new() })
    }

    fn has_tables(&self) -> Result<bool> {
        match self.database.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => Ok(false),
            FORMAT => Ok(true),
            other => Err(format!(
                "it has format {other}, and this harness knows only {FORMAT}; upgrade harness, or delete the file"
            )
            .into()),
        }
    }

    /// Does `work` in a transaction, while no other process uses the record.
    pub(crate) fn transact<T>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T>,
    ) -> std::result::Result<T, Failure> {
        let attempt = || -> Result<T> {
            let _turn = self.wait_for_turn()?;
            self.database.execute_batch("BEGIN")?;
            let done = work(&Transaction { store: self, saved: Instant::now().into() });
            let ended =
                self.database.execute_batch(if done.is_ok() { "COMMIT" } else { "ROLLBACK" });
            if fs::metadata(self.beside("db-wal")).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
                let _ = self.empty_log();
            }
            let value = done?;
            Ok(ended.map(|()| value)?)
        };
        attempt().map_err(|problem| failure(&self.file, problem))
    }

    /// The path of a file that belongs to this record.
    pub(super) fn beside(&self, ending: &str) -> PathBuf {
        self.file.with_extension(ending)
    }

    fn wait_for_turn(&self) -> Result<File> {
        let lock = open_private(&self.beside("lock"))?;
        let Some(deadline) = self.deadline else { return Ok(lock.lock().map(|()| lock)?) };
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(2));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err("another process is still writing it; send the call again".into());
                }
                locked => return Ok(locked.map(|()| lock)?),
            }
        }
    }

    fn empty_log(&self) -> Result<()> {
        Ok(self.database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

pub(crate) struct Transaction<'a> {
    pub(super) store: &'a Store,
    saved: Cell<Instant>,
}

impl Transaction<'_> {
    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(values)?)
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare_cached(sql)?.query_map(values, read)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.prepare_cached(sql)?.query_map(values, read)?.next().transpose()?)
    }

    /// Commits what was done so far, and goes on without giving up the turn.
    pub(super) fn save(&self) -> Result<()> {
        self.saved.set(Instant::now());
        Ok(self.execute_batch("COMMIT; BEGIN")?)
    }

    /// Like [`save`](Self::save), but the work also outlasts a power failure, and no earlier version
    /// of the data stays in the write-ahead log.
    pub(super) fn save_to_disk(&self) -> Result<()> {
        self.execute_batch("COMMIT")?;
        self.store.empty_log()?;
        Ok(self.execute_batch("BEGIN")?)
    }

    /// Long work calls this wherever the record is consistent.
    pub(super) fn keep_progress(&self) -> Result<()> {
        if self.saved.get().elapsed() < SAVE_EVERY {
            return Ok(());
        }
        self.save()?;
        if self.store.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(format!("the project is not yet copied in full. What is done is kept, so send the call again, or ask the user to run `{} undo --prepare`", tenants::harness(&self.store.tenant)).into());
        }
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.store.database
    }
}

pub(super) fn open_private(file: &Path) -> std::io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(whole_file::PRIVATE).open(file)
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(super) fn path_from(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

pub(super) fn path_at(row: &Row, index: usize) -> rusqlite::Result<PathBuf> {
    row.get(index).map(path_from)
}

/// A time as the record has it, in milliseconds since 1970.
pub(super) fn millis(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}

pub(super) fn now() -> i64 {
    millis(SystemTime::now())
}
