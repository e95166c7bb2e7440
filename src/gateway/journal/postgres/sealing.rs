//! Gives committed receipts their places in the chain, off the path of any call.
//!
//! Any process may seal the receipts of all. A writer does so within a second of writing, and a reader
//! before it reads. The chain only ever grows at its end, so a reader that follows it skips nothing.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::Postgres;
use crate::gateway::api::Error;
use crate::gateway::journal::database::receipt_pages::chain_end;
use crate::gateway::journal::database::store::columns;

/// About a thousand rows. A page never ends inside a step, so that a step's receipts stay together.
const PAGE: &str = "
    WITH page AS (SELECT step FROM agent_boundary.unsealed_receipts ORDER BY step LIMIT 1000)
    SELECT step, part, at, headers, body_hashes, (SELECT max(step) FROM agent_boundary.unsealed_receipts)
    FROM agent_boundary.unsealed_receipts WHERE step <= (SELECT max(step) FROM page) ORDER BY step, part";

impl Postgres {
    /// Seals all that was committed before this call, unless this login or this server only reads.
    pub(super) fn seal_all(&mut self) -> Result<(), Error> {
        let (mut goal, mut lost_at) = (None, None);
        loop {
            let mut page = Vec::new();
            for row in self.link.query(PAGE, &[])? {
                let [step, part, at, headers, hashes, latest] = columns(row)?;
                goal.get_or_insert(latest.integer());
                let [headers, hashes] =
                    [headers, hashes].map(|cell| cell.bytes().unwrap_or_default());
                page.push(([step, part, at].map(|cell| cell.integer()), headers, hashes));
            }
            if page.first().is_none_or(|([step, ..], ..)| Some(*step) > goal) {
                break;
            }
            // If another process seals part of the page before the chain's end is read, the function says so.
            let mut end = chain_end(self)?;
            let after = end.seq as i64;
            let (mut steps, mut parts, mut times, mut hashes) =
                <(Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
            for ([step, part, at], headers, body_hashes) in page {
                end.seal(at.unsigned_abs(), &headers, &body_hashes);
                steps.push(step);
                parts.push(part);
                times.push(end.at as i64);
                hashes.push(end.hash_bytes());
            }
            let [before, close] = self.around_locks();
            let sealed = self.link.call(
                [before, "SELECT agent_boundary.seal($1, $2, $3, $4, $5)::int::bigint", close],
                &[
                    (&after, Type::INT8),
                    (&steps, Type::INT8_ARRAY),
                    (&parts, Type::INT8_ARRAY),
                    (&times, Type::INT8_ARRAY),
                    (&hashes, Type::BYTEA_ARRAY),
                ],
            );
            let has_sealed = match sealed {
                Ok(rows) => rows.iter().flatten().any(|cell| cell.integer() == 1),
                Err(failure) => match failure.code {
                    Some(
                        SqlState::INSUFFICIENT_PRIVILEGE | SqlState::READ_ONLY_SQL_TRANSACTION,
                    ) => break,
                    _ => return Err(failure.error),
                },
            };
            if has_sealed && steps.last().copied() >= goal {
                break;
            }
            // Losing to another process changes the page or the chain's end.
            if !has_sealed && lost_at.replace((after, steps.clone())) == Some((after, steps)) {
                return Err(Error::damaged(format!("its receipts cannot be sealed after {after}")));
            }
        }
        self.unsealed_since = None;
        Ok(())
    }
}
