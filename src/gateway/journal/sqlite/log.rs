//! Keeps the write-ahead log short, and empties it after an erase.

use rusqlite::ffi;

use super::{Sqlite, failure, is_busy};
use crate::gateway::api::{Error, ErrorKind};
use crate::gateway::journal::database::address::{Address, Answer, Kind};
use crate::gateway::journal::database::store::Plan;

/// When the write-ahead log has this many pages (16 MB), it is copied into the database file.
const LOG_PAGES: i64 = 8000;
/// Asking for the log's length takes a statement of its own, so it is not done after each commit.
const PAGES_BETWEEN_LOOKS: usize = 100;
/// Pages are small because a commit changes a few bytes in each of a dozen pages, and the
/// write-ahead log stores each of those pages whole.
pub(super) const PAGE_BYTES: usize = 2048;

impl Sqlite {
    /// Empties the write-ahead log, which still holds the pages as they were before an erase. SQLite
    /// cannot do that while another connection reads those pages.
    pub(super) fn truncate_log(&self) -> Result<(), Error> {
        let truncated = self.keep_trying(|c| {
            match c.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
                0 => Ok(()),
                _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None)),
            }
        });
        truncated.map_err(|error| match is_busy(&error) {
            true => Error::new(
                ErrorKind::Unavailable,
                format!(
                    "the run is erased, but old copies of its data are still in {file} or {file}-wal. \
                     They cannot be overwritten while another program, such as a backup or an sqlite3 \
                     shell, keeps a transaction open. End that program or let it finish, and erase \
                     the run again",
                    file = self.path.display()
                ),
            ),
            false => failure(&self.path, error),
        })
    }

    /// Copies a long write-ahead log into the database file, so that the log can start over.
    ///
    /// SQLite's automatic checkpoint lets other writers go on. Among busy processes it never catches
    /// up, and the log grows without end. A FULL checkpoint blocks writers while it runs. If the
    /// database is busy, it gives up at once.
    pub(super) fn checkpoint_a_long_log(&mut self, committed: &Plan) -> rusqlite::Result<()> {
        self.pages_until_look = self.pages_until_look.saturating_sub(pages_of(committed));
        if self.pages_until_look > 0 {
            return Ok(());
        }
        let checkpoint = |sql| -> rusqlite::Result<(i64, i64)> {
            self.connection.query_row(sql, [], |row| Ok((row.get(1)?, row.get(2)?)))
        };
        let (pages, copied) = checkpoint("PRAGMA wal_checkpoint(NOOP)")?;
        if pages >= LOG_PAGES && copied < pages {
            checkpoint("PRAGMA wal_checkpoint(FULL)")?;
        } else {
            self.pages_until_look = PAGES_BETWEEN_LOOKS;
        }
        Ok(())
    }
}

/// Estimates how many pages a commit has added to the log. What a removal frees is overwritten, and may have any size.
fn pages_of(plan: &Plan) -> usize {
    let of_write = |(address, value): &(Address, Answer)| match value {
        Some(value) => 1 + value.len() / PAGE_BYTES,
        None if address.kind == Kind::Member => 1,
        None => PAGES_BETWEEN_LOOKS,
    };
    let of_receipts = plan.receipts.iter().map(|row| 1 + row.bodies.len() / PAGE_BYTES);
    plan.writes.iter().map(of_write).chain(of_receipts).sum()
}
