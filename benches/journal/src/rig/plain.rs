//! The least that a durable write could cost on Postgres, with no product at all.

use postgres::{Client, NoTls};

use super::product::next_number;
use super::timing::Worker;

const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS writes (id BIGINT PRIMARY KEY, call TEXT, result BIGINT)";

/// A client that records a call in one transaction and its result in another. Each transaction is one
/// prepared statement.
pub fn writer(url: &str) -> Worker {
    let mut client = Client::connect(url, NoTls).unwrap();
    client.batch_execute(TABLE).unwrap();
    let begin = client.prepare("INSERT INTO writes VALUES ($1, repeat('x', 24), NULL)").unwrap();
    let finish = client.prepare("UPDATE writes SET result = id WHERE id = $1").unwrap();
    Box::new(move || {
        let id = next_number().cast_signed();
        [&begin, &finish].iter().all(|step| client.execute(*step, &[&id]).unwrap() == 1)
    })
}
