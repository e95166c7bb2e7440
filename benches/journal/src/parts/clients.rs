//! Do more clients write more? Each client has its own `Journal` and its own run.

use std::time::Duration;

use crate::rig::place::{Place, Store};
use crate::rig::plain;
use crate::rig::processor;
use crate::rig::relay::Relay;
use crate::rig::table::{Figure, Target, compare, time};
use crate::rig::timing::{Worker, caller, medians, rate, seconds};

const CLIENTS: usize = 16;

pub fn run() {
    let (relay, far_relay) = (Relay::start(), Relay::with_delay(Duration::from_millis(10)));
    let cases = [
        ("on loopback", None, "write", Target::None),
        ("2 ms away", Some(&relay), "write", Target::AtLeast(6.0, "×")),
        // So far away, the clients mostly wait, and even two cores are not the limit.
        ("10 ms away", Some(&far_relay), "write", Target::None),
        ("2 ms away, all under one budget", Some(&relay), "budgeted", Target::None),
    ];
    for (name, relay, tool, target) in cases {
        let measure = |rounds, connect: &dyn Fn(&str) -> Worker| {
            let place = Place::new(Store::Postgres);
            let address = relay.map_or(place.address(), |relay| place.address_through(relay));
            gain(rounds, (0..CLIENTS).map(|_| connect(&address)).collect())
        };
        let [mut row] = compare(|version| {
            [Some(measure(version.choose(5, 1), &|address| caller(version, address, tool)))]
        });
        if tool == "write" {
            row = row.beside_plain(measure(3, &plain::writer));
        }
        row.print(&format!("Writes of {CLIENTS} clients against one, {name}"), target);
    }
    let [row] = compare(|version| [Some(cost(&|address| caller(version, address, "write")))]);
    row.beside_plain(cost(&plain::writer))
        .print("Processor time of a write, client and server together", Target::None);
}

/// Once the cores are full, this is what limits the rate of writes.
fn cost(connect: &dyn Fn(&str) -> Worker) -> Figure {
    let place = Place::new(Store::Postgres);
    let mut clients = Vec::from_iter((0..CLIENTS).map(|_| connect(&place.address())));
    let (before, mut per_second) = (processor::ours(), 0.0);
    let took = seconds(|| per_second = rate(&mut clients, Duration::from_secs(3)));
    let each = (processor::ours() - before) / (per_second * took);
    Figure(each, time(each))
}

fn gain(rounds: usize, mut clients: Vec<Worker>) -> Figure {
    let [one, all] = medians(rounds, || {
        [
            rate(&mut clients[..1], Duration::from_millis(500)),
            rate(&mut clients, Duration::from_secs(1)),
        ]
    });
    Figure(all / one, format!("{:.1}× ({all:.0} against {one:.0} a second)", all / one))
}
