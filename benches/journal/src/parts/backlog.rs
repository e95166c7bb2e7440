//! Does a write slow down beside many pending calls of the same tool and scope?

use std::time::Duration;

use crate::rig::crowd::leave_pending;
use crate::rig::place::{Place, Store};
use crate::rig::product::{Order, Version};
use crate::rig::table::{Figure, Target, compare, time};
use crate::rig::timing::{Worker, medians, rate};

pub fn run() {
    for store in Store::BOTH {
        let rows = compare(|version| measure(store, version).map(Some));
        for (row, write) in rows.into_iter().zip(["A write", "A proxy's write"]) {
            let name = format!("{write} beside 100,000 pending calls against none, {store}");
            row.print(&name, Target::AtMost(1.2, "×"));
        }
    }
}

fn measure(store: Store, version: Version) -> [Figure; 2] {
    let (calls, remark) = version.choose((100_000, ""), (2000, ", beside only 2,000"));
    let [empty, full] = [0, calls].map(|calls| {
        let place = Place::new(store);
        let client = version.connect(&place.address());
        leave_pending(&*client, calls);
        assert_eq!(client.pending().unwrap().len() as u64, calls);
        place
    });
    [false, true].map(|as_proxy| {
        let mut writers = [&empty, &full].map(|place| [writer(version, place, as_proxy)]);
        let [alone, beside] = medians(version.choose(9, 3), || {
            writers.each_mut().map(|writer| 1.0 / rate(writer, Duration::from_millis(150)))
        });
        let ratio = beside / alone;
        Figure(ratio, format!("{ratio:.2}× ({} against {}){remark}", time(beside), time(alone)))
    })
}

/// `ask_after_unknown` makes each write look for an unknown outcome among the open actions.
fn writer(version: Version, place: &Place, as_proxy: bool) -> Worker {
    let agent = version.connect(&place.address()).asking_after_unknown().open();
    Box::new(move || {
        if as_proxy {
            agent.call_as_proxy(&Order::new("write"))
        } else {
            agent.must_run("write")
        }
        true
    })
}
