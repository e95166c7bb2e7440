//! Do `submit` and `archive` grow linearly? Each figure is the time for one item of a large job, divided
//! by that for one item of a small job. So 1 is linear.

use std::thread;
use std::time::Duration;

use crate::rig::place::{Place, Store};
use crate::rig::product::{Answer, Order, Version};
use crate::rig::table::{Figure, Target, compare, time};
use crate::rig::timing::{medians, seconds};

const LINEAR: Target = Target::AtMost(1.5, "×");

pub fn run() {
    for store in Store::BOTH {
        // On Postgres, the release would take minutes.
        let is_measured = |version| version == Version::Ours || store == Store::Sqlite;
        for (name, asking) in [("allowed", 0), ("mixed", 1), ("pending", 2)] {
            let [row] =
                compare(|version| [is_measured(version).then(|| submit(store, version, asking))]);
            row.print(
                &format!("`submit`, each of 4,000 {name} calls against 250, {store}"),
                LINEAR,
            );
        }
        let [row] = compare(|version| [is_measured(version).then(|| archive(store, version))]);
        row.print(&format!("`archive`, each of 4,000 child runs against 500, {store}"), LINEAR);
    }
}

/// Of every two calls, `asking` need approval.
fn submit(store: Store, version: Version, asking: usize) -> Figure {
    let place = Place::new(store);
    let client = version.connect(&place.address());
    let sizes = [250, 4000];
    let times = medians(version.choose(3, 1), || {
        sizes.map(|size| {
            let order = |n| if n % 2 < asking { Order::asking() } else { Order::new("write") };
            let (agent, orders) = (client.open(), Vec::from_iter((0..size).map(order)));
            seconds(|| assert_eq!(agent.submit(&orders).len(), size))
        })
    });
    per_item(sizes, times)
}

/// Each child run has made one write.
fn archive(store: Store, version: Version) -> Figure {
    let sizes = [500, 4000];
    let times = sizes.map(|size| {
        let place = Place::new(store);
        let client = version.connect(&place.address());
        let parent = client.open();
        let write = |n| parent.delegate(&format!("child-{n}")).call(&Order::new("write"));
        let answers = Vec::from_iter((0..size).map(write));
        // Only what is older than the archive's start goes into it.
        client.verify(None);
        thread::sleep(Duration::from_millis(10));
        let took = seconds(|| client.archive(&place.file("archive.jsonl")));
        let is_gone = |answer: &Answer| matches!(answer, Answer::Ran { action } if !client.has_action(action));
        assert!(answers.iter().step_by(10).all(is_gone), "the archive left actions behind");
        took
    });
    per_item(sizes, times)
}

fn per_item([few, many]: [usize; 2], [short, long]: [f64; 2]) -> Figure {
    let ratio = (long / many as f64) / (short / few as f64);
    Figure(ratio, format!("{ratio:.2}× ({} and {} in all)", time(long), time(short)))
}
