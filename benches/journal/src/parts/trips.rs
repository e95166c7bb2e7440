//! How many round trips to Postgres does one call take?

use std::time::{Duration, Instant};

use crate::rig::place::{Place, Store};
use crate::rig::plain;
use crate::rig::relay::Relay;
use crate::rig::table::{Figure, Target, compare};
use crate::rig::timing::{Worker, caller};

pub fn run() {
    let relay = Relay::start();
    let calls = [
        ("a write", "write", 6.0),
        ("a write under a business key", "keyed", 6.0),
        ("a write under a shared budget", "budgeted", 6.0),
        ("a read", "read", 2.0),
    ];
    for (name, tool, most) in calls {
        let [mut row] = compare(|version| {
            let place = Place::new(Store::Postgres);
            let connect = || caller(version, &place.address_through(&relay), tool);
            // The budget is only shared if another client changes it between two calls.
            let mut callers =
                Vec::from_iter((0..1 + usize::from(tool == "budgeted")).map(|_| connect()));
            [Some(count(&relay, &mut callers, version.choose(3, 1)))]
        });
        if tool == "write" {
            let place = Place::new(Store::Postgres);
            row = row.beside_plain(count(
                &relay,
                &mut [plain::writer(&place.address_through(&relay))],
                1,
            ));
        }
        row.print(&format!("Round trips of {name}"), Target::AtMost(most, ""));
    }
}

/// The callers take turns. The count includes what their journals do in the background meanwhile,
/// such as sealing receipts and renewing leases.
fn count(relay: &Relay, callers: &mut [Worker], seconds: u64) -> Figure {
    let mut call_for = |seconds| {
        let (since, mut calls) = (Instant::now(), 0);
        while since.elapsed() < Duration::from_secs(seconds) {
            assert!(callers.iter_mut().all(|call| call()));
            calls += callers.len();
        }
        calls
    };
    // A new journal's first sealing looks for the end of the chain, which happens only once.
    call_for(1);
    let before = relay.trips();
    let calls = call_for(seconds);
    let each = (relay.trips() - before) as f64 / calls as f64;
    Figure(each, format!("{each:.2}"))
}
