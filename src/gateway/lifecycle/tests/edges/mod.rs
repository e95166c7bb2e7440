//! Edge cases of single steps that a test through the public API cannot aim at: the exact millisecond
//! of a limit, an attempt that outlives its claim, one field of a receipt.

mod attempts;
mod history;
mod holds;
mod receipts;
mod sharing;
mod supervision;
mod tables;
mod times;

use serde_json::{Value, json};

use crate::gateway::driver::read_back;
use crate::gateway::guards::ToolResult;
use crate::gateway::journal::Transaction;
use crate::gateway::journal::memory::Memory;
use crate::gateway::lifecycle::{Admitted, Lifecycle, Next, Runner, Snapshot, Submission, ToolEnd};
use crate::gateway::{
    Finding, Gateway, Journal, Request, RunOptions, State, StoppedKind, Term, Tool,
};
use crate::harness::{Boundary, Call, Verdict};

const EXPIRE: u64 = 3_600_000;
const ATTEMPT: &str = "first";
const PAID: ToolEnd = ToolEnd::Succeeded(None);

/// A journal with the runs `a` and `b`, on a clock that stands still.
struct Fixture {
    gateway: Gateway,
    memory: Memory,
    turn: u64,
}

/// What a caller was told. `stopped` is `None` if the tool may run, or if its result was replayed.
#[derive(Debug)]
struct Reported {
    id: String,
    stopped: Option<StoppedKind>,
    rule: String,
    is_replay: bool,
}

/// In these tests, a call with the argument `ask` waits for a person. One with the argument `deny`
/// is denied, and that argument is the reason.
fn call(tool: &str, args: Value) -> Request {
    Call::new(tool, args).into()
}

fn small(n: u64) -> Request {
    call("pay", json!({"n": n}))
}

fn large(n: u64) -> Request {
    call("pay", json!({"n": n, "ask": true}))
}

impl Fixture {
    fn new() -> Self {
        Self::with(|gateway| gateway)
    }

    fn with(set_up: impl FnOnce(Gateway) -> Gateway) -> Self {
        let rules = Boundary::new().rule("rule", |call| match call.args()["deny"].as_str() {
            Some(reason) => Verdict::deny(reason),
            None if call.args()["ask"] == true => Verdict::ask("it is large"),
            None => Verdict::Allow,
        });
        let gateway = Gateway::new(rules, Journal::memory())
            .tool("look", Tool::read())
            .tool("fenced", Tool::write().fenced())
            .expire(millis(EXPIRE));
        let mut fixture = Self { gateway: set_up(gateway), memory: Memory::default(), turn: 0 };
        (fixture.memory.now, fixture.memory.counter) = (1_000_000_000, Some(0));
        ["a", "b"].into_iter().for_each(|run| fixture.open(run));
        fixture
    }

    fn lifecycle(&mut self) -> Lifecycle<'_> {
        Lifecycle::new(&mut self.memory, "")
    }

    fn open(&mut self, run: impl Into<RunOptions>) {
        self.lifecycle().open(&run.into(), &"agent".into(), None, None).unwrap().unwrap();
    }

    fn submission(&self, request: &Request, position: usize) -> Submission {
        let evaluation = self.gateway.evaluate(request.call.clone(), request, "", &"agent".into());
        evaluation.with_key(request, self.turn, position)
    }

    /// Registers a turn, and runs nothing.
    fn submit<const N: usize>(&mut self, run: &str, calls: [Request; N]) -> [String; N] {
        self.turn += 1;
        self.submit_again(run, calls).map(|(id, _)| id)
    }

    fn submit_again<const N: usize>(
        &mut self,
        run: &str,
        calls: [Request; N],
    ) -> [(String, State); N] {
        let batch: Vec<_> =
            calls.iter().zip(0..).map(|(call, n)| self.submission(call, n)).collect();
        let placed = self.lifecycle().submit(run, &batch).unwrap();
        Vec::from_iter(placed.into_iter().map(Result::unwrap)).try_into().unwrap()
    }

    /// Sends a call in a new turn.
    fn send(&mut self, run: &str, request: Request) -> Reported {
        self.turn += 1;
        self.send_again(run, request)
    }

    fn send_again(&mut self, run: &str, request: Request) -> Reported {
        self.start(run, &self.submission(&request, 0), &Runner::Attempt(ATTEMPT.into()))
    }

    fn start(&mut self, run: &str, submission: &Submission, runner: &Runner) -> Reported {
        let admitted =
            |id, is_replay| Reported { id, stopped: None, rule: String::new(), is_replay };
        match self.lifecycle().start(run, submission, runner).unwrap() {
            Next::Admitted(Admitted::Run(clearance)) => admitted(clearance.id, false),
            Next::Admitted(Admitted::Replay { id, .. }) => admitted(id, true),
            Next::Stop(stopped) | Next::NewlyPending(stopped) => Reported {
                id: stopped.action().unwrap().into(),
                stopped: Some(stopped.kind()),
                rule: stopped.rule().unwrap_or_default().into(),
                is_replay: false,
            },
            Next::Evaluate { .. } => panic!("it was edited"),
        }
    }

    /// Sends a call and, if it may run, finishes it with this result. The result "error" stands for one
    /// that reports a failure, as MCP's `isError` does.
    fn run(&mut self, run: &str, request: Request, result: &str) -> Reported {
        let evaluation = self.submission(&request, 0).evaluation;
        let heard = self.send(run, request);
        if heard.stopped.is_none() && !heard.is_replay {
            self.lifecycle().finish(&heard.id, ATTEMPT, &PAID, None).unwrap();
            let hash = crate::gateway::api::digest::sha256(result);
            let observed = ToolResult { hash, succeeded: result != "error" };
            self.lifecycle().learn(&heard.id, &evaluation, &observed).unwrap();
        }
        heard
    }

    /// The owner of every claim dies, and another process goes on.
    fn crash(&mut self) {
        self.memory.dead.insert(self.memory.owner.clone());
        self.memory.owner += "+";
    }

    fn state(&mut self, id: &str) -> State {
        self.lifecycle().current(id).unwrap().state
    }

    fn snapshot(&mut self, id: &str) -> Snapshot {
        self.lifecycle().find(id).unwrap()
    }

    fn approve(&mut self, id: &str) {
        let seen = self.snapshot(id);
        self.lifecycle().approve(&seen, &"boss".into(), None).unwrap().unwrap();
    }

    fn approve_edited(&mut self, id: &str, edit: Request) {
        let (seen, edit) = (self.snapshot(id), self.submission(&edit, 0).evaluation.stored.clone());
        self.lifecycle().approve(&seen, &"boss".into(), Some(&edit)).unwrap().unwrap();
    }

    fn grant(&mut self, id: &str, term: Term) {
        let seen = self.snapshot(id);
        self.lifecycle().grant(&seen, &"boss".into(), term).unwrap().unwrap();
    }

    fn resolve(&mut self, id: &str, finding: Finding) {
        let seen = self.snapshot(id);
        self.lifecycle().settle(&seen, &finding, None).unwrap().unwrap();
    }

    fn pause(&mut self, paused: bool) {
        self.lifecycle().pause(paused, &"boss".into()).unwrap();
    }

    /// An action's receipts, each with the fields of its header and its body.
    fn receipts(&mut self, id: &str) -> Vec<Value> {
        let rows = self
            .memory
            .receipts(crate::gateway::journal::Whose::AllTenants, 0, usize::MAX)
            .unwrap()
            .into_iter();
        let fields = |text: String| serde_json::from_str::<serde_json::Map<_, _>>(&text).unwrap();
        rows.map(|row| {
            Value::from_iter(fields(row.header).into_iter().chain(fields(row.body.unwrap())))
        })
        .filter(|receipt| receipt["action"] == id)
        .collect()
    }

    fn receipt(&mut self, id: &str, event: &str) -> Value {
        self.receipts(id).into_iter().rfind(|receipt| receipt["event"] == event).unwrap()
    }

    fn events(&mut self, id: &str) -> String {
        let receipts = self.receipts(id);
        Vec::from_iter(receipts.iter().map(|receipt| receipt["event"].as_str().unwrap())).join(" ")
    }
}

fn millis(millis: u64) -> std::time::Duration {
    std::time::Duration::from_millis(millis)
}
