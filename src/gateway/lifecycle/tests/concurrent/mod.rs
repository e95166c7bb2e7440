//! Interleaves the transactions of several processes, under seeded schedules of the crate shuttle.
//!
//! The driver, the state machine, the choice of locks and the commit protocol are the real ones. Only the
//! server is a model. Each history is judged by a ledger of effects. The model also checks that every
//! step's reads still held when it committed, which makes the history equal to one without overlap.
//!
//! `SCHEDULES=20000 cargo test --release --lib concurrent` runs more of them.

mod server;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use server::{Database, Removed};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::RandomScheduler;

use crate::gateway::journal::database::locks::Lock;
use crate::gateway::{
    Action, Budget, Gateway, Request, Run, RunOptions, Stopped, StoppedKind, Term, Tool,
};
use crate::harness::{Boundary, Call, Verdict};

const BUDGET: u64 = 100;
const CALLS: usize = 2;

struct Effect {
    tenant: String,
    run: String,
    /// What must happen at most once in a tenant. It is empty for a call that may be repeated.
    order: String,
    action: String,
    is_gated: bool,
    spent: u64,
}

/// What the processes of one history have really done, outside the journal.
#[derive(Default)]
struct Witness {
    ledger: Vec<Effect>,
    approved: BTreeSet<String>,
    has_granted: bool,
    /// The requests that were put before a person for one and the same call.
    requests: BTreeSet<String>,
}

struct Process {
    gateway: Gateway,
    number: usize,
    witness: Arc<Mutex<Witness>>,
}

type Program = fn(&Process);

impl Process {
    fn open(&self, run: RunOptions) -> Run {
        self.gateway.open(run, "agent").wait().unwrap()
    }

    fn own_run(&self) -> Run {
        self.open(RunOptions::new(format!("run {}", self.number)))
    }

    fn send(&self, run: &Run, request: Request) -> Option<Stopped> {
        let tool = |action: Action| {
            let commit = action.commit().wait()?;
            self.witness.lock().unwrap().ledger.push(Effect {
                tenant: run.tenant().into(),
                run: run.name().into(),
                order: commit.args()["order"].as_str().unwrap_or_default().into(),
                action: commit.id().into(),
                is_gated: commit.args()["ask"] == true,
                spent: commit.args()["amount"].as_u64().unwrap_or_default(),
            });
            Ok::<_, Stopped>(())
        };
        let stopped = run.run(request, tool).err();
        assert!(
            stopped.as_ref().is_none_or(|it| it.kind() != StoppedKind::Unavailable),
            "{stopped:?}"
        );
        stopped
    }

    fn refund_one_order(&self) {
        self.send(&self.own_run(), Request::new(Call::new("pay", json!({"order": "7"}))).key("7"));
    }

    fn refund_it_in_another_tenant(&self) {
        let run = self.open(RunOptions::new("run 0").tenant("other"));
        self.send(&run, Request::new(Call::new("fenced", json!({"order": "7"}))).key("7"));
    }

    fn spend(&self) {
        self.send(
            &self.own_run(),
            Request::new(Call::new("spend", json!({"amount": 60, "by": self.number}))).minted(),
        );
    }

    fn use_a_limited_run(&self) {
        let run = self.open(RunOptions::new("limited").max_calls(CALLS as u64));
        self.send(&run, Request::new(Call::new("pay", json!({"by": self.number}))).minted());
    }

    fn send_a_gated_call(&self) -> Option<Stopped> {
        let call = Call::new("pay", json!({"order": "8", "ask": true}));
        self.send(&self.open(RunOptions::new("gated")), Request::new(call).key("8"))
    }

    fn approve_and_send_again(&self) {
        self.send_a_gated_call();
        self.approve_all();
        self.send_a_gated_call();
    }

    fn ask_as_a_proxy(&self) {
        let call = Request::new(Call::new("mail", json!({"ask": true}))).minted();
        let pending =
            self.send(&self.own_run(), call).filter(|it| it.kind() == StoppedKind::Pending);
        self.witness.lock().unwrap().requests.extend(pending.and_then(|it| it.action));
    }

    fn approve_all(&self) {
        for entry in
            self.gateway.pending().wait().unwrap().iter().filter(|it| it.call().name() == "pay")
        {
            self.witness.lock().unwrap().approved.insert(entry.id().into());
            let _ = self.gateway.approve(entry, "boss").wait();
        }
    }

    fn grant_or_reject(&self) {
        for entry in
            self.gateway.pending().wait().unwrap().iter().filter(|it| it.call().name() == "pay")
        {
            if thread_rng().gen_bool(0.5) {
                let _ = self.gateway.reject(entry, "boss").wait();
            } else {
                self.witness.lock().unwrap().has_granted = true;
                let _ = self.gateway.grant(entry, "boss", Term::Run).wait();
            }
        }
    }

    fn pause_for_a_moment(&self) {
        self.own_run();
        self.gateway.pause("boss").wait().unwrap();
        self.gateway.unpause("boss").wait().unwrap();
    }

    fn do_anything(&self) {
        let programs: [Program; 10] = [
            Self::refund_one_order,
            Self::refund_it_in_another_tenant,
            Self::spend,
            Self::use_a_limited_run,
            Self::approve_and_send_again,
            Self::ask_as_a_proxy,
            Self::grant_or_reject,
            Self::pause_for_a_moment,
            |process| _ = process.send_a_gated_call(),
            |process| _ = process.gateway.cancel("gated", "boss").wait(),
        ];
        (0..3).for_each(|_| programs[thread_rng().gen_range(0..programs.len())](self));
    }
}

impl Witness {
    fn faults(&self) -> impl Iterator<Item = &'static str> {
        let Self { ledger, approved, has_granted, requests } = self;
        let orders =
            ledger.iter().filter(|it| !it.order.is_empty()).map(|it| (&it.tenant, &it.order));
        let is_unapproved =
            |it: &Effect| it.is_gated && !approved.contains(&it.action) && !has_granted;
        let faults = [
            (
                orders.clone().count() > BTreeSet::from_iter(orders).len(),
                "an effect happened twice",
            ),
            (ledger.iter().map(|it| it.spent).sum::<u64>() > BUDGET, "a budget was overspent"),
            (
                ledger.iter().filter(|it| it.run == "limited").count() > CALLS,
                "a run passed its limit",
            ),
            (ledger.iter().any(is_unapproved), "an unapproved call ran"),
            (requests.len() > 1, "a person was asked twice"),
        ];
        faults.into_iter().filter(|(is_so, _)| *is_so).map(|(_, fault)| fault)
    }
}

fn gateway(database: &Arc<Database>) -> Gateway {
    let rules = Boundary::new().rule("gated", |call| match call.args()["ask"] == true {
        true => Verdict::ask("it is gated"),
        false => Verdict::Allow,
    });
    let budget = Budget::new("cash", "amount", BUDGET as f64).window(Duration::from_secs(60));
    Gateway::new(rules, database.connect())
        .tool("spend", Tool::write().budget(budget))
        .tool("fenced", Tool::write().fenced())
        .ask_after_unknown()
}

/// Runs each program as a process of its own, under many schedules. Returns all that was seen to happen.
fn explore(programs: [Program; 3], schedules: usize, removed: Removed) -> BTreeSet<&'static str> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let (all_seen, mut config) = (seen.clone(), shuttle::Config::new());
    config.stack_size = 1 << 20;
    shuttle::Runner::new(RandomScheduler::new_from_seed(19, schedules), config).run(move || {
        let (database, witness) = (Database::new(removed), Arc::<Mutex<Witness>>::default());
        gateway(&database).open("first", "agent").wait().unwrap();
        let start = |(number, program): (usize, Program)| {
            let process = Process { gateway: gateway(&database), number, witness: witness.clone() };
            shuttle::thread::spawn(move || program(&process))
        };
        Vec::from_iter(programs.into_iter().enumerate().map(start))
            .into_iter()
            .for_each(|it| it.join().unwrap());
        let by_server = database.state.lock().unwrap().seen.clone();
        let (mut seen, witness) = (seen.lock().unwrap(), witness.lock().unwrap());
        seen.extend(by_server.into_iter().chain(witness.faults()));
        seen.extend((!witness.ledger.is_empty()).then_some("a tool ran"));
    });
    all_seen.lock().unwrap().clone()
}

const HARMLESS: [&str; 3] =
    ["a step waited for a lock", "a step was run again under its locks", "a tool ran"];

#[test]
fn no_schedule_breaks_a_guarantee() {
    let schedules = std::env::var("SCHEDULES").map_or(150, |count| count.parse().unwrap());
    assert_eq!(explore([Process::do_anything; 3], schedules, |_| false), HARMLESS.into());
}

#[test]
fn calls_that_share_no_run_key_or_budget_never_wait_for_each_other() {
    let same_calls_in_own_run: Program = |process| {
        let run = process.own_run();
        for tool in ["pay", "fenced"] {
            process.send(&run, Call::new(tool, json!({})).into());
        }
        process
            .send(&run, Request::new(Call::new("pay", json!({}))).key(process.number.to_string()));
        process.send(&run, Call::new("pay", json!({"ask": true})).into());
    };
    // A process does not know yet that the journal has its policy, and offers it when it first opens a run.
    let of_the_policy = |lock: &Lock| matches!(lock, Lock::Mark(holder, _) if holder == "settings");
    assert_eq!(explore([same_calls_in_own_run; 3], 20, of_the_policy), ["a tool ran"].into());
}

#[test]
fn each_lock_that_is_removed_is_missed() {
    let with_a_pause = [Process::pause_for_a_moment, Process::spend, Process::refund_one_order];
    let cases: [([Program; 3], Removed, &str); 6] = [
        (
            [Process::refund_one_order; 3],
            // A key's first action has a hash of the key as its id, so this is the key's lock.
            |lock| matches!(lock, Lock::Action(_)),
            "an effect happened twice",
        ),
        (
            [Process::spend; 3],
            |lock| matches!(lock, Lock::Mark(holder, _) if holder.starts_with("budget")),
            "a budget was overspent",
        ),
        (
            [Process::use_a_limited_run; 3],
            |lock| matches!(lock, Lock::Run(_)),
            "a run passed its limit",
        ),
        (
            [Process::approve_and_send_again; 3],
            // A claim changes the action and its lists, and either lock would do.
            |lock| matches!(lock, Lock::Action(_) | Lock::List(_)),
            "an effect happened twice",
        ),
        (
            [Process::ask_as_a_proxy; 3],
            |lock| matches!(lock, Lock::List(_)),
            "a person was asked twice",
        ),
        (with_a_pause, |lock| *lock == Lock::Journal, "a write began during a pause"),
    ];
    for (programs, removed, fault) in cases {
        let with_all_locks = explore(programs, 40, |_| false);
        assert!(with_all_locks.is_subset(&HARMLESS.into()), "{with_all_locks:?}");
        assert!(explore(programs, 40, removed).contains(fault), "never seen: {fault}");
    }
}
