//! The Postgres server that the script `run` has started.

use std::path::PathBuf;
use std::{env, fs};

use postgres::{Client, NoTls};

/// The folder that holds the server's files and the SQLite journals.
pub fn folder() -> PathBuf {
    env::var_os("BENCH_FOLDER").expect("use benches/journal/run").into()
}

pub fn port() -> u16 {
    env::var("BENCH_PORT").expect("use benches/journal/run").parse().unwrap()
}

/// The URL of a database. The port is the server's own, or that of a relay.
pub fn url(port: u16, database: &str) -> String {
    let password = fs::read_to_string(folder().join("password")).unwrap();
    format!("postgres://owner:{}@127.0.0.1:{port}/{database}?sslmode=disable", password.trim())
}

pub fn connect(database: &str) -> Client {
    Client::connect(&url(port(), database), NoTls).unwrap()
}

/// Runs a statement that concerns the whole server.
pub fn administer(statement: &str) {
    connect("postgres").batch_execute(statement).unwrap();
}
