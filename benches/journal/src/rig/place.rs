//! An empty place for one journal, which is removed afterwards.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::product::next_number;
use super::relay::Relay;
use super::server;

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Postgres,
}

impl Store {
    pub const BOTH: [Self; 2] = [Self::Sqlite, Self::Postgres];
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sqlite { "SQLite" } else { "Postgres" })
    }
}

pub struct Place {
    folder: TempDir,
    /// The name of the Postgres database. Without one, the journal is a file in `folder`.
    database: Option<String>,
}

impl Place {
    pub fn new(store: Store) -> Self {
        match store {
            Store::Sqlite => Self::with(None),
            Store::Postgres => Self::database(),
        }
    }

    fn database() -> Self {
        let name = format!("bench_{}_{}", std::process::id(), next_number());
        server::administer(&format!("CREATE DATABASE {name}"));
        Self::with(Some(name))
    }

    pub fn copy_of_file(journal: &Path) -> Self {
        let place = Self::with(None);
        fs::copy(journal, place.address()).unwrap();
        // Otherwise the journal's first sync would have to write out the whole copy.
        fs::File::open(place.address()).unwrap().sync_all().unwrap();
        place
    }

    fn with(database: Option<String>) -> Self {
        Self { folder: tempfile::tempdir_in(server::folder()).unwrap(), database }
    }

    pub fn address(&self) -> String {
        self.address_at(server::port())
    }

    /// The address through the relay. A SQLite file is reached directly all the same.
    pub fn address_through(&self, relay: &Relay) -> String {
        self.address_at(relay.port())
    }

    fn address_at(&self, port: u16) -> String {
        match &self.database {
            Some(database) => server::url(port, database),
            None => self.file("journal.db").to_str().unwrap().to_owned(),
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The journal's size with its indexes, and without the write-ahead log. No client may be connected,
    /// because SQLite moves its log into the file when the last one leaves.
    ///
    /// Postgres first gets the plain `VACUUM` that autovacuum would run in time. That lets it use
    /// the space of old row versions again, and does not compact the tables.
    pub fn bytes(&self) -> u64 {
        let Some(database) = &self.database else {
            let log = fs::metadata(self.file("journal.db-wal")).map_or(0, |log| log.len());
            assert_eq!(log, 0, "a client is still connected");
            return fs::metadata(self.address()).unwrap().len();
        };
        let mut client = server::connect(database);
        client.batch_execute("VACUUM").unwrap();
        let total = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables";
        client.query_one(total, &[]).unwrap().get::<_, i64>(0).unsigned_abs()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // Autovacuum would otherwise work on this database while a later part is timed.
        if let Some(database) = &self.database {
            server::administer(&format!("DROP DATABASE {database} WITH (FORCE)"));
        }
    }
}
