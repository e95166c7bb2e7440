//! Moves old receipts and actions into a file, so that the chain can still be verified through it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::chain::{Head, Walk};
use super::short_lines::ShortLines;
use crate::gateway::api::{Error, ErrorKind, Signed, millis};
use crate::gateway::driver::Gateway;
use crate::gateway::journal::receipt_row::{Header, ReceiptRow};
use crate::gateway::journal::{Durability, Journal, decode, encode, random};
use crate::gateway::lifecycle::{ActiveFamilies, ArchivedAction};

/// An archive holds the journal's records, so it has the journal's version. Older ones are read too.
const VERSION: i64 = Journal::VERSION as i64;
/// The longest action whose fields are checked. The chain does not cover actions, and parsing one can
/// take a hundred times its size in memory.
const MAX_CHECKED_ACTION_BYTES: usize = 1 << 20;

/// One line of an archive, which is JSON Lines. This is a stored format.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Line<A = Box<ArchivedAction>> {
    /// The first line. `after` is the head at which the previous archive ended.
    Archive {
        version: i64,
        after: String,
    },
    Receipt(ReceiptRow),
    Action(A),
    /// The last line. Without it, the file was cut off.
    End {
        head: String,
    },
}

/// The families that have receipts after the archive's end, as far as those receipts have been read.
struct Active {
    read_until: u64,
    families: Arc<ActiveFamilies>,
}

impl Active {
    fn after(end: &Head) -> Self {
        Self { read_until: end.receipts(), families: Arc::default() }
    }

    /// Reads the receipts that have been written since the last call.
    fn now(&mut self, gateway: &Gateway) -> Result<Arc<ActiveFamilies>, Error> {
        let end = gateway.journal.transact(Durability::Unsynced, |tx| tx.chain_length()).wait()?;
        while self.read_until < end {
            let after = self.read_until;
            let (last, families) = gateway
                .step(Durability::Unsynced, move |lifecycle| lifecycle.active_families(after))
                .wait()?;
            if !families.is_subset(&self.families) {
                Arc::make_mut(&mut self.families).extend(families);
            }
            self.read_until = last.unwrap_or(end);
        }
        Ok(self.families.clone())
    }
}

impl Gateway {
    /// Moves the receipts that are older than `age` into a new file. The finished actions of runs that
    /// have been idle since then go with them, except those under a business key.
    ///
    /// This blocks. It returns the head at which the file ends. If nothing is that old, it makes no file
    /// and returns `None`. All tenants share one chain, so a gateway for one [tenant](Self::tenant) cannot
    /// archive.
    pub fn archive(
        &self,
        age: Duration,
        file: impl AsRef<Path>,
        person: impl Into<Signed>,
    ) -> Result<Option<Head>, Error> {
        let (file, person) = (file.as_ref(), person.into());
        if self.tenant.is_some() {
            let why = "an archive holds the receipts of every tenant; make it without naming one";
            return Err(Error::new(ErrorKind::Refused, why));
        }
        let now = self.journal.transact(Durability::Unsynced, |tx| Ok(tx.now())).wait()?;
        let start = self.first_head().wait()?;
        // If an earlier archive was cut off, the journal may still have some of its receipts.
        self.drop_receipts(start.receipts())?;

        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let out =
            options.write(true).create_new(true).open(file).map_err(|e| file_error(file, e))?;
        let discard = || std::fs::remove_file(file).map_err(|error| file_error(file, error));
        let (head, ids, mut active) =
            match self.write_archive(file, out, &start, now.saturating_sub(millis(age))) {
                Ok(written) if written.0 != start => written,
                empty_or_failed => return discard().and(empty_or_failed).map(|_| None),
            };

        // The file is on disk now, so the journal can let go of what it holds.
        let old_start = (start.receipts() > 0).then(|| start.to_string());
        let new_start = head.to_string();
        let moved = self.answer(person, move |lifecycle, by| {
            lifecycle.move_chain_start(old_start.as_deref(), &new_start, by)
        });
        if let Err(error) = moved.wait() {
            // The file would block the next try. But it must stay if the journal may have come to rely on it.
            if !error.in_doubt || self.first_head().wait().is_ok_and(|first| first == start) {
                discard()?;
                let message =
                    format!("{}; nothing was archived, and the file was removed", error.message);
                return Err(Error { message, ..error });
            }
            return Err(error);
        }
        for ids in ids.chunks(64).map(<[_]>::to_vec) {
            let active = active.now(self)?;
            self.step(Durability::Unsynced, move |lifecycle| lifecycle.drop_actions(&ids, &active))
                .wait()?;
        }
        self.drop_receipts(head.receipts()).map(|()| Some(head))
    }

    /// Writes the whole archive and syncs it. Returns the head at which it ends, the ids of the
    /// actions in it, and the families that it left out.
    fn write_archive(
        &self,
        path: &Path,
        out: File,
        start: &Head,
        cutoff: u64,
    ) -> Result<(Head, Vec<String>, Active), Error> {
        let failed = |error| file_error(path, error);
        let mut out = BufWriter::new(out);
        let mut write = |line: Line| writeln!(out, "{}", encode(&line)?).map_err(failed);
        write(Line::Archive { version: VERSION, after: start.to_string() })?;
        let head = self.copy_receipts(start.clone(), cutoff, &mut write)?;
        let mut active = Active::after(&head);
        let ids = match head == *start {
            true => Vec::new(),
            false => self.copy_actions(&active.now(self)?, &mut write)?,
        };
        write(Line::End { head: head.to_string() })?;
        out.flush().and_then(|()| out.get_ref().sync_all()).map_err(failed)?;
        // A new file's name only survives a power cut once its folder is synced too.
        let folder = std::path::absolute(path).map_err(failed)?.with_file_name(".");
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
        Ok((head, ids, active))
    }

    fn drop_receipts(&self, until: u64) -> Result<(), Error> {
        while self.journal.transact(Durability::Synced, move |tx| tx.drop_receipts(until)).wait()? {
        }
        Ok(())
    }

    /// Writes the receipts from `start` up to the time `cutoff`, checking the chain on the way.
    fn copy_receipts(
        &self,
        start: Head,
        cutoff: u64,
        write: &mut dyn FnMut(Line) -> Result<(), Error>,
    ) -> Result<Head, Error> {
        let mut walk = Walk::new(start, None)?;
        loop {
            let page = self.page(walk.head.receipts()).wait()?;
            if page.is_empty() {
                return Ok(walk.head);
            }
            for row in page {
                if decode::<Header>(&row.header)?.at > cutoff {
                    return Ok(walk.head);
                }
                walk.step(&row)?;
                write(Line::Receipt(ReceiptRow { hash: walk.head.hash().into(), ..row }))?;
            }
        }
    }

    fn copy_actions(
        &self,
        active: &Arc<ActiveFamilies>,
        write: &mut dyn FnMut(Line) -> Result<(), Error>,
    ) -> Result<Vec<String>, Error> {
        let (mut next, mut ids) = (Some(String::new()), Vec::new());
        while let Some(after) = next {
            let active = active.clone();
            let (last, actions) = self
                .step(Durability::Unsynced, move |lifecycle| {
                    lifecycle.idle_actions(&after, &active)
                })
                .wait()?;
            ids.extend(actions.iter().map(|archived| archived.record.id.clone()));
            actions.into_iter().try_for_each(|archived| write(Line::Action(archived.into())))?;
            next = last;
        }
        Ok(ids)
    }
}

/// Checks the receipts of one archive, which must start where `walk` has got to.
pub(super) fn read(archive: &Path, walk: &mut Walk) -> Result<(), Error> {
    let damaged =
        |why: String| Error::new(ErrorKind::Damaged, format!("{}: {why}", archive.display()));
    let file = File::open(archive).map_err(|error| file_error(archive, error))?;
    let input = BufReader::with_capacity(64 << 10, file);
    let (mut has_begun, mut has_ended) = (false, false);
    let mut lines = ShortLines::new(input, random()?);
    for number in 1u64.. {
        let unreadable = |error| {
            Error::new(ErrorKind::Invalid, format!("{}: line {number}: {error}", archive.display()))
        };
        let Some(line) = lines.next_line().map_err(unreadable)? else { break };
        let at_line = |why: &dyn std::fmt::Display| damaged(format!("line {number}: {why}"));
        let Some(line) = parse(line).map_err(|error| at_line(&error))? else { continue };
        match line {
            Line::Archive { version, .. } if !(1..=VERSION).contains(&version) => {
                return Err(damaged(format!(
                    "its version is {version}, and this release reads up to {VERSION}; upgrade agent-boundary"
                )));
            }
            Line::Archive { after, .. } if !has_begun && after != walk.head.to_string() => {
                return Err(damaged(format!(
                    "it follows {after}; give each archive, the oldest first"
                )));
            }
            Line::Archive { .. } if !has_begun => has_begun = true,
            Line::Receipt(row) if has_begun && !has_ended => {
                let body_hash = row.body.as_deref().and_then(|body| lines.hash_in(body));
                walk.step_with(&row, body_hash).map_err(|error| damaged(error.message))?;
            }
            Line::Action(_) if has_begun && !has_ended => {}
            Line::End { head } if has_begun && head == walk.head.to_string() => has_ended = true,
            _ => return Err(at_line(&"it is out of place")),
        }
    }
    if has_ended { Ok(()) } else { Err(damaged("its end is missing".into())) }
}

/// Parses one line, or returns `None` if it is blank.
fn parse(line: Vec<u8>) -> serde_json::Result<Option<Line<IgnoredAny>>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let parsed = serde_json::from_slice(line)?;
    if matches!(parsed, Line::Action(IgnoredAny)) && line.len() <= MAX_CHECKED_ACTION_BYTES {
        serde_json::from_slice::<Line>(line)?;
    }
    Ok(Some(parsed))
}

fn file_error(file: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Invalid, format!("{}: {error}", file.display()))
}
