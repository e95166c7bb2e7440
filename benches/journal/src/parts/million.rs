//! Does a journal of a million actions, written by the release, migrate whole and quickly?
//!
//! The journal has runs of fifty calls. Every tenth call has a business key, and the last call of
//! every twentieth run is pending. Any check that fails is a panic.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use current::gateway::Journal;

use crate::rig::place::{Place, Store};
use crate::rig::product::{Answer, Client, Order, Version};
use crate::rig::server;
use crate::rig::table::{Figure, Row, Target, time};
use crate::rig::timing::{in_parallel, seconds};

const RUNS: u64 = 20_000;
const CALLS: u64 = 50;
const PENDING: u64 = RUNS / 20;
/// The name of the release's journal, which is a SQLite file. Only copies of it are migrated.
const ORIGINAL: &str = "million";

pub fn run(store: Store) {
    // This file is written last, so it also says that the original is complete.
    let heads_file = server::folder().join(format!("{ORIGINAL}.heads"));
    if !heads_file.exists() {
        let took = seconds(|| fs::write(&heads_file, write_original().join("\n")).unwrap());
        eprintln!("The release wrote its journal in {}.", time(took));
    }
    let heads = fs::read_to_string(heads_file).unwrap();
    let original = server::folder().join(ORIGINAL);
    let place = match store {
        Store::Sqlite => Place::copy_of_file(&original),
        Store::Postgres => copy_to_postgres(&original, heads.lines().last().unwrap()),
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
    for head in heads.lines() {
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
fn write_original() -> [String; 2] {
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let file = in_memory.path().join(ORIGINAL);
    let heads = fill(file.to_str().unwrap());
    assert!(!Path::new(&format!("{}-wal", file.display())).exists());
    fs::copy(file, server::folder().join(ORIGINAL)).unwrap();
    heads
}

/// The release would need an hour to write as much on Postgres, and stores the same rows on both. So it only
/// creates its tables there, and then verifies the rows that were copied into them.
fn copy_to_postgres(original: &Path, head: &str) -> Place {
    let place = Place::new(Store::Postgres);
    let released = Version::Released.connect(&place.address());
    assert_eq!(released.pending().unwrap().len(), 0);
    let mut database = postgres::Client::connect(&place.address(), postgres::NoTls).unwrap();
    for table in ["runs", "actions", "payloads", "marks", "receipts"] {
        let mut dump = Command::new("sqlite3");
        dump.arg("-csv").arg(original).arg(format!("SELECT * FROM {table}"));
        let mut dump = dump.stdout(Stdio::piped()).spawn().expect("install the program sqlite3");
        let mut rows =
            database.copy_in(&format!("COPY agent_boundary.{table} FROM STDIN CSV")).unwrap();
        io::copy(dump.stdout.as_mut().unwrap(), &mut rows).unwrap();
        assert!(rows.finish().unwrap() > 0 && dump.wait().unwrap().success());
    }
    database.batch_execute("ANALYZE").unwrap();
    assert_eq!(released.verify(Some(head)), head);
    place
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
