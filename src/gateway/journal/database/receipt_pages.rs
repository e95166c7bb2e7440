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

fn end_of([seq, at, hash]: [Cell; 3]) -> ChainEnd {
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

impl Page<'_> {
    /// The receipts that version 1 wrote. They all belong to the tenant with the empty name.
    pub fn of_version_1(self, db: &mut dyn Connection) -> Result<Vec<ReceiptRow>, Error> {
        let (condition, run) = match self.of {
            Whose::Tenant | Whose::Run(_) if !self.tenant.is_empty() => return Ok(Vec::new()),
            Whose::Run(run) => ("AND run = $2", Some(Parameter::Text(run))),
            _ => ("", None),
        };
        let size = "octet_length(header) + coalesce(octet_length(body), 0)";
        let rows =
            self.read(db, "receipts", ["seq, run, header, hash, body", size, condition], run);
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
        let (condition, number) = match self.of {
            _ if !db.is_migrated() => return Ok(Vec::new()),
            Whose::AllTenants => ("", None),
            Whose::Tenant => ("AND (run >> 32) = $2", Some(run_number(self.tenant, "") >> 32)),
            Whose::Run(run) => ("AND run = $2", Some(run_number(self.tenant, run))),
        };
        let table = "sealed_receipts LEFT JOIN agent_boundary.arguments ON action = arguments_of";
        let all = "seq, at, hash, run, headers, bodies, body_hashes, arguments_of, body";
        let size = "octet_length(headers) + coalesce(octet_length(bodies), 0) + coalesce(octet_length(body), 0)";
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
        let rows = self.read(db, table, [all, size, condition], number.map(Parameter::Integer))?;
        rows.into_iter().map(sealed).collect()
    }

    /// The sizes say where the page ends. Neither database loads a text to measure it.
    fn read(
        self,
        db: &mut dyn Connection,
        table: &str,
        [wanted, size, condition]: [&str; 3],
        run: Option<Parameter>,
    ) -> Result<Vec<Row>, Error> {
        let most = self.most_rows;
        let sql = format!(
            "WITH sizes AS (
                 SELECT seq, {size} AS size FROM agent_boundary.{table}
                 WHERE seq > $1 {condition} ORDER BY seq LIMIT {most}),
             totals AS (SELECT seq, size, sum(size) OVER (ORDER BY seq) AS total FROM sizes)
             SELECT {wanted} FROM agent_boundary.{table}
             WHERE seq IN (SELECT seq FROM totals WHERE total = size OR total <= {PAGE_BYTES}) ORDER BY seq"
        );
        db.query(&sql, &Vec::from_iter([self.after.into()].into_iter().chain(run)))
    }
}
