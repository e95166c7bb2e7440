//! Gives committed receipts their places in the chain.
//!
//! Any process may seal the receipts of all. A writer does so about a second after it wrote, and a reader
//! before it reads. The chain only ever grows at its end, so a reader that follows it skips nothing.
//!
//! Sealing takes two statements: one reads a page of unsealed rows, and the other stores their hashes. A
//! busy writer sends each along with a step, so that its calls wait for no further round trip.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::Postgres;
use super::link::{Failure, Statement};
use crate::gateway::api::Error;
use crate::gateway::journal::database::receipt_pages::{chain_end, end_of};
use crate::gateway::journal::database::store::{Row, columns};

/// How long a writer leaves its receipts unsealed, so that it seals many at once.
const ALONG_AFTER: Duration = Duration::from_millis(750);
/// When it stops waiting for a step to send its statements along with.
pub(super) const ALONE_AFTER: Duration = Duration::from_secs(1);

/// About a thousand rows, each with the latest unsealed step and the chain's end. A page never ends
/// inside a step, so that a step's receipts stay together.
const READ_PAGE: &str = "
    WITH page AS (SELECT step FROM agent_boundary.unsealed_receipts ORDER BY step LIMIT 1000)
    SELECT step, part, u.at, headers, body_hashes, (SELECT max(step) FROM agent_boundary.unsealed_receipts), last.*
    FROM agent_boundary.unsealed_receipts u LEFT JOIN (
        SELECT seq, at, hash FROM agent_boundary.sealed_receipts ORDER BY seq DESC LIMIT 1) last ON true
    WHERE step BETWEEN (SELECT min(step) FROM page) AND (SELECT max(step) FROM page) ORDER BY step, part";

/// A sealing that is under way.
#[derive(Default)]
pub(super) struct Sealing {
    /// When this process wrote the oldest receipt that it must still see sealed.
    pub due_since: Option<Instant>,
    /// The latest step that was unsealed when this sealing began, and that moment.
    goal: Option<(i64, Instant)>,
    /// The hashes that have been worked out, and are to be stored next.
    page: Option<Page>,
    /// The last page that could not be stored.
    lost: Option<Page>,
    /// When this process last wrote a receipt.
    last_write: Option<Instant>,
}

#[derive(Default, PartialEq)]
struct Page {
    after: i64,
    steps: Vec<i64>,
    parts: Vec<i64>,
    times: Vec<i64>,
    hashes: Vec<Vec<u8>>,
}

impl Sealing {
    pub fn note_write(&mut self) {
        self.last_write = Some(Instant::now());
        self.due_since = self.due_since.or(self.last_write);
    }

    pub fn may_ride_along(&self) -> bool {
        self.due_since.is_some_and(|since| since.elapsed() >= ALONG_AFTER)
    }

    pub fn next_statement(&self) -> Statement<'_> {
        let Some(page) = &self.page else { return (READ_PAGE, Vec::new()) };
        let bound = vec![
            (&page.after as _, Type::INT8),
            (&page.steps as _, Type::INT8_ARRAY),
            (&page.parts as _, Type::INT8_ARRAY),
            (&page.times as _, Type::INT8_ARRAY),
            (&page.hashes as _, Type::BYTEA_ARRAY),
        ];
        ("SELECT agent_boundary.seal($1, $2, $3, $4, $5)::int::bigint", bound)
    }

    /// Ends this sealing. What was written after it `began` is due from then on.
    fn finish(&mut self, began: Instant) -> bool {
        let last_write = self.last_write.filter(|at| *at > began);
        *self = Self { due_since: last_write.map(|_| began), last_write, ..Self::default() };
        true
    }
}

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

    /// Takes in the reply to [`Sealing::next_statement`], and returns whether the sealing is complete.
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
