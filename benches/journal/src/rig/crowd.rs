//! Calls that wait for a person.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::select;
use futures::stream::{FuturesUnordered, StreamExt};

use super::product::{Agent, Answer, Client, Order};
use super::timing::in_parallel;

/// Leaves this many calls pending, in runs of a hundred. Nobody waits for them.
pub fn leave_pending(client: &dyn Client, calls: u64) {
    in_parallel(4, calls / 100, |_| {
        client.open().submit(&Vec::from_iter((0..100).map(|_| Order::asking())));
    });
}

/// 500 runs that share one `Journal`, as those of one server do. Each has a pending call.
pub struct Crowd {
    members: Vec<(Box<dyn Agent>, Order)>,
    /// The id of each member's action.
    pub actions: Vec<String>,
    bystander: Box<dyn Agent>,
}

impl Crowd {
    pub const SIZE: usize = 500;

    pub fn gather(client: &dyn Client) -> Self {
        let members = Vec::from_iter((0..Self::SIZE).map(|_| (client.open(), Order::asking())));
        let submit =
            |(agent, order): &(Box<dyn Agent>, Order)| agent.submit(std::slice::from_ref(order));
        Self {
            actions: members.iter().flat_map(submit).collect(),
            members,
            bystander: client.open(),
        }
    }

    /// Runs `work` while every member waits for its approval. `work` can receive the answer of each
    /// call that returns, with its time. The calls are async, and one thread polls them all.
    pub fn while_waiting<T>(&self, work: impl FnOnce(&Receiver<(Answer, Instant)>) -> T) -> T {
        let calls: FuturesUnordered<_> =
            self.members.iter().map(|(agent, order)| agent.wait_for(order)).collect();
        let (report, returned) = mpsc::channel();
        let reporting = calls.for_each(move |answer| {
            report.send((answer, Instant::now())).unwrap();
            std::future::ready(())
        });
        let result = thread::scope(|scope| {
            let (_stop_when_dropped, stopped) = oneshot::channel::<()>();
            scope.spawn(|| drop(block_on(select(reporting, stopped))));
            self.let_the_queue_drain();
            work(&returned)
        });
        self.let_the_queue_drain();
        let unexpected = returned.try_recv();
        assert!(unexpected.is_err(), "a call stopped waiting: {unexpected:?}");
        result
    }

    /// A journal takes its steps in order. So once these writes are through, each member has
    /// taken the few steps with which it starts or stops waiting.
    fn let_the_queue_drain(&self) {
        (0..3).for_each(|_| self.bystander.must_run("write"));
    }
}
