//! Taking things out of the journal, with the chain still verifiable. Both work in short
//! transactions, and can be run again if they are cut off.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::journal::{Care, ReceiptRow};
use super::lifecycle::{Archived, decode, encode};
use super::receipts::{Header, follow};
use super::{Error, ErrorKind, Gateway, Head, Reply, Signed, millis};

const VERSION: u32 = 1;
/// An action's line holds a call, an edit and a result, each escaped once more.
const MAX_LINE_BYTES: u64 = 1 << 30;

/// One line of an archive. This is a stored format.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Archive { version: u32, after: String },
    Receipt(ReceiptRow),
    Action(Box<Archived>),
    End { head: String },
}

impl Gateway {
    /// Ends a run and its children for good, and erases their arguments, results, reasons and
    /// checkpoints. Who did what and when stays, and so do business keys. It is refused while an
    /// action waits or is in doubt. Returns how many actions there were.
    pub fn erase(&self, run: &str, person: impl Into<Signed>) -> Reply<u64> {
        let (gateway, family, run) = (self.clone(), run.to_owned(), run.to_owned());
        let begun = self.answer(person, move |life, by| life.begin_erasing(&run, by));
        Reply::new(async move {
            for (run, until) in begun.await? {
                let mut next = Some(0);
                while let Some(after) = next {
                    let run = run.clone();
                    next = gateway
                        .step(Care::Lazy, move |life| life.erase_receipts(&run, after, until))
                        .await?;
                }
            }
            let (mut next, mut erased) = (Some(String::new()), 0);
            while let Some(after) = next {
                let family = family.clone();
                let (last, count) = gateway
                    .step(Care::Lazy, move |life| life.erase_actions(&family, &after))
                    .await?;
                (next, erased) = (last, erased + count);
            }
            gateway.journal.transact(Care::Synced, |tx| tx.scrub()).await.map(|()| erased)
        })
    }

    /// Moves the receipts that are older than this into a new file, with the finished actions of
    /// runs that have been idle since. Those with a business key stay. It blocks, and returns the
    /// head at which the file ends, unless there was nothing so old.
    pub fn archive(
        &self,
        age: Duration,
        file: &Path,
        person: impl Into<Signed>,
    ) -> Result<Option<Head>, Error> {
        let cutoff = self
            .journal
            .transact(Care::Lazy, |tx| Ok(tx.now()))
            .wait()?
            .saturating_sub(millis(age));
        let (start, failed) = (self.first_head().wait()?, |error| about(file, error));
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut out =
            BufWriter::new(options.write(true).create_new(true).open(file).map_err(failed)?);
        let mut write = |line: Line| writeln!(out, "{}", encode(&line)?).map_err(failed);
        let copied = write(Line::Archive { version: VERSION, after: start.to_string() })
            .and_then(|()| self.copy_receipts(start.clone(), cutoff, &mut write))
            .and_then(|head| Ok((self.copy_actions(head.receipts(), &mut write)?, head)))
            .and_then(|(ids, head)| {
                write(Line::End { head: head.to_string() }).map(|()| (ids, head))
            });
        let folder = std::path::absolute(file).map_err(failed)?.with_file_name(".");
        let sync = || {
            out.flush()
                .and_then(|()| out.get_ref().sync_all())
                .and_then(|()| File::open(folder)?.sync_all())
        };
        let (ids, head) = match copied.and_then(|copied| sync().map(|()| copied).map_err(failed)) {
            Ok((ids, head)) if head != start => (ids, head),
            nothing => {
                return std::fs::remove_file(file).map_err(failed).and(nothing.map(|_| None));
            }
        };
        let (until, anchor) = (head.receipts(), head.clone());
        self.answer(person, move |life, by| life.anchor(&start, &anchor, by)).wait()?;
        for ids in ids.chunks(256).map(<[_]>::to_vec) {
            self.step(Care::Lazy, move |life| life.drop_actions(&ids, until)).wait()?;
        }
        while self.journal.transact(Care::Synced, move |tx| tx.drop_receipts(until)).wait()? {}
        Ok(Some(head))
    }

    fn copy_receipts(
        &self,
        mut head: Head,
        cutoff: u64,
        write: &mut dyn FnMut(Line) -> Result<(), Error>,
    ) -> Result<Head, Error> {
        loop {
            let (page, before) = (self.page(None, head.receipts()).wait()?, head.receipts());
            for row in page {
                if decode::<Header>(&row.header)?.at > cutoff {
                    return Ok(head);
                }
                head = follow(&head, &row)?.0;
                write(Line::Receipt(row))?;
            }
            if head.receipts() == before {
                return Ok(head);
            }
        }
    }

    fn copy_actions(
        &self,
        until: u64,
        write: &mut dyn FnMut(Line) -> Result<(), Error>,
    ) -> Result<Vec<String>, Error> {
        let (mut next, mut ids) = (Some(String::new()), Vec::new());
        while let Some(after) = next {
            let (last, actions) =
                self.step(Care::Lazy, move |life| life.idle_actions(&after, until)).wait()?;
            ids.extend(actions.iter().map(|archived| archived.record.id.clone()));
            actions.into_iter().try_for_each(|archived| write(Line::Action(archived.into())))?;
            next = last;
        }
        Ok(ids)
    }
}

impl Head {
    /// Checks the receipts of the archive that follows this head, and returns the head at its end.
    /// The first follows the default one.
    pub fn through(mut self, archive: &Path) -> Result<Self, Error> {
        let damaged =
            |why: String| Error::new(ErrorKind::Damaged, format!("{}: {why}", archive.display()));
        let mut input = BufReader::new(File::open(archive).map_err(|error| about(archive, error))?);
        for number in 1u64.. {
            let mut line = String::new();
            if input
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_line(&mut line)
                .map_err(|error| about(archive, error))?
                == 0
            {
                break;
            }
            let Some(line) =
                Some(line.trim_start_matches('\u{feff}').trim()).filter(|line| !line.is_empty())
            else {
                continue;
            };
            match serde_json::from_str(line)
                .map_err(|error| damaged(format!("line {number}: {error}")))?
            {
                Line::Archive { version, .. } if version != VERSION => {
                    return Err(damaged(format!(
                        "this release reads version {VERSION}; upgrade agent-boundary"
                    )));
                }
                Line::Archive { after, .. } if after != self.to_string() => {
                    return Err(damaged(format!(
                        "it follows {after}; give each archive, the oldest first"
                    )));
                }
                Line::Receipt(row) => {
                    self = follow(&self, &row).map_err(|error| damaged(error.message))?.0
                }
                Line::End { head } if head == self.to_string() => return Ok(self),
                _ => {}
            }
        }
        Err(damaged("its end is missing".into()))
    }
}

fn about(file: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Invalid, format!("{}: {error}", file.display()))
}
