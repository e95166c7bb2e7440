//! How far a sealing has come, and which statement it sends next. `sealing.rs` drives it.

use std::time::{Duration, Instant};

use tokio_postgres::types::Type;

use super::link::Statement;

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
    pub goal: Option<(i64, Instant)>,
    /// The hashes that have been worked out, and are to be stored next.
    pub page: Option<Page>,
    /// The last page that could not be stored.
    pub lost: Option<Page>,
    /// When this process last wrote a receipt.
    last_write: Option<Instant>,
}

#[derive(Default, PartialEq)]
pub(super) struct Page {
    pub after: i64,
    pub steps: Vec<i64>,
    pub parts: Vec<i64>,
    pub times: Vec<i64>,
    pub hashes: Vec<Vec<u8>>,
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
    pub fn finish(&mut self, began: Instant) -> bool {
        let last_write = self.last_write.filter(|at| *at > began);
        *self = Self { due_since: last_write.map(|_| began), last_write, ..Self::default() };
        true
    }
}
