//! Sends a request to the function in `step.sql`, and reads its response.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tokio_postgres::types::Type;

use super::Postgres;
use super::link::{Failure, Reply};
use crate::gateway::api::{Error, millis};
use crate::gateway::journal::database::address::Address;
use crate::gateway::journal::database::optimistic::{Request, Response, Scope};
use crate::gateway::journal::database::store::{Plan, Row, columns};
use crate::gateway::journal::migrations::{self, VERSION};

/// How far the server's time may be behind and ahead of this process's reckoning, in milliseconds. A step
/// that has waited longer for its locks is run again, so that it sees what has expired meanwhile.
const TOLERANCE: (u64, u64) = (50, 250);

const CALL: &str = "SELECT * FROM agent_boundary.step($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, \
                    $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24)";

impl Postgres {
    /// The outer error is that of the request, and the inner one says that the response cannot be used.
    pub(super) fn step(&mut self, request: &Request) -> Result<Result<Response, Error>, Failure> {
        let (sent, reckoned) = (Instant::now(), self.clock_of_attempt.now());
        let bounds = match request.scope {
            Scope::Close => 0..=i64::MAX as u64,
            _ => reckoned.saturating_sub(TOLERANCE.0)..=reckoned + TOLERANCE.1,
        };
        let reads: Vec<&Address> = request
            .questions
            .iter()
            .chain(request.checks.iter().map(|(address, _)| *address))
            .collect();
        // A step that held its locks for long may have outlived the lease, and its time is not checked.
        let is_due = request.scope == Scope::Close
            || self.renewed.is_none_or(|at| at.elapsed() >= self.timing.lease / 4);
        let renews = is_due && request.plan.is_some_and(|plan| plan.claims);
        let (rows, of_sealing) =
            self.call_step(request, &reads, [*bounds.start(), *bounds.end()], renews)?;

        let response = self.read_response(rows, &reads, sent).map(|(mut response, time)| {
            response.is_late = !bounds.contains(&time);
            response
        });
        if let (Some(plan), Ok(Response { answers, is_late: false })) = (request.plan, &response)
            && answers.is_empty()
        {
            self.renewed = renews.then_some(sent).or(self.renewed);
            if !plan.receipts.is_empty() {
                self.sealing.note_write();
            }
        }
        // If this fails, the sealing stays due, and is tried again by itself.
        let _ = of_sealing.map(|reply| self.go_on_sealing(reply));
        Ok(response)
    }

    /// A commit whose reply was lost may still be under way on the old connection. A step that only reads takes
    /// no lock and could overtake it. It would then miss, for example, a claim that it is meant to give up.
    ///
    /// So this waits until that commit is too late to start, and then for its locks, in case it has started.
    pub(super) fn wait_out_lost_commit(&mut self) -> Result<(), Error> {
        let Some(lost) = self.lost_reply else { return Ok(()) };
        let too_late = Duration::from_millis(TOLERANCE.0 + TOLERANCE.1);
        thread::sleep(too_late.saturating_sub(lost.elapsed()));
        self.step(&Request { locks: self.last_locks.clone(), ..Request::default() })??;
        self.lost_reply = None;
        Ok(())
    }

    fn call_step(
        &mut self,
        request: &Request,
        reads: &[&Address],
        bounds: [u64; 2],
        renews: bool,
    ) -> Result<(Vec<Row>, Option<Reply>), Failure> {
        let nothing = Plan::default();
        let plan = request.plan.unwrap_or(&nothing);
        let (locks, are_exclusive): (Vec<_>, Vec<_>) = request
            .locks
            .0
            .iter()
            .map(|(lock, is_exclusive)| (lock.number(), *is_exclusive))
            .unzip();
        let hashes = request.checks.iter().map(|(_, answer)| {
            Some(answer.as_deref().map_or(Vec::new(), |bytes| Sha256::digest(bytes).to_vec()))
        });
        let expected: Vec<_> = request.questions.iter().map(|_| None).chain(hashes).collect();
        let values: Vec<_> = plan.writes.iter().map(|(_, value)| value.as_deref()).collect();
        let reads = in_columns(reads.iter().copied());
        let writes = in_columns(plan.writes.iter().map(|(address, _)| address));
        let receipts = &plan.receipts;
        let [earliest, latest, now, lease] =
            [bounds[0], bounds[1], plan.now, millis(self.timing.lease)].map(|number| number as i64);

        let begin = format!("ROLLBACK; {}", self.begin_holding());
        let [before, after] = match request.scope {
            Scope::Open if self.is_in_transaction => [&begin, ""],
            Scope::Open => [begin.trim_start_matches("ROLLBACK;"), ""],
            Scope::Close => ["", "COMMIT"],
            Scope::Alone if locks.is_empty() => ["", ""],
            Scope::Alone => self.around_locks(),
        };
        self.is_in_transaction = match request.scope {
            Scope::Alone => self.is_in_transaction,
            scope => scope == Scope::Open,
        };
        let has_room = !self.is_in_transaction && self.reads_committed;
        let rider =
            (has_room && self.sealing.may_ride_along()).then(|| self.sealing.next_statement());
        self.link.call_with(
            [before, after],
            (
                CALL,
                vec![
                    (&VERSION, Type::INT8),
                    (&earliest, Type::INT8),
                    (&latest, Type::INT8),
                    (&millis(self.timing.patience).to_string(), Type::TEXT),
                    (&request.synced, Type::BOOL),
                    (&locks, Type::INT8_ARRAY),
                    (&are_exclusive, Type::BOOL_ARRAY),
                    (&reads.0, Type::TEXT_ARRAY),
                    (&reads.1, Type::TEXT_ARRAY),
                    (&reads.2, Type::TEXT_ARRAY),
                    (&expected, Type::BYTEA_ARRAY),
                    (&writes.0, Type::TEXT_ARRAY),
                    (&writes.1, Type::TEXT_ARRAY),
                    (&writes.2, Type::TEXT_ARRAY),
                    (&values, Type::BYTEA_ARRAY),
                    (&now, Type::INT8),
                    (&Vec::from_iter(receipts.iter().map(|row| row.run)), Type::INT8_ARRAY),
                    (&Vec::from_iter(receipts.iter().map(|row| &row.headers)), Type::BYTEA_ARRAY),
                    (&Vec::from_iter(receipts.iter().map(|row| &row.bodies)), Type::BYTEA_ARRAY),
                    (
                        &Vec::from_iter(receipts.iter().map(|row| &row.body_hashes)),
                        Type::BYTEA_ARRAY,
                    ),
                    (
                        &Vec::from_iter(receipts.iter().map(|row| &row.arguments_of)),
                        Type::TEXT_ARRAY,
                    ),
                    (&plan.topics, Type::TEXT_ARRAY),
                    (&renews.then_some(&self.owner), Type::TEXT),
                    (&lease, Type::INT8),
                ],
            ),
            rider,
        )
    }

    /// The answers, and the server's time.
    fn read_response(
        &mut self,
        rows: Vec<Row>,
        reads: &[&Address],
        sent: Instant,
    ) -> Result<(Response, u64), Error> {
        let (mut response, mut version, mut time) = (Response::default(), 0, 0);
        for row in rows {
            let [place, stored] = columns(row)?;
            let (place, stored) = (place.integer(), stored.bytes());
            let number = || {
                stored
                    .as_ref()
                    .and_then(|bytes| bytes.first_chunk())
                    .map_or(0, |it| i64::from_be_bytes(*it))
            };
            match place {
                -1 => version = number(),
                0 => time = number().unsigned_abs(),
                _ => {
                    let address = reads.get(place as usize - 1).copied().cloned();
                    response.answers.extend(address.map(|address| (address, stored.map(Arc::new))));
                }
            }
        }
        if version != VERSION {
            return Err(self.link.unavailable(migrations::mismatch(version)));
        }
        self.clock.correct(time, sent);
        Ok((response, time))
    }
}

/// `step.sql` knows each kind by its name in Rust.
fn in_columns<'a>(
    addresses: impl Iterator<Item = &'a Address>,
) -> (Vec<String>, Vec<&'a str>, Vec<&'a str>) {
    addresses.map(|it| (format!("{:?}", it.kind), it.first.as_str(), it.second.as_str())).collect()
}
