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

/// The processor time of all the server's processes so far, in seconds, with those that have ended.
pub fn processor_seconds() -> f64 {
    let pid_file = fs::read_to_string(folder().join("data/postmaster.pid")).unwrap();
    let postmaster = pid_file.lines().next().unwrap();
    let mut ticks = 0;
    for process in fs::read_dir("/proc").unwrap().map(Result::unwrap) {
        let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
        // After the program's name, proc_pid_stat(5) has the parent second, and four times from the twelfth on.
        let Some((_, fields)) = stat.rsplit_once(") ") else { continue };
        let fields: Vec<_> = fields.split(' ').collect();
        if process.file_name() == postmaster || fields[1] == postmaster {
            ticks += fields[11..15].iter().map(|time| time.parse::<u64>().unwrap()).sum::<u64>();
        }
    }
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}
