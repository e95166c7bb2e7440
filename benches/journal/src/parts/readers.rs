//! What do a listing, an open page and waiting calls cost other writers?

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::crowd::{Crowd, leave_pending};
use crate::rig::place::{Place, Store};
use crate::rig::product::Version;
use crate::rig::relay::Relay;
use crate::rig::table::{Figure, Target, compare};
use crate::rig::timing::{caller, medians, rate, seconds};

const PENDING: usize = 2000;
const WRITERS: usize = 4;
/// The page's script waits this long between two refreshes.
const PAGE_PAUSE: Duration = Duration::from_millis(700);
/// One measurement spans two refreshes of the page.
const WINDOW: Duration = Duration::from_millis(1400);

pub fn run() {
    for (store, name) in [(Store::Sqlite, "SQLite"), (Store::Postgres, "Postgres 2 ms away")] {
        let rows = compare(|version| measure(store, version));
        let loads = [
            "listing 2,000 calls without a pause",
            "listing them every 0.7 s",
            "an open page",
            "500 waiters",
        ];
        for (row, load) in rows.into_iter().zip(loads) {
            row.print(&format!("Writes lost to {load}, {name}"), Target::Below(10.0, "%"));
        }
    }
}

fn measure(store: Store, version: Version) -> [Option<Figure>; 4] {
    let (place, relay) = (Place::new(store), Relay::start());
    let address = place.address_through(&relay);
    // The release would need minutes to gather and to poll for its waiters through the relay.
    let has_crowd = version == Version::Ours || store == Store::Sqlite;
    let crowd = has_crowd.then(|| Crowd::gather(&*version.connect(&address)));
    let others = PENDING - if has_crowd { Crowd::SIZE } else { 0 };
    leave_pending(&*version.connect(&place.address()), others as u64);

    let mut writers: Vec<_> = (0..WRITERS).map(|_| caller(version, &address, "write")).collect();
    let reader = version.connect(&address);
    let (mut last_receipt, mut next_listing) = (0, Instant::now());
    let [listing, now_and_then, page, waiters] = medians(version.choose(5, 1), || {
        let mut write = || rate(&mut writers, WINDOW);
        let before = write();
        let list = || assert_eq!(reader.pending().unwrap().len(), PENDING);
        let listing = beside(Duration::ZERO, list, &mut write);
        let now_and_then = beside(PAGE_PAUSE, list, &mut write);
        // An open page would have read the receipts of the other measurements as they came.
        reader.count_receipts("", &mut last_receipt).unwrap();
        let refresh = || {
            // Unless a receipt concerns the inbox, our page spends at most a thirtieth of its time on listing it.
            if Instant::now() >= next_listing {
                let took = Duration::from_secs_f64(seconds(list));
                next_listing = Instant::now() + took * version.choose(29, 0);
            }
            reader.refresh_page(&mut last_receipt).unwrap();
        };
        let page = beside(PAGE_PAUSE, refresh, &mut write);
        let waiters = crowd.as_ref().map_or(f64::NAN, |crowd| crowd.while_waiting(|_| write()));
        let alone = f64::midpoint(before, write());
        [listing, now_and_then, page, waiters].map(|rate| 100.0 * (1.0 - rate / alone))
    });
    [Some(listing), Some(now_and_then), Some(page), has_crowd.then_some(waiters)]
        .map(|lost| lost.map(|lost| Figure(lost, format!("{lost:.1}%"))))
}

/// Runs `work` while another thread reads again and again.
fn beside(pause: Duration, mut read: impl FnMut() + Send, work: impl FnOnce() -> f64) -> f64 {
    thread::scope(|scope| {
        let (_stop_when_dropped, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            read();
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                read();
            }
        });
        work()
    })
}
