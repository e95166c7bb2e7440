//! Races a cancel against a commit under every thread schedule, with the crate shuttle. It uses the real
//! driver and state machine, on a journal whose one lock shuttle controls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::FutureExt;
use serde_json::Value;
use shuttle::sync::Mutex;
use shuttle::thread;

use crate::gateway::journal::job::{Durability, Executor, Job};
use crate::gateway::journal::memory::Memory;
use crate::gateway::journal::news::News;
use crate::gateway::{Action, Gateway, Journal, Run, Stopped, StoppedKind, Tool};
use crate::harness::{Boundary, Call};

/// A journal under shuttle's mutex. If it is not `atomic`, a step releases the lock between reading and
/// writing, which the test must catch.
struct Scheduled {
    memory: Mutex<Memory>,
    atomic: bool,
}

impl Executor for Scheduled {
    fn submit(&self, _: Durability, job: Box<dyn Job>) {
        if self.atomic {
            return self.memory.lock().unwrap().execute(job);
        }
        let mut copy = self.memory.lock().unwrap().clone();
        copy.execute(job);
        *self.memory.lock().unwrap() = copy;
    }

    fn listen(&self) -> Arc<News> {
        Arc::default()
    }
}

fn open(atomic: bool) -> (Gateway, Run) {
    let journal = Journal::on(Scheduled { memory: Mutex::default(), atomic });
    let gateway = Gateway::new(Boundary::new(), journal).tool("pay", Tool::write().fenced());
    (gateway.clone(), gateway.open("run", "agent").wait().unwrap())
}

fn pay(action: Action, effects: &AtomicUsize) -> Result<(), Stopped> {
    action.commit().wait()?;
    thread::yield_now();
    effects.fetch_add(1, SeqCst);
    Ok(())
}

/// Returns in how many schedules the cancel won, and in how many the commit did.
fn cancel_against_commit(atomic: bool) -> [usize; 2] {
    let wins = Arc::new([0, 0].map(AtomicUsize::new));
    let counted = wins.clone();
    let schedule = move || {
        let ((gateway, run), effects) = (open(atomic), Arc::new(AtomicUsize::new(0)));
        let cancel = thread::spawn(move || gateway.cancel("run", "operator").wait().unwrap());
        let outcome = run.run(Call::new("pay", Value::Null), |action| pay(action, &effects));
        let (too_late, effects) = (cancel.join().unwrap(), effects.load(SeqCst));
        match outcome {
            Ok(result) => assert!(result.is_ok() && effects == 1),
            Err(stopped) => assert_eq!(
                (stopped.kind(), effects, too_late.len()),
                (StoppedKind::Cancelled, 0, 0)
            ),
        }
        let receipts = run.gateway.receipts(None, 0).wait().unwrap();
        let at = |event| receipts.iter().position(|receipt| receipt.event == event);
        let cancelled = at("run_cancelled").expect("an acknowledged cancel was lost");
        assert_eq!(
            at("committing").map(|committing| committing < cancelled),
            (effects == 1).then_some(true)
        );
        assert_eq!(too_late.len(), usize::from(at("succeeded") > Some(cancelled)));
        counted[effects].fetch_add(1, SeqCst);
    };
    shuttle::check_dfs(schedule, None);
    wins.each_ref().map(|wins| wins.load(SeqCst))
}

#[test]
fn exactly_one_of_cancel_and_commit_wins() {
    let [cancel, commit] = cancel_against_commit(true);
    assert!(cancel > 0 && commit > 0, "{cancel} and {commit}");
}

#[test]
#[should_panic]
fn a_journal_whose_steps_are_not_atomic_is_caught() {
    cancel_against_commit(false);
}

#[test]
fn a_thread_that_outlives_its_caller_commits_only_if_the_action_is_left_unknown() {
    let seen = Arc::new([0, 0].map(AtomicUsize::new));
    let counted = seen.clone();
    let schedule = move || {
        let ((gateway, run), effects) = (open(true), Arc::new(AtomicUsize::new(0)));
        let (mut stray, ledger) = (None, effects.clone());
        let call = run.run_async(Call::new("pay", Value::Null), |action| {
            stray = Some(thread::spawn(move || pay(action, &ledger)));
            std::future::pending::<Result<(), Stopped>>()
        });
        let mut call = Box::pin(call);
        assert!(call.as_mut().now_or_never().is_none());
        thread::yield_now();
        drop(call);
        let _ = stray.unwrap().join().unwrap();
        assert_eq!(gateway.pending().wait().unwrap().len(), effects.load(SeqCst));
        counted[effects.load(SeqCst)].fetch_add(1, SeqCst);
    };
    shuttle::check_dfs(schedule, None);
    assert!(seen.iter().all(|count| count.load(SeqCst) > 0));
}
