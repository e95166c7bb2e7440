//! Measures times and rates.

use std::thread;
use std::time::{Duration, Instant};

use super::product::{Answer, Order, Version};

/// Does one piece of work each time it is called, and says whether that succeeded.
pub type Worker = Box<dyn FnMut() -> bool + Send>;

/// A client with its own journal and run, which calls the tool. Its first call is already made, so
/// that connecting and preparing statements are not timed.
pub fn caller(version: Version, address: &str, tool: &'static str) -> Worker {
    let agent = version.connect(address).open();
    agent.must_run(tool);
    Box::new(move || match agent.call(&Order::new(tool)) {
        Answer::Ran { .. } => true,
        Answer::Unavailable(_) => false,
        other => panic!("{other:?}"),
    })
}

/// The successes a second of all the workers together, each on a thread of its own. A call that is
/// under way when the time is up is finished, and its time counts.
pub fn rate(workers: &mut [Worker], time: Duration) -> f64 {
    let since = Instant::now();
    let work = |worker: &mut Worker| {
        let mut successes = 0;
        while since.elapsed() < time {
            successes += u32::from(worker());
        }
        successes
    };
    let successes: u32 = thread::scope(|scope| {
        let threads: Vec<_> =
            workers.iter_mut().map(|worker| scope.spawn(|| work(worker))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    f64::from(successes) / since.elapsed().as_secs_f64()
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let since = Instant::now();
    work();
    since.elapsed().as_secs_f64()
}

/// The median of each of a round's figures. A round measures all that is compared, so that a slow
/// period on the machine affects them alike.
pub fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|index| median(rounds.iter().map(|figures| figures[index]).collect()))
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Calls `job` with each number below `jobs`, on this many threads.
pub fn in_parallel(threads: u64, jobs: u64, job: impl Fn(u64) + Sync) {
    thread::scope(|scope| {
        for first in 0..threads {
            let job = &job;
            scope.spawn(move || (first..jobs).step_by(threads as usize).for_each(job));
        }
    });
}
