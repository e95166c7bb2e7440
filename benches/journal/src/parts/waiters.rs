//! What do 500 waiting calls cost while nothing happens, and how soon does one hear its answer?

use std::thread;
use std::time::{Duration, Instant};

use crate::rig::crowd::Crowd;
use crate::rig::place::{Place, Store};
use crate::rig::processor;
use crate::rig::product::{Answer, Version};
use crate::rig::table::{Figure, Target, compare, time};
use crate::rig::timing::median;

pub fn run() {
    for store in Store::BOTH {
        let [idle, answer] = compare(|version| measure(store, version).map(Some));
        idle.print(&format!("Share of a core for 500 waiters, {store}"), Target::Below(2.0, "%"));
        answer.print(
            &format!("From an approval to its call's result, {store}"),
            Target::AtMost(50.0, " ms"),
        );
    }
}

fn measure(store: Store, version: Version) -> [Figure; 2] {
    let place = Place::new(store);
    let crowd = Crowd::gather(&*version.connect(&place.address()));
    crowd.while_waiting(|returned| {
        let (before, since) = (processor::ours(), Instant::now());
        thread::sleep(Duration::from_secs(version.choose(10, 2)));
        let share = 100.0 * (processor::ours() - before) / since.elapsed().as_secs_f64();

        // The person has another `Journal`, as a person in another process would.
        let person = version.connect(&place.address());
        let mut delays = Vec::new();
        for id in &crowd.actions[..version.choose(40, 5)] {
            let approve = person.approval_of(id);
            // Without this pause, the approvals could fall into step with a poll.
            thread::sleep(Duration::from_millis(fastrand::u64(..50)));
            let since = Instant::now();
            approve();
            let (answer, at) = returned.recv_timeout(Duration::from_secs(60)).unwrap();
            assert_eq!(answer, Answer::Ran { action: id.clone() });
            delays.push((at - since).as_secs_f64());
        }
        let slowest = delays.iter().copied().fold(0.0, f64::max);
        [
            Figure(share, format!("{share:.1}%")),
            Figure(
                slowest * 1e3,
                format!("{} at most, median {}", time(slowest), time(median(delays))),
            ),
        ]
    })
}
