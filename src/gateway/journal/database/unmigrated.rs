//! Reads a journal of version 1 and leaves it as it is, so that a replay shuts no older process out.

use std::sync::Arc;

use super::address::{Address, Group, Kind, join_group};
use super::store::{Answers, Connection, Parameter, Plan, Row, Store, Verdict, columns};
use crate::gateway::api::Error;
use crate::gateway::journal::migrations;
use crate::gateway::journal::transaction::system_time;

pub(in crate::gateway::journal) struct Unmigrated<C>(pub C);

impl<C: Connection> Store for Unmigrated<C> {
    fn begin(&mut self, _: bool, _: bool) -> Result<u64, Error> {
        Ok(system_time())
    }

    fn fetch(&mut self, wanted: &Address, _: Vec<Address>) -> Result<Answers, Error> {
        let (columns_wanted, rows) = match wanted.kind {
            Kind::Run => ("'', record", "runs WHERE name = $1"),
            Kind::Action => ("'', state || '\n' || record", "actions WHERE id = $1"),
            Kind::Payload => ("'', body", "payloads WHERE action = $1 AND part = $2"),
            Kind::Mark => ("'', value", "marks WHERE holder = $1 AND name = $2"),
            Kind::Marks => ("name, value", "marks WHERE holder = $1"),
            _ => return Err(Error::unavailable(migrations::mismatch(1))),
        };
        let parameters = [&wanted.first, &wanted.second].map(|text| Parameter::Text(text));
        let parameters = parameters.split_at(rows.matches('$').count()).0;
        let mut found = Group::new();
        for row in
            self.query(&format!("SELECT {columns_wanted} FROM agent_boundary.{rows}"), parameters)?
        {
            let [name, value] =
                columns(row)?.map(|cell| cell.text().map(Option::unwrap_or_default));
            found.insert(name?, value?);
        }
        let value = match wanted.kind {
            Kind::Marks => join_group(&found),
            _ => found.remove("").map(Into::into),
        };
        Ok(Answers::from_iter([(wanted.clone(), value.map(Arc::new))]))
    }

    /// Only a handle that only reads gets this store, so there is nothing to commit.
    fn commit(&mut self, _: &Plan) -> Result<Verdict, Error> {
        Ok(Verdict::Committed)
    }

    fn end(&mut self) {}
}

impl<C: Connection> Connection for Unmigrated<C> {
    fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>, Error> {
        self.0.query(sql, parameters)
    }

    fn is_migrated(&self) -> bool {
        false
    }

    fn owner(&mut self) -> Result<String, Error> {
        Err(Error::unavailable(migrations::mismatch(1)))
    }

    fn is_own(&self, _: &str) -> bool {
        false
    }

    fn version_when_opened(&self) -> i64 {
        1
    }
}
