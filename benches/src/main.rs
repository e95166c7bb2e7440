//! The benchmarks of docs/performance.md, printed as a Markdown table. `benches/run` sets them up.
//!
//! Each operation is compared with a peer (another product that does the same job) or with a floor
//! (the least work that the job could take, such as two bare syncs for a durable write).

mod commands;
mod decide;
mod durable;
mod growth;
mod heap;
mod install;
mod masks;
mod provenance;
mod replay;
mod server;
mod shell;

use std::env;
use std::path::PathBuf;
use std::time::Instant;

/// One round of the work that is timed.
type Contender<'a> = Box<dyn FnMut() + 'a>;

fn main() {
    let parts: [(&str, fn()); 14] = [
        ("decide", decide::run),
        ("write", durable::run),
        ("provenance", provenance::run),
        ("hook", commands::hook),
        ("mcp", commands::mcp),
        ("server", server::run),
        ("exec", commands::exec),
        ("shell", shell::run),
        ("masks", masks::run),
        ("size", growth::sizes),
        ("limits", growth::limits),
        ("million", growth::million),
        ("replay", replay::run),
        ("install", install::run),
    ];
    let wanted: Vec<_> = env::args().skip(1).collect();
    assert!(wanted.iter().all(|name| parts.iter().any(|part| part.0 == name)), "no such part");
    println!("| Operation | Ours | Compared with | Ratio | Target | Result |");
    println!("|---|---|---|---|---|---|");
    parts
        .iter()
        .filter(|part| wanted.is_empty() || wanted.iter().any(|name| name == part.0))
        .for_each(|part| part.1());
}

/// Returns each contender's median seconds for a round. The contenders take turns, so that a slow
/// period on the machine affects them all alike.
fn race<const N: usize>(rounds: usize, mut contenders: [Contender; N]) -> [f64; N] {
    contenders.iter_mut().for_each(|warm_up| warm_up());
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let since = Instant::now();
            contender();
            times.push(since.elapsed().as_secs_f64());
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

/// Prints a row that compares our seconds with another's. `most` is the highest ratio of the two that
/// meets the target, or `None` if the row has no target.
fn row(path: &str, ours: f64, (other, theirs): (&str, f64), most: Option<f64>) {
    let ratio = ours / theirs;
    let (target, verdict) =
        most.map_or_else(Default::default, |most| (format!("≤ {most:.2}"), verdict(ratio <= most)));
    println!(
        "| {path} | {} | {other}: {} | {ratio:.2} | {target} | {verdict} |",
        time(ours),
        time(theirs)
    );
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-5 => format!("{:.2} µs", seconds * 1e6),
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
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
