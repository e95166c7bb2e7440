//! How much does the journal grow with each action? That includes its receipts, its key, the indexes,
//! and its share of a run of fifty calls.

use crate::rig::place::{Place, Store};
use crate::rig::product::{Answer, Order, Version};
use crate::rig::table::{Figure, Target, compare};
use crate::rig::timing::in_parallel;

const RUN: u64 = 50;
const LARGE: usize = 100_000;

pub fn run() {
    for store in Store::BOTH {
        for (name, tool) in [("a small action", "write"), ("one under a business key", "keyed")] {
            let [row] = compare(|version| {
                let batches = version.choose(16, 2);
                let bytes = growth(store, version, batches, 20, || Order::new(tool));
                [Some(Figure(bytes, format!("{bytes:.0}")))]
            });
            row.print(&format!("Bytes of {name}, {store}"), Target::AtMost(1024.0, ""));
        }
        let [row] = compare(|version| {
            let copies = growth(store, version, 1, 1, large_order) / LARGE as f64;
            [Some(Figure(copies, format!("{copies:.2}")))]
        });
        row.print(&format!("Copies of an argument of 100 KB, {store}"), Target::AtMost(1.2, ""));
    }
}

/// The note is random, so that Postgres cannot compress it.
fn large_order() -> Order {
    let note = std::iter::repeat_with(fastrand::alphanumeric).take(LARGE).collect();
    Order { note: Some(note), ..Order::new("write") }
}

/// The bytes for each action, over `batches` batches of `runs` runs. One more batch comes first, so
/// that the size of the empty tables does not count.
fn growth(
    store: Store,
    version: Version,
    batches: u64,
    runs: u64,
    order: impl Fn() -> Order + Sync,
) -> f64 {
    let place = Place::new(store);
    let size_after_a_batch = |_| {
        let client = version.connect(&place.address());
        in_parallel(4, runs, |_| {
            let agent = client.open();
            assert!((0..RUN).all(|_| matches!(agent.call(&order()), Answer::Ran { .. })));
        });
        // Reading the chain seals every receipt into it.
        client.verify(None);
        drop(client);
        place.bytes()
    };
    let sizes = Vec::from_iter((0..=batches).map(size_after_a_batch));
    (sizes[batches as usize] - sizes[0]) as f64 / (batches * runs * RUN) as f64
}
