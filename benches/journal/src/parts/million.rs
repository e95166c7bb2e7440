//! Does a journal of a million actions, written by the release, migrate whole and quickly?
//!
//! The journal has runs of fifty calls. Every tenth call has a business key, and the last call of
//! every twentieth run is pending. Any check that fails is a panic.

use std::fs;
use std::path::Path;

use current::gateway::Journal;

use crate::rig::place::{Place, Store};
use crate::rig::product::{Answer, Client, Order, Version};
use crate::rig::server;
use crate::rig::table::{Figure, Row, Target, time};
use crate::rig::timing::{in_parallel, seconds};

const RUNS: u64 = 20_000;
const CALLS: u64 = 50;
const PENDING: u64 = RUNS / 20;
/// The name of the release's journal, as a file or as a database. Only copies of it are migrated.
const ORIGINAL: &str = "million";

pub fn run(store: Store) {
    // This file is written last, so it also says that the original is complete.
    let heads_file = server::folder().join(format!("{ORIGINAL}-{store}.heads"));
    if !heads_file.exists() {
        let took = seconds(|| fs::write(&heads_file, write_original(store).join("\n")).unwrap());
        eprintln!("The release wrote its journal on {store} in {}.", time(took));
    }
    let place = match store {
        Store::Sqlite => Place::copy_of_file(&server::folder().join(ORIGINAL)),
        Store::Postgres => Place::copy_of_database(ORIGINAL),
    };

    let journal = match store {
        Store::Sqlite => Journal::sqlite(place.address()),
        Store::Postgres => Journal::postgres(&place.address()),
    };
    let took = seconds(|| assert_eq!(journal.migrate().wait().unwrap(), 1));

    let client = Version::Ours.connect(&place.address());
    let results = client.count_receipts("succeeded", &mut 0).unwrap();
    assert_eq!(results, RUNS * CALLS - PENDING);
    keys_prevent_a_second_effect(&*client);
    runs_resume_after_their_approvals(&*client);
    // By now the chain goes on with receipts in the new format.
    for head in fs::read_to_string(heads_file).unwrap().lines() {
        assert_ne!(client.verify(Some(head)), head);
    }
    // Other processes wait for the migration, and by default give up after ten seconds.
    Row { ours: Some(Figure(took, time(took))), ..Row::default() }
        .print(&format!("Migrating a million actions, {store}"), Target::AtMost(10.0, " s"));
}

fn order(run: u64, call: u64) -> Order {
    Order {
        tool: if call.is_multiple_of(10) { "keyed" } else { "write" },
        number: 10_000_000 + run * CALLS + call,
        needs_approval: run.is_multiple_of(RUNS / PENDING) && call == CALLS - 1,
        note: None,
    }
}

/// Returns two heads of the chain. Nothing is synced meanwhile, which would only take longer.
fn write_original(store: Store) -> [String; 2] {
    if store == Store::Sqlite {
        let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
        let file = in_memory.path().join(ORIGINAL);
        let heads = fill(file.to_str().unwrap());
        assert!(!Path::new(&format!("{}-wal", file.display())).exists());
        fs::copy(file, server::folder().join(ORIGINAL)).unwrap();
        return heads;
    }
    let set_syncs = |value| {
        server::administer(&format!("ALTER SYSTEM SET fsync = {value}"));
        server::administer("SELECT pg_reload_conf()");
    };
    server::administer(&format!("DROP DATABASE IF EXISTS {ORIGINAL}"));
    server::administer(&format!("CREATE DATABASE {ORIGINAL}"));
    set_syncs("off");
    let heads = fill(&server::url(server::port(), ORIGINAL));
    set_syncs("on");
    heads
}

fn fill(address: &str) -> [String; 2] {
    let client = Version::Released.connect(address);
    [0..RUNS / 10, RUNS / 10..RUNS].map(|runs| {
        in_parallel(32, runs.end - runs.start, |index| {
            let run = runs.start + index;
            let agent = client.open_named(&format!("old-{run}"));
            for order in (0..CALLS).map(|call| order(run, call)) {
                match agent.call(&order) {
                    Answer::Pending if order.needs_approval => {}
                    Answer::Ran { .. } if !order.needs_approval => {}
                    other => panic!("{other:?}"),
                }
            }
        });
        client.verify(None)
    })
}

/// A new run sends one keyed call of every fifth old run.
fn keys_prevent_a_second_effect(client: &dyn Client) {
    in_parallel(4, RUNS / 5, |index| {
        let order = order(index * 5, 10);
        assert_eq!(client.open().call(&order), Answer::Replayed { result: order.number });
    });
}

/// Each run with a pending call starts over. It gets its stored results, and only the approved call runs.
fn runs_resume_after_their_approvals(client: &dyn Client) {
    let pending = client.pending().unwrap();
    assert_eq!(pending.len() as u64, PENDING);
    pending.iter().for_each(|id| client.approval_of(id)());
    in_parallel(4, PENDING, |index| {
        let run = index * (RUNS / PENDING);
        let agent = client.open_named(&format!("old-{run}"));
        for order in (0..CALLS).map(|call| order(run, call)) {
            match agent.call(&order) {
                Answer::Ran { action } => {
                    assert!(order.needs_approval && pending.contains(&action))
                }
                other => assert_eq!(other, Answer::Replayed { result: order.number }),
            }
        }
    });
    assert_eq!(client.pending().unwrap(), [""; 0]);
}
