//! The journal's benchmarks of docs/performance.md, printed as a Markdown table. The script `run`
//! builds this program and starts its Postgres.
//!
//! Each part measures this tree and release 0.1.0 (commit 555b861), through the public API alone.
//! `parts/` has one file for each question, and `rig/` has what they share.

mod parts;
mod rig;

use std::env;

use parts::{backlog, bytes, clients, growth, million, readers, trips, waiters};
use rig::place::Store;
use rig::{processor, timing};

type Part = (&'static str, fn());

const USUAL: [Part; 7] = [
    ("trips", trips::run),
    ("clients", clients::run),
    ("readers", readers::run),
    ("waiters", waiters::run),
    ("backlog", backlog::run),
    ("growth", growth::run),
    ("bytes", bytes::run),
];

/// These take many minutes, so they run only if they are named.
const LONG: [Part; 2] = [
    ("million-sqlite", || million::run(Store::Sqlite)),
    ("million-postgres", || million::run(Store::Postgres)),
];

fn main() {
    let find = |name: String| {
        let part = USUAL.into_iter().chain(LONG).find(|part| part.0 == name);
        part.unwrap_or_else(|| panic!("there is no part {name}"))
    };
    let named: Vec<_> = env::args().skip(1).filter(|word| word != "--ours").map(find).collect();
    rig::table::print_header();
    for (name, run) in if named.is_empty() { &USUAL[..] } else { &named } {
        let before = processor::of_others();
        let took = timing::seconds(run);
        let others = 100.0 * (processor::of_others() - before) / took;
        eprintln!("{name} took {took:.0} s, while other programs used {others:.0}% of a core.");
    }
}
