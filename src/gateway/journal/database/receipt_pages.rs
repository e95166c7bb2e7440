//! The queries that read the chain, for SQLite and Postgres alike.
//!
//! The chain starts in the table `receipts`, which version 1 wrote, and goes on in `sealed_receipts`.

use super::store::{Cell, Connection, Parameter, Row, columns};
use super::stored_receipts::{ChainEnd, Sealed, run_number};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::receipt_row::{Header, ReceiptRow};
use crate::gateway::journal::{PAGE_BYTES, Whose, decode};

pub(in crate::gateway::journal) fn chain_end(db: &mut dyn Connection) -> Result<ChainEnd, Error> {
    let sql = "SELECT seq, at, hash FROM agent_boundary.sealed_receipts ORDER BY seq DESC LIMIT 1";
    if db.is_migrated()
        && let Some(row) = db.query(sql, &[])?.pop()
    {
        return Ok(end_of(columns(row)?));
    }
    let sql = "SELECT seq, header, hash FROM agent_boundary.receipts ORDER BY seq DESC LIMIT 1";
    let Some(row) = db.query(sql, &[])?.pop() else { return Ok(ChainEnd::default()) };
    let [seq, header, hash] = columns(row)?;
    let Header { at, .. } = decode(&header.text()?.unwrap_or_default())?;
    Ok(ChainEnd { seq: seq.integer().unsigned_abs(), at, hash: hash.text()?.unwrap_or_default() })
}

pub(in crate::gateway::journal) fn end_of([seq, at, hash]: [Cell; 3]) -> ChainEnd {
    let [seq, at] = [seq, at].map(|number| number.integer().unsigned_abs());
    ChainEnd { seq, at, hash: digest::hex(&hash.bytes().unwrap_or_default()) }
}

/// Which receipts a step in some tenant wants next.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub of: Whose<'a>,
    pub tenant: &'a str,
    pub after: u64,
    pub most_rows: usize,
}

/// The parts of the SQL that differ between the two tables.
struct Query {
    table: &'static str,
    columns: &'static str,
    size: &'static str,
    condition: &'static str,
    order: &'static str,
}

impl Page<'_> {
    /// The receipts that version 1 wrote. They all belong to the tenant with the empty name.
    pub fn of_version_1(self, db: &mut dyn Connection) -> Result<Vec<ReceiptRow>, Error> {
        let (condition, run) = match self.of {
            Whose::Tenant | Whose::Run(_) if !self.tenant.is_empty() => return Ok(Vec::new()),
            Whose::Run(run) => ("AND run = $2", Some(Parameter::Text(run))),
            _ => ("", None),
        };
        let query = Query {
            table: "receipts",
            columns: "seq, run, header, hash, body",
            size: "octet_length(header) + coalesce(octet_length(body), 0)",
            condition,
            order: "seq",
        };
        let rows = self.read(db, query, run);
        let receipt = |row| {
            let [seq, run, header, hash, body] = columns(row)?;
            let [run, header, hash] =
                [run, header, hash].map(|it| it.text().map(Option::unwrap_or_default));
            let seq = seq.integer().unsigned_abs();
            Ok(ReceiptRow { seq, run: run?, header: header?, hash: hash?, body: body.text()? })
        };
        rows?.into_iter().map(receipt).collect()
    }

    /// The later rows. Some may be of another run that has the same number.
    pub fn sealed(self, db: &mut dyn Connection) -> Result<Vec<Sealed>, Error> {
        let (condition, order, number) = match self.of {
            _ if !db.is_migrated() => return Ok(Vec::new()),
            Whose::AllTenants => ("", "seq", None),
            Whose::Tenant => {
                ("AND (run >> 32) = $2", "seq", Some(run_number(self.tenant, "") >> 32))
            }
            // This is spelled as in the index.
            Whose::Run(run) => {
                let number = run_number(self.tenant, run);
                ("AND run = $2 AND (seq >> 12) >= ($1 >> 12)", "seq >> 12, seq", Some(number))
            }
        };
        let query = Query {
            table: "sealed_receipts",
            columns: "seq, at, hash, run, headers, bodies, body_hashes, arguments_of,
                (SELECT body FROM agent_boundary.arguments WHERE action = arguments_of)",
            size: "octet_length(headers) + coalesce(octet_length(bodies), 0) + coalesce(
                (SELECT octet_length(body) FROM agent_boundary.arguments WHERE action = arguments_of), 0)",
            condition,
            order,
        };
        let sealed = |row| {
            let [seq, at, hash, run, headers, bodies, hashes, arguments_of, arguments] =
                columns(row)?;
            Ok(Sealed {
                end: end_of([seq, at, hash]),
                run: run.integer(),
                headers: headers.bytes().unwrap_or_default(),
                bodies: bodies.bytes(),
                body_hashes: hashes.bytes().unwrap_or_default(),
                arguments_of: arguments_of.text()?,
                arguments: arguments.text()?,
            })
        };
        self.read(db, query, number.map(Parameter::Integer))?.into_iter().map(sealed).collect()
    }

    /// The sizes say where the page ends. Neither database loads a text to measure it. The range keeps
    /// Postgres from scanning the whole table while its statistics still take that for small.
    fn read(
        self,
        db: &mut dyn Connection,
        query: Query,
        run: Option<Parameter>,
    ) -> Result<Vec<Row>, Error> {
        let (Query { table, columns, size, condition, order }, most) = (query, self.most_rows);
        let sql = format!(
            "WITH sizes AS (
                 SELECT seq, {size} AS size FROM agent_boundary.{table}
                 WHERE seq > $1 {condition} ORDER BY {order} LIMIT {most}),
             totals AS (SELECT seq, size, sum(size) OVER (ORDER BY seq) AS total FROM sizes)
             SELECT {columns} FROM agent_boundary.{table}
             WHERE seq IN (SELECT seq FROM totals WHERE total = size OR total <= {PAGE_BYTES})
                 AND seq BETWEEN (SELECT min(seq) FROM sizes) AND (SELECT max(seq) FROM sizes) ORDER BY seq"
        );
        db.query(&sql, &Vec::from_iter([self.after.into()].into_iter().chain(run)))
    }
}
