//! Runs the real state machine under seeded interleavings, crashes, lost replies and clock jumps. Each
//! history is checked against a ledger of effects, and against what each party was told.
//!
//! `HISTORIES=1000000 cargo test --release --lib simulation` runs more of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::gateway::journal::StoredCall;
use crate::gateway::journal::memory::Memory;
use crate::gateway::lifecycle::{
    Admitted, Clearance, Evaluation, Lifecycle, Next, Runner, Snapshot, Submission, ToolEnd,
};
use crate::gateway::{
    Error, Finding, Gateway, Journal, Request, RunOptions, State, Stopped, StoppedKind, Tool,
};
use crate::harness::{Boundary, Call, Verdict};

const RUNS: [&str; 3] = ["a", "a/child", "b"];
const EXPIRE: u64 = 10_000;

/// A planted fault. It is applied after every step, as if the state machine had made it, to show that
/// the simulation would notice.
type Bug = fn(&mut Memory);

/// One effect that an agent wants to happen exactly once.
struct Intent {
    name: String,
    run: &'static str,
    submission: Submission,
}

/// Where a simulated worker is in its attempt. The `usize` is the index of its intent.
#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Evaluated(usize, String, Arc<Evaluation>),
    Preparing(usize, Clearance),
    Committed(usize, Clearance),
    Finishing(Clearance, ToolEnd),
    Abandoning {
        family: String,
        started: bool,
        timed_out: bool,
    },
}

#[derive(Default)]
struct Worker {
    owner: String,
    attempt: String,
    phase: Phase,
}

struct World<'a> {
    gateway: &'a Gateway,
    intents: &'a [Intent],
    rng: SmallRng,
    memory: Memory,
    bug: Bug,
    faults: bool,
    workers: [Worker; 3],
    shown: Vec<Snapshot>,
    lookups: Vec<(Snapshot, Finding)>,
    /// The action that had each intent's effect.
    ledger: BTreeMap<&'a str, String>,
    approved: BTreeSet<(String, String)>,
    stopped: BTreeSet<String>,
    cancelled: BTreeSet<&'static str>,
    paused: bool,
    ends: BTreeMap<String, State>,
}

macro_rules! ensure {
    ($claim:expr, $($broken:tt)+) => {
        if !$claim {
            return Err(format!($($broken)+));
        }
    };
}

type Checked = Result<(), String>;

fn gateway() -> Gateway {
    let boundary = Boundary::new().rule("large", |call| match call.args()["amount"].as_u64() {
        Some(100..) => Verdict::ask("it is large"),
        _ => Verdict::Allow,
    });
    let fenced = Tool::write().fenced().timeout(Duration::from_millis(EXPIRE / 2));
    Gateway::new(boundary, Journal::memory())
        .tool("fenced", fenced)
        .expire(Duration::from_millis(EXPIRE))
}

fn evaluate(gateway: &Gateway, call: Call) -> Evaluation {
    gateway.evaluate(call.clone(), &call.into(), "", &"agent".into())
}

fn intents(gateway: &Gateway) -> Vec<Intent> {
    let mut intents = Vec::new();
    for run in RUNS {
        for (turn, (tool, amount)) in
            [("plain", 1), ("fenced", 2), ("plain", 100), ("fenced", 101)].into_iter().enumerate()
        {
            for name in [format!("{run} {turn}"), format!("ticket {turn}")] {
                let request = Request::new(Call::new(tool, json!({"for": name, "amount": amount})));
                let request = if name.starts_with("ticket") { request.key(&name) } else { request };
                let submission =
                    evaluate(gateway, request.call.clone()).with_key(&request, turn as u64, 0);
                intents.push(Intent { name, run, submission });
            }
        }
    }
    intents
}

fn family(run: &str) -> &str {
    run.split('/').next().unwrap()
}

impl<'a> World<'a> {
    fn new(gateway: &'a Gateway, intents: &'a [Intent], seed: u64, bug: Bug) -> Self {
        let mut memory = Memory::default();
        (memory.now, memory.counter) = (1 << 40, Some(0));
        for run in RUNS {
            let parent = run.split_once('/').map(|(parent, _)| parent);
            let mut lifecycle = Lifecycle::new(&mut memory, "");
            lifecycle.open(&RunOptions::new(run), &"agent".into(), parent, None).unwrap().unwrap();
        }
        Self {
            gateway,
            intents,
            rng: SmallRng::seed_from_u64(seed),
            memory,
            bug,
            faults: true,
            workers: [0, 1, 2].map(|n| Worker { owner: n.to_string(), ..Worker::default() }),
            shown: Vec::new(),
            lookups: Vec::new(),
            ledger: BTreeMap::new(),
            approved: BTreeSet::new(),
            stopped: BTreeSet::new(),
            cancelled: BTreeSet::new(),
            paused: false,
            ends: BTreeMap::new(),
        }
    }

    fn step<T>(&mut self, step: impl FnOnce(&mut Lifecycle) -> Result<T, Error>) -> T {
        let value = step(&mut Lifecycle::new(&mut self.memory, "")).unwrap();
        (self.bug)(&mut self.memory);
        value
    }

    /// Whether to inject a fault now, with a chance of one in `odds`.
    fn fault(&mut self, odds: u32) -> bool {
        self.faults && self.rng.random_ratio(1, odds)
    }

    /// A worker's step, which may fail before its commit or lose its reply after it.
    fn flaky<T>(&mut self, step: impl FnOnce(&mut Lifecycle) -> Result<T, Error>) -> Option<T> {
        let value = (!self.fault(20)).then(|| self.step(step));
        value.filter(|_| !self.fault(20))
    }

    fn play(&mut self) -> Checked {
        // Each history uses only a few intents, so that workers often compete for the same one.
        let all: Vec<usize> = (0..self.intents.len()).collect();
        let turn = self.rng.random_range(0..4);
        let mut chosen: Vec<usize> = all.choose_multiple(&mut self.rng, 3).copied().collect();
        chosen.extend([1, 9, 17].map(|ticket| ticket + 2 * turn));
        for _ in 0..100 {
            let worker = self.rng.random_range(0..self.workers.len());
            match self.rng.random_range(0..100) {
                0..66 => {
                    let intent = *chosen.choose(&mut self.rng).unwrap();
                    self.work(worker, intent)?;
                }
                66..72 => self.look(),
                72..84 => self.answer(),
                84..89 => self.settle(),
                89..92 => self.crash(worker),
                // The worker's lease runs out, or is renewed again, while the worker itself goes on.
                92..94 if !self.memory.dead.remove(&self.workers[worker].owner) => {
                    self.memory.dead.insert(self.workers[worker].owner.clone());
                }
                94..96 => self.memory.now += self.rng.random_range(0..EXPIRE),
                96 => self.memory.now -= self.rng.random_range(0..EXPIRE),
                97 if self.fault(2) => self.cancel(),
                98.. => self.pause(!self.paused),
                _ => {}
            }
            self.ends_stay()?;
        }
        self.heal(&chosen)
    }

    fn work(&mut self, w: usize, intent: usize) -> Checked {
        let phase = std::mem::take(&mut self.workers[w].phase);
        if let Phase::Idle = phase {
            self.workers[w].attempt = self.rng.random::<u64>().to_string();
        }
        self.memory.owner = self.workers[w].owner.clone();
        let (attempt, intents) = (self.workers[w].attempt.clone(), self.intents);
        let runner = Runner::Attempt(attempt.clone());
        let give_up = |i: usize, started, timed_out| Phase::Abandoning {
            family: family(intents[i].run).into(),
            started,
            timed_out,
        };
        self.workers[w].phase = match phase {
            Phase::Idle => match self.flaky(|lifecycle| {
                lifecycle.start(intents[intent].run, &intents[intent].submission, &runner)
            }) {
                Some(step) => self.hear(intent, step)?,
                None => give_up(intent, false, false),
            },
            Phase::Evaluated(i, id, evaluation) => {
                match self.flaky(|lifecycle| {
                    lifecycle.advance(intents[i].run, &id, Some(&evaluation), &runner)
                }) {
                    Some(step) => self.hear(i, step)?,
                    None => give_up(i, false, false),
                }
            }
            Phase::Preparing(i, _) if self.fault(8) => give_up(i, false, self.rng.random()),
            Phase::Preparing(i, clearance) => {
                match self.flaky(|lifecycle| lifecycle.commit(&clearance.id, &attempt)) {
                    Some(Ok(())) => self.committed(i, clearance)?,
                    refused => {
                        refused.and_then(Result::err).inspect(|stopped| self.told(stopped));
                        give_up(i, false, false)
                    }
                }
            }
            Phase::Committed(_, clearance) if self.fault(6) => {
                Phase::Finishing(clearance, ToolEnd::Unknown("never sent".into()))
            }
            Phase::Committed(i, clearance) => {
                ensure!(
                    !self.stopped.contains(&clearance.id),
                    "an effect came after its action was reported stopped"
                );
                let earlier = self.ledger.insert(&intents[i].name, clearance.id.clone());
                ensure!(earlier.is_none(), "an effect happened twice");
                let result = ToolEnd::Succeeded(Some(clearance.id.clone()));
                match (self.fault(6), self.fault(8)) {
                    (true, _) => {
                        Phase::Finishing(clearance, ToolEnd::Unknown("the reply was lost".into()))
                    }
                    (_, true) => give_up(i, true, self.rng.random()),
                    _ => Phase::Finishing(clearance, result),
                }
            }
            Phase::Finishing(clearance, end) => {
                match self.flaky(|lifecycle| lifecycle.finish(&clearance.id, &attempt, &end, None))
                {
                    Some(_) => Phase::Idle,
                    None => Phase::Finishing(clearance, end),
                }
            }
            Phase::Abandoning { family, started, timed_out } => {
                match self
                    .flaky(|lifecycle| lifecycle.abandon(&family, &attempt, started, timed_out))
                {
                    Some(stopped) => {
                        stopped.iter().for_each(|stopped| self.told(stopped));
                        Phase::Idle
                    }
                    None => Phase::Abandoning { family, started, timed_out },
                }
            }
        };
        Ok(())
    }

    fn hear(&mut self, i: usize, step: Next) -> Result<Phase, String> {
        Ok(match step {
            Next::Admitted(Admitted::Run(clearance)) if clearance.state == State::Committing => {
                self.committed(i, clearance)?
            }
            Next::Admitted(Admitted::Run(clearance)) => Phase::Preparing(i, clearance),
            Next::Admitted(Admitted::Replay { id, result, .. }) => {
                ensure!(
                    self.ledger.get(&*self.intents[i].name) == Some(&id),
                    "a success had no effect"
                );
                ensure!(result.is_none_or(|result| result == id), "another's result was replayed");
                Phase::Idle
            }
            Next::Evaluate { id, call: stored } => {
                let evaluation = Evaluation {
                    evaluated_hash: stored.exact_hash(),
                    ..evaluate(self.gateway, stored.call().unwrap())
                };
                Phase::Evaluated(i, id, Arc::new(evaluation))
            }
            Next::Stop(stopped) | Next::NewlyPending(stopped) => {
                // If the action is another run's, only this run was refused, and the action goes on.
                if self.memory.actions[stopped.action().unwrap()].run == self.intents[i].run {
                    self.told(&stopped);
                }
                Phase::Idle
            }
        })
    }

    fn told(&mut self, stopped: &Stopped) {
        use StoppedKind::{Cancelled, Expired, Rejected, TimedOut};
        if matches!(stopped.kind(), Cancelled | Expired | Rejected | TimedOut) {
            self.stopped.extend(stopped.action().map(String::from));
        }
    }

    /// Checks all that must hold at the moment at which a worker gets the commit token.
    fn committed(&mut self, i: usize, clearance: Clearance) -> Result<Phase, String> {
        let (intent, approval) = (
            &self.intents[i],
            (clearance.id.clone(), clearance.evaluation.call.args().to_string()),
        );
        let gated = !intent.submission.evaluation.asks.is_empty();
        ensure!(!gated || self.approved.contains(&approval), "an unapproved call was let through");
        ensure!(!self.paused, "a write was let through during a pause");
        ensure!(
            !self.cancelled.iter().any(|run| intent.run.starts_with(run)),
            "a cancelled run went on"
        );
        let mut family = self.memory.actions.values().filter(|a| a.family == family(intent.run));
        ensure!(
            family.all(|action| action.state != State::Pending),
            "a sibling passed the barrier"
        );
        Ok(Phase::Committed(i, clearance))
    }

    /// A person reads the list of what waits, and lookups are made. Both are acted on in a later step, by
    /// which time they may be out of date.
    fn look(&mut self) {
        for id in self.step(|lifecycle| lifecycle.may_need_a_person()) {
            let Some(seen) = self.step(|lifecycle| lifecycle.if_waiting(&id)) else { continue };
            let id = &seen.action.id;
            let in_flight = |w: &Worker| matches!(&w.phase, Phase::Committed(_, clearance) if clearance.id == *id);
            let finding = match self.ledger.values().any(|done| done == id) {
                true => Finding::Committed(None),
                false if self.workers.iter().any(in_flight) => {
                    Finding::Unavailable("in flight".into())
                }
                false => Finding::Absent,
            };
            match seen.action.state {
                State::Pending => self.shown.push(seen),
                _ => self.lookups.push((seen, finding)),
            }
        }
    }

    fn answer(&mut self) {
        let Some(seen) = self.shown.choose(&mut self.rng).cloned() else { return };
        if !self.fault(4) {
            return self.approve(&seen);
        }
        if self
            .step(|lifecycle| lifecycle.stop(&seen.action.id, State::Rejected, "boss", "no"))
            .is_ok()
        {
            self.stopped.insert(seen.action.id);
        }
    }

    fn approve(&mut self, seen: &Snapshot) {
        let edit = Call::new(&seen.action.tool, json!({"amount": self.rng.random_range(99..101)}));
        let edit = self.fault(4).then(|| StoredCall::of(&edit).unwrap());
        if self.step(|lifecycle| lifecycle.approve(seen, &"boss".into(), edit.as_ref())).is_ok() {
            self.approved
                .insert((seen.action.id.clone(), edit.as_ref().unwrap_or(&seen.call).args.clone()));
        }
    }

    fn settle(&mut self) {
        if let Some((seen, finding)) = self.lookups.choose(&mut self.rng).cloned() {
            let _ = self.step(|lifecycle| lifecycle.settle(&seen, &finding, None));
        }
    }

    fn crash(&mut self, w: usize) {
        let restarted = Worker { owner: self.rng.random::<u64>().to_string(), ..Worker::default() };
        self.memory.dead.insert(std::mem::replace(&mut self.workers[w], restarted).owner);
    }

    fn cancel(&mut self) {
        let run = *RUNS.choose(&mut self.rng).unwrap();
        self.step(|lifecycle| lifecycle.cancel(run, &"boss".into()));
        self.cancelled.insert(run);
    }

    fn pause(&mut self, paused: bool) {
        self.step(|lifecycle| lifecycle.pause(paused, &"boss".into()));
        self.paused = paused;
    }

    fn ends_stay(&mut self) -> Checked {
        for action in self.memory.actions.values() {
            ensure!(
                self.ends.get(&action.id).is_none_or(|end| *end == action.state),
                "an end was undone"
            );
            if !action.is_open() && !self.ends.contains_key(&action.id) {
                self.ends.insert(action.id.clone(), action.state);
            }
        }
        Ok(())
    }

    /// Stops injecting faults, and checks that every intent which nobody stopped then gets its effect.
    fn heal(&mut self, chosen: &[usize]) -> Checked {
        self.faults = false;
        self.pause(false);
        (0..self.workers.len()).for_each(|w| self.crash(w));
        for _ in 0..3 {
            (self.shown, self.lookups) = Default::default();
            self.look();
            std::mem::take(&mut self.shown).iter().for_each(|seen| self.approve(seen));
            while let Some((seen, finding)) = self.lookups.pop() {
                let _ = self.step(|lifecycle| lifecycle.settle(&seen, &finding, None));
            }
            for &intent in chosen {
                self.work(0, intent)?;
                while !matches!(self.workers[0].phase, Phase::Idle) {
                    self.work(0, intent)?;
                }
            }
        }
        for intent in chosen.iter().map(|&i| &self.intents[i]) {
            let content = &intent.submission.evaluation.content_hash;
            let ended = |action: &&crate::gateway::journal::ActionRecord| {
                action.content_hash == *content && action.state.ended_without_effect()
            };
            let stopped = self.memory.actions.values().any(|action| ended(&action))
                || self.cancelled.iter().any(|run| intent.run.starts_with(run));
            ensure!(stopped || self.ledger.contains_key(&*intent.name), "an effect never came");
        }
        self.ends_stay()
    }
}

/// Returns the number of effects and the final states that were reached, or the first broken guarantee.
fn simulate(
    seeds: impl Iterator<Item = u64>,
    bug: Bug,
) -> Result<(usize, BTreeSet<&'static str>), String> {
    let gateway = gateway();
    let (intents, mut effects, mut ends) = (intents(&gateway), 0, BTreeSet::new());
    for seed in seeds {
        let mut world = World::new(&gateway, &intents, seed, bug);
        world.play().map_err(|broken| format!("seed {seed}: {broken}"))?;
        effects += world.ledger.len();
        ends.extend(world.ends.values().map(|state| state.name()));
    }
    Ok((effects, ends))
}

#[test]
fn no_history_breaks_a_guarantee() {
    let histories = std::env::var("HISTORIES").map_or(1000, |count| count.parse().unwrap());
    let half = |first| move || simulate((first..histories).step_by(2), |_| {}).unwrap();
    for half in [0, 1].map(|first| std::thread::spawn(half(first))) {
        let (effects, ends) = half.join().unwrap();
        println!("{effects} effects in {} histories", histories / 2);
        assert!(effects as u64 > histories);
        assert_eq!(ends, ["cancelled", "expired", "rejected", "succeeded", "timed_out"].into());
    }
}

#[test]
fn planted_bugs_are_caught() {
    fn turn(memory: &mut Memory, from: State, to: State) {
        memory
            .actions
            .values_mut()
            .filter(|action| action.state == from)
            .for_each(|action| action.state = to);
    }
    let bugs: [(Bug, &str); 5] = [
        (|memory| turn(memory, State::Unknown, State::Ready), "twice"),
        (|memory| memory.actions.values_mut().for_each(|action| action.key.clear()), "twice"),
        (|memory| memory.runs.values_mut().for_each(|run| run.cancelled = false), "cancelled run"),
        (|memory| turn(memory, State::Rejected, State::Ready), "reported stopped"),
        (|memory| memory.approvals.clear(), "never came"),
    ];
    for (bug, symptom) in bugs {
        let caught = (0..1000)
            .filter_map(|seed| simulate(seed..=seed, bug).err())
            .any(|broken| broken.contains(symptom));
        assert!(caught, "{symptom}");
    }
}
