//! Gives committed receipts their places in the chain.
//!
//! Any process may seal the receipts of all. A writer does so about a second after it wrote, and a reader
//! before it reads. The chain only ever grows at its end, so a reader that follows it skips nothing.
//!
//! Sealing takes two statements: one reads a page of unsealed rows, and the other stores their hashes. A
//! busy writer sends each along with a step, so that its calls wait for no further round trip.

use std::time::Instant;

use tokio_postgres::error::SqlState;

use super::Postgres;
use super::link::Failure;
use super::sealing_state::Page;
use crate::gateway::api::Error;
use crate::gateway::journal::database::receipt_pages::{chain_end, end_of};
use crate::gateway::journal::database::store::{Row, columns};

impl Postgres {
    /// Seals all that was committed before this call, unless this login or this server only reads.
    pub(super) fn seal_all(&mut self) -> Result<(), Error> {
        (self.sealing.goal, self.sealing.page, self.sealing.lost) = (None, None, None);
        loop {
            let around = if self.sealing.page.is_some() { self.around_locks() } else { ["", ""] };
            let reply = self.link.call(around, self.sealing.next_statement());
            if self.go_on_sealing(reply)? {
                return Ok(());
            }
        }
    }

    /// Takes in the reply to the next statement, and returns whether the sealing is complete.
    pub(super) fn go_on_sealing(
        &mut self,
        reply: Result<Vec<Row>, Failure>,
    ) -> Result<bool, Error> {
        let Some(page) = self.sealing.page.take() else { return self.work_out_page(reply?) };
        let (goal, began) = self.sealing.goal.unwrap_or((0, Instant::now()));
        match reply {
            Ok(rows) if rows.iter().flatten().any(|is_stored| is_stored.integer() == 1) => {
                Ok(page.steps.last() >= Some(&goal) && self.sealing.finish(began))
            }
            // Another process was first. That changes the next page, or else something is wrong.
            Ok(_) if self.sealing.lost.as_ref() == Some(&page) => {
                Err(Error::damaged(format!("its receipts cannot be sealed after {}", page.after)))
            }
            Ok(_) => {
                self.sealing.lost = Some(page);
                Ok(false)
            }
            Err(Failure {
                code: Some(SqlState::INSUFFICIENT_PRIVILEGE | SqlState::READ_ONLY_SQL_TRANSACTION),
                ..
            }) => Ok(self.sealing.finish(Instant::now())),
            Err(failure) => Err(failure.error),
        }
    }

    fn work_out_page(&mut self, rows: Vec<Row>) -> Result<bool, Error> {
        let (mut page, mut chain) = (Page::default(), None);
        for row in rows {
            let [step, part, at, headers, body_hashes, latest, last @ ..] = columns::<9>(row)?;
            let (goal, _) = *self.sealing.goal.get_or_insert((latest.integer(), Instant::now()));
            let end = match &mut chain {
                Some(end) => end,
                None if step.integer() > goal => break,
                None => {
                    // Until the first row is sealed, the chain ends in the table of version 1.
                    let end = Some(end_of(last))
                        .filter(|end| end.seq > 0)
                        .map_or_else(|| chain_end(self), Ok)?;
                    page.after = end.seq as i64;
                    chain.insert(end)
                }
            };
            let [headers, body_hashes] =
                [headers, body_hashes].map(|it| it.bytes().unwrap_or_default());
            end.seal(at.integer().unsigned_abs(), &headers, &body_hashes);
            page.steps.push(step.integer());
            page.parts.push(part.integer());
            page.times.push(end.at as i64);
            page.hashes.push(end.hash_bytes());
        }
        self.sealing.page = chain.map(|_| page);
        let began = self.sealing.goal.map_or_else(Instant::now, |(_, began)| began);
        Ok(self.sealing.page.is_none() && self.sealing.finish(began))
    }
}
