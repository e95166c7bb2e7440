//! The benchmarks of docs/performance.md, printed as a Markdown table. `benches/run` sets them up.
//!
//! Each operation is compared with a peer (another product that does the same job) or with a floor
//! (the least work that the job could take, such as two bare syncs for a durable write).

mod commands;
mod durable;
mod exec;
mod growth;
mod heap;
mod hook;
mod install;
mod masks;
mod provenance;
mod proxy;
mod replay;
mod server;
mod shell;

use std::env;
use std::path::PathBuf;

use benches::{Contender, race, row, time, verdict};

fn main() {
    let parts: [(&str, fn()); 13] = [
        ("write", durable::run),
        ("provenance", provenance::run),
        ("hook", hook::run),
        ("mcp", proxy::run),
        ("server", server::run),
        ("exec", exec::run),
        ("shell", shell::run),
        ("masks", masks::run),
        ("size", growth::sizes),
        ("limits", growth::limits),
        ("million", growth::million),
        ("replay", replay::run),
        ("install", install::run),
    ];
    let wanted: Vec<_> = env::args().skip(1).collect();
    // The decisions are timed by a program of their own.
    let is_known = |name: &String| name == "decide" || parts.iter().any(|part| part.0 == name);
    assert!(wanted.iter().all(is_known), "no such part");
    parts
        .iter()
        .filter(|part| wanted.is_empty() || wanted.iter().any(|name| name == part.0))
        .for_each(|part| part.1());
}

/// Reads a path from an environment variable that `benches/run` sets.
fn given(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("set {variable}, or use benches/run")).into()
}

/// Makes a temporary folder on a real disk. `/tmp` may be in memory, where a sync costs nothing.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(given("BENCH_FOLDER")).unwrap()
}

/// The most memory that a process has had, in MB.
fn peak_memory(process: u32) -> Option<f64> {
    memory(process, "VmHWM:")
}

/// A figure of a process's status, in MB.
fn memory(process: u32, name: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1000.0)
}
