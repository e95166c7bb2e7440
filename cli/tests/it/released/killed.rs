//! A `kill -9` at any point of the migration loses nothing.
//!
//! A process changes the journal only through system calls. So strace kills `harness journal migrate`
//! as it enters its first such call, then a later one, and so on until the command gets to its end.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use agent_boundary::gateway::Journal;
use serde_json::{Value, json};

use super::shop::{Shop, Store};

#[test]
#[ignore = "needs strace: run .ci/postgres released::killed"]
fn on_a_file() {
    // SQLite writes each page of its log in two calls. An odd stride cuts both between and inside pages.
    kill_at_each_point(
        Store::Sqlite,
        &[("pwrite64", 5), ("fsync,fdatasync", 1), ("unlink,unlinkat", 1)],
    );
}

#[test]
#[ignore = "needs strace and a server: run .ci/postgres released::killed"]
fn on_a_server() {
    kill_at_each_point(Store::Postgres, &[("sendto", 1), ("exit_group", 1)]);
}

/// Each of `points` has the names of system calls, and how many of those calls lie between two kills.
fn kill_at_each_point(store: Store, points: &[(&str, usize)]) {
    let expected = contents(&Shop::restore(store));
    let mut versions_left = BTreeSet::new();
    for (calls, stride) in points {
        for nth in (1..).step_by(*stride) {
            let shop = Shop::restore(store);
            if !migrate_and_kill(&shop, calls, nth) {
                assert!(nth > 1, "the migration makes no call of {calls}");
                break;
            }
            println!("killed at call {nth} of {calls}");
            versions_left.insert(shop.json(&["journal", "migrate"])[0]["from"].as_u64().unwrap());
            assert_eq!(contents(&shop), expected);
            assert_work_goes_on(&shop);
        }
    }
    // Some kills came before the migration's commit, and some after it.
    assert_eq!(versions_left, [1, Journal::VERSION.into()].into());
}

/// Returns `false` if the command ended before it made that many of the calls.
fn migrate_and_kill(shop: &Shop, calls: &str, nth: usize) -> bool {
    let inject = format!("inject={calls}:signal=KILL:when={nth}");
    let harness = env!("CARGO_BIN_EXE_harness");
    let args =
        ["-f", "-e", &format!("trace={calls}"), "-e", &inject, harness, "journal", "migrate"];
    let mut strace = shop.project.command_of("strace", &args);
    let ended = strace.env("HARNESS_JOURNAL", &shop.journal).output().unwrap();
    let was_killed = ended.status.signal() == Some(libc::SIGKILL);
    assert!(was_killed || ended.status.success(), "{ended:?}");
    was_killed
}

/// The release's receipts, and the id and state of each action that waits for a person.
fn contents(shop: &Shop) -> (Vec<Value>, Vec<Value>) {
    let heads: Value = fs::read_to_string(shop.frozen("heads.json")).unwrap().parse().unwrap();
    let head = heads["journal"].as_str().unwrap();
    shop.json(&["log", "--verify", "--head", head, "--archive", "../archive.jsonl"]);

    let last: u64 = head.split_once(':').unwrap().0.parse().unwrap();
    let mut receipts = shop.json(&["log"]);
    receipts.retain(|receipt| receipt["seq"].as_u64().unwrap() <= last);
    let waiting = shop.json(&["pending"]);
    (receipts, waiting.iter().map(|entry| json!([entry["id"], entry["state"]])).collect())
}

/// A pending call can be approved and runs once, and a business key still prevents a second effect.
fn assert_work_goes_on(shop: &Shop) {
    shop.as_boss(&["unpause"]);
    shop.as_boss(&["approve", &shop.waiting_id("pending")]);
    let mut engine = shop.serve();
    let args = json!({"card": "4111-1111", "cents": 2000});
    assert_eq!(engine.step("pending", "a", "pay", args.clone()), "ran");
    assert_eq!(engine.step("pending", "a", "pay", args), "replayed");
    assert_eq!(engine.call("new", "ship", json!({"order": 1})), "replayed");
}
