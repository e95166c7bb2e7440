//! What a server stores for itself in the journal, so that several servers share it: tokens, sessions and
//! the queues of its webhooks. The server defines the tables, and the state machine never reads them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::machine::{Details, Lifecycle};
use crate::gateway::api::Error;
use crate::gateway::journal::{decode, encode};

/// A server's tables during one transaction. They belong to no tenant. On Postgres, an agent's login can
/// read them all, and can change only those whose names begin with `proxy `.
pub struct ServerTables<'step, 'tx>(pub(crate) &'step mut Lifecycle<'tx>);

impl ServerTables<'_, '_> {
    /// The journal's time, in milliseconds since 1970.
    pub fn now(&self) -> u64 {
        self.0.now
    }

    /// The value under this key.
    pub fn get<T: DeserializeOwned>(&mut self, table: &str, key: &str) -> Result<Option<T>, Error> {
        self.0.tx.mark(&holder(table), key)?.as_deref().map(decode).transpose()
    }

    /// The whole table.
    pub fn all<T: DeserializeOwned>(&mut self, table: &str) -> Result<BTreeMap<String, T>, Error> {
        let stored = self.0.tx.marks(&holder(table))?.into_iter();
        stored.map(|(key, text)| Ok((key, decode(&text)?))).collect()
    }

    /// Stores a value, in place of any that the key had.
    pub fn set(&mut self, table: &str, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.0.tx.put_mark(&holder(table), key, Some(&encode(value)?))
    }

    /// Removes the key, if the table has it.
    pub fn remove(&mut self, table: &str, key: &str) -> Result<(), Error> {
        self.0.tx.put_mark(&holder(table), key, None)
    }

    /// Writes a receipt that belongs to no run.
    pub fn record(&mut self, event: &str, actor: &str, reason: &str) -> Result<(), Error> {
        self.0.run_receipt(event, "", Details::by(actor, reason))
    }
}

/// A trigger on Postgres knows a server's rows by the start of this name. A local proxy may run under an
/// agent's login, so a table of its own does not get that start.
fn holder(table: &str) -> String {
    if table.starts_with("proxy ") { table.into() } else { format!("server {table}") }
}

impl fmt::Debug for ServerTables<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerTables")
    }
}
