//! SQLite's query for each kind of address that is read, and its statement for each that is written.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::gateway::journal::database::address::{Address, Group, Kind};
use crate::gateway::journal::database::stored_action::split_state;
use crate::gateway::journal::database::stored_receipts::{ChainEnd, Unsealed};

/// What is stored at an address.
pub(super) enum Found {
    Row(Option<Vec<u8>>),
    Group(Group),
}

/// For `Orphans`, this gives every committing action with its process.
pub(super) fn read(db: &Connection, Address { kind, first, second }: &Address) -> Result<Found> {
    let sql = match kind {
        Kind::Run => "SELECT record FROM runs WHERE name = ?1",
        Kind::Action => {
            "SELECT state || char(10) || coalesce(packed, record) FROM actions WHERE id = ?1"
        }
        Kind::Payload => "SELECT body FROM payloads WHERE action = ?1 AND part = ?2",
        Kind::Arguments => "SELECT body FROM arguments WHERE action = ?1",
        Kind::Approval => "SELECT record FROM approvals WHERE action = ?1",
        Kind::Mark => "SELECT value FROM marks WHERE holder = ?1 AND name = ?2",
        Kind::Marks => "SELECT name, value FROM marks WHERE holder = ?1",
        Kind::Grants => "SELECT id, record FROM grants",
        Kind::Pauses => "SELECT whose, actor FROM pauses",
        Kind::List => "SELECT action, '' FROM lists WHERE list = ?1",
        Kind::Orphans => {
            "SELECT action, substr(list, 2) FROM lists WHERE list >= 'c' AND list < 'd'"
        }
        Kind::RunsBelow => "SELECT name, '' FROM runs WHERE name >= ?1 || '/' AND name < ?1 || '0'",
        _ => return Err(rusqlite::Error::InvalidQuery),
    };
    let mut statement = db.prepare_cached(sql)?;
    let parameters = [first, second].into_iter().take(statement.parameter_count());
    let parameters = rusqlite::params_from_iter(parameters);
    if statement.column_count() == 2 {
        let rows = statement.query_map(parameters, |row| Ok((row.get(0)?, row.get(1)?)))?;
        return rows.collect::<Result<_>>().map(Found::Group);
    }
    let row = statement.query_row(parameters, |row| Ok(row.get_ref(0)?.as_bytes()?.to_vec()));
    row.optional().map(Found::Row)
}

/// In each statement `?1` and `?2` are the address, and `?3` is the value.
pub(super) fn write(db: &Connection, address: &Address, value: Option<&[u8]>) -> Result<()> {
    let (first, mut second) = (ValueRef::from(&*address.first), ValueRef::from(&*address.second));
    let mut third = value.map_or(ValueRef::Null, ValueRef::Text);
    let statements: &[&str] = match (address.kind, value) {
        (Kind::Run, Some(_)) => {
            &["INSERT INTO runs VALUES (?1, ?3) ON CONFLICT DO UPDATE SET record = ?3"]
        }
        (Kind::Action, Some(row)) => {
            let (state, packed) = split_state(row);
            (second, third) = (ValueRef::Text(state), ValueRef::Blob(packed));
            &["INSERT INTO actions VALUES (?1, '', '', ?2, 0, '', ?3) ON CONFLICT DO UPDATE \
               SET family = '', digest = '', state = ?2, is_open = 0, record = '', packed = ?3"]
        }
        (Kind::Action, None) => &["DELETE FROM actions WHERE id = ?1"],
        (Kind::Payload, Some(_)) => {
            &["INSERT INTO payloads VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET body = ?3"]
        }
        (Kind::Payload, None) => &["DELETE FROM payloads WHERE action = ?1 AND part = ?2"],
        (Kind::Arguments, Some(_)) => &["INSERT INTO arguments VALUES (?1, ?3)"],
        (Kind::Arguments, None) => &["DELETE FROM arguments WHERE action = ?1"],
        (Kind::Approval, Some(_)) => &["INSERT OR REPLACE INTO approvals VALUES (?1, ?3)"],
        (Kind::Approval, None) => &["DELETE FROM approvals WHERE action = ?1"],
        (Kind::Mark, Some(_)) => {
            &["INSERT INTO marks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3"]
        }
        (Kind::Mark, None) => &["DELETE FROM marks WHERE holder = ?1 AND name = ?2"],
        (Kind::Grant, Some(_)) => &["INSERT OR REPLACE INTO grants VALUES (?2, ?3)"],
        (Kind::Grant, None) => &["DELETE FROM grants WHERE id = ?2"],
        (Kind::Pause, Some(_)) => &["INSERT INTO pauses (whose, actor) VALUES (?2, ?3)"],
        (Kind::Pause, None) => &["DELETE FROM pauses WHERE whose = ?2"],
        (Kind::Member, Some(_)) => &["INSERT OR IGNORE INTO lists VALUES (?1, ?2)"],
        (Kind::Member, None) => &["DELETE FROM lists WHERE list = ?1 AND action = ?2"],
        (Kind::ErasedBodies, Some(hashes)) => {
            third = ValueRef::Blob(hashes);
            &[
                "UPDATE sealed_receipts SET bodies = NULL, arguments_of = NULL, body_hashes = ?3 WHERE seq = ?1",
            ]
        }
        (Kind::OldBody, None) => &["UPDATE receipts SET body = NULL WHERE seq = ?1"],
        (Kind::ReceiptsUntil, None) => {
            &["DELETE FROM receipts WHERE seq <= ?1", "DELETE FROM sealed_receipts WHERE seq <= ?1"]
        }
        _ => return Err(rusqlite::Error::InvalidQuery),
    };
    for sql in statements {
        let mut statement = db.prepare_cached(sql)?;
        let parameters = [first, second, third].into_iter().take(statement.parameter_count());
        statement.execute(rusqlite::params_from_iter(parameters))?;
    }
    Ok(())
}

/// Stores a row of receipts, with which the chain now ends.
pub(super) fn append(db: &Connection, row: &Unsealed, end: &ChainEnd) -> Result<()> {
    let sql = "INSERT INTO sealed_receipts VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL, ?7)";
    let (seq, at, hash) = (end.seq as i64, end.at as i64, end.hash_bytes());
    let values = params![seq, at, row.run, hash, row.headers, row.bodies, row.arguments_of];
    db.prepare_cached(sql)?.execute(values).map(drop)
}
