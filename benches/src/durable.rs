//! Times a durable write: a call that the gateway records in SQLite, and whose tool does nothing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, thread};

use agent_boundary::gateway::{Gateway, Journal, Run};
use agent_boundary::harness::{Boundary, Call};
use serde_json::{Value, json};

use crate::commands::succeed;
use crate::{given, race, row, scratch, verdict};

const BATCH: usize = 256;
const CALLERS: usize = 64;
const TRACED: usize = 2000;
/// The seconds for two syncs below which a disk counts as fast.
const FAST_SYNCS: f64 = 200e-6;

pub fn gateway(journal: &Path) -> Gateway {
    Gateway::new(Boundary::new(), Journal::sqlite(journal))
}

pub fn write(run: &Run, times: usize) {
    for _ in 0..times {
        let call = Call::new("refund", json!({"order": fastrand::u64(..), "cents": 2500}));
        assert!(
            !run.run(call, |_| Ok::<_, String>("refunded".to_owned())).unwrap().unwrap().replayed
        );
    }
}

/// Makes `each` writes in every run, with one thread for each run.
pub fn crowd(runs: &[Run], each: usize) {
    thread::scope(|scope| runs.iter().for_each(|run| drop(scope.spawn(move || write(run, each)))));
}

pub fn open(gateway: &Gateway, runs: usize) -> Vec<Run> {
    (0..runs)
        .map(|_| gateway.open(format!("run-{}", fastrand::u64(..)), "agent").wait().unwrap())
        .collect()
}

/// Counts the syncs of one write, by running a copy of this program under `strace`. It runs twice with
/// different numbers of writes, so that the syncs at start-up cancel out.
fn count_syncs(folder: &Path) {
    let [few, many] = [100, 100 + TRACED].map(|writes| {
        let (mut traced, log) = (Command::new("strace"), folder.join("syncs"));
        traced.args(["-f", "-qq", "-e", "trace=fsync,fdatasync", "-o"]).arg(&log);
        traced.arg(env::current_exe().unwrap()).arg("write").stdout(Stdio::null());
        succeed(traced.env("BENCH_WRITES", writes.to_string()));
        fs::read_to_string(log).unwrap().matches("sync(").count()
    });
    let each = (many - few) as f64 / TRACED as f64;
    // The target allows a little over 2, since SQLite's checkpoints add a few syncs per 1,000 writes.
    println!("| Durable write, syncs | {each:.3} | | | 2 | {} |", verdict(each < 2.05));
}

pub fn run() {
    let folder = scratch();
    if let Ok(writes) = env::var("BENCH_WRITES") {
        let run = open(&gateway(&folder.path().join("journal.db")), 1).remove(0);
        return write(&run, writes.parse().unwrap());
    }
    let runs = open(&gateway(&folder.path().join("journal.db")), CALLERS);
    // The baseline overwrites a file that already has its full size. A write-ahead log does the same
    // once it has wrapped around, and growing a file would make each sync slower.
    let file = File::create(folder.path().join("floor")).unwrap();
    file.write_all_at(&vec![0; BATCH * 2 * 256], 0).unwrap();
    let sync = |n: usize| {
        file.write_all_at(&[1; 256], n as u64 * 256).and_then(|()| file.sync_data()).unwrap()
    };
    let [floor, one, many] = race(
        15,
        [
            Box::new(|| (0..BATCH * 2).for_each(sync)),
            Box::new(|| write(&runs[0], BATCH)),
            Box::new(|| crowd(&runs, 32)),
        ],
    );
    let (floor, one, many) =
        (floor / BATCH as f64, one / BATCH as f64, many / (CALLERS * 32) as f64);
    // The processor's share of a write does not shrink with the syncs, so a fast disk has a higher target.
    let most = if floor < FAST_SYNCS { 3.0 } else { 2.0 };
    row("Durable write", one, ("two syncs", floor), Some(most));
    row("Durable write, 64 callers", many, ("one caller", one), Some(1.0 / 6.0));

    count_syncs(folder.path());

    let mut python = Command::new(given("BENCH_PYTHON"));
    let printed = python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers.py"))
        .arg(folder.path())
        .output()
        .unwrap();
    assert!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
    let medians: Value = serde_json::from_slice(&printed.stdout).unwrap();
    for (peer, most) in [("LangGraph", 1.0), ("AgentBarrier", 0.7)] {
        let theirs = (peer, medians[peer].as_f64().unwrap());
        row("Durable write", one, theirs, Some(1.0));
        row("Durable write, from Python", medians["ours"].as_f64().unwrap(), theirs, Some(most));
    }
    let [bare, theirs] = ["protocol", "AgentBarrier"].map(|name| medians[name].as_f64().unwrap());
    row("The same with no package", bare, ("AgentBarrier", theirs), None);
}
