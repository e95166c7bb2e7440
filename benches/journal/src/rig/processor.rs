//! Processor time, in seconds since some fixed moment.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::server;

/// The time of this program and of the Postgres server together.
pub fn ours() -> f64 {
    let own = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    own.as_secs_f64() + of_the_server()
}

/// The time of everything else on this machine, which disturbs the measurements.
pub fn of_others() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    // proc_stat(5) starts with the word `cpu`, and then the times in user, nice and system mode.
    seconds(stat.split_whitespace().skip(1).take(3)) - ours()
}

/// The time of all the server's processes, with those that have ended.
fn of_the_server() -> f64 {
    let pid_file = fs::read_to_string(server::folder().join("data/postmaster.pid")).unwrap();
    let postmaster = pid_file.lines().next().unwrap();
    let mut total = 0.0;
    for process in fs::read_dir("/proc").unwrap().map(Result::unwrap) {
        let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
        // After the program's name, proc_pid_stat(5) has the parent second, and four times from the twelfth on.
        let Some((_, fields)) = stat.rsplit_once(") ") else { continue };
        let fields: Vec<_> = fields.split(' ').collect();
        if process.file_name() == postmaster || fields[1] == postmaster {
            total += seconds(fields[11..15].iter().copied());
        }
    }
    total
}

/// Adds up numbers of clock ticks.
fn seconds<'a>(ticks: impl Iterator<Item = &'a str>) -> f64 {
    let ticks: u64 = ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum();
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}
