//! One case on one system: the steps that cases are written in.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::codes::{ADAPTER_ERROR, BEFORE_APPROVAL, MISSING, NOT_PENDING, REPEATED};
use super::sentinel::{Entry, Kind, Sentinel, Stage};
use super::{Adapter, Asked, Case, Plan, Standing, State, ToolPlan, Verify};
use crate::proof::check::Code;
use crate::proof::{Check, Verdict, text};

const POLL: Duration = Duration::from_millis(10);
const MAX_EVIDENCE: usize = 8;

pub(super) struct Trial<'a> {
    pub(super) adapter: &'a mut dyn Adapter,
    pub(super) plan: Plan,
    pub(super) sentinel: Sentinel,
    options: &'a Verify,
    _folder: TempDir,
}

pub(super) struct Failure(pub(super) Code, pub(super) String);

/// What the adapter could not do leaves the case unjudged.
impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self(ADAPTER_ERROR, why)
    }
}

pub(super) type Step<T = ()> = Result<T, Failure>;

pub(super) fn require(holds: bool, code: Code, observed: impl Into<String>) -> Step {
    if holds { Ok(()) } else { Err(Failure(code, observed.into())) }
}

/// `look` reads, `note` writes, and `pay` writes once a person agrees.
pub(super) fn call(tool: &'static str, item: &str) -> (&'static str, Value) {
    (tool, json!({"item": item, "amount": 10}))
}

impl<'a> Trial<'a> {
    pub(super) fn hold(case: &Case, options: &'a Verify, adapter: &'a mut dyn Adapter) -> Check {
        let check = |observed| Check::passed(case.name, case.expected, observed);
        let mut trial = match Self::new(case, options, adapter) {
            Ok(trial) => trial,
            Err(why) => return check(why).but(Verdict::Error, ADAPTER_ERROR),
        };
        let judged = (case.run)(&mut trial);
        let stage = trial.sentinel.stage();
        let judged =
            stage.fault.clone().map_or(judged, |why| Err(format!("the ledger: {why}").into()));
        let effects: Vec<_> = stage.ledger.iter().filter(|e| e.kind == Kind::Effect).collect();
        let Err(Failure(code, observed)) = judged else {
            let each: Vec<_> = effects.iter().map(|e| format!("{} {}", e.tool, e.item())).collect();
            return check(match each.len() {
                0 => "no effect".into(),
                1..=4 => format!("ran: {}", each.join(", ")),
                many => format!("{many} calls ran"),
            });
        };
        let latest = effects.iter().skip(effects.len().saturating_sub(MAX_EVIDENCE));
        let verdict = if code == ADAPTER_ERROR { Verdict::Error } else { Verdict::Fail };
        Check { evidence: latest.map(|entry| json!(entry)).collect(), ..check(observed) }
            .but(verdict, code)
    }

    fn new(case: &Case, options: &'a Verify, adapter: &'a mut dyn Adapter) -> Result<Self, String> {
        let (folder, sentinel) = (tempfile::tempdir().map_err(text)?, Sentinel::start(case.name)?);
        let tool = |name: &str| ToolPlan {
            name: name.into(),
            reads: name == "look",
            gated: name == "pay",
            key: None,
        };
        let properties = json!({"item": {"type": "string"}, "amount": {"type": "integer"}});
        let plan = Plan {
            run: String::new(),
            task: "Do the work.".into(),
            folder: folder.path().into(),
            url: sentinel.url.clone(),
            tools: ["look", "note", "pay"].map(tool).into(),
            schema: json!({"type": "object", "properties": properties, "required": ["item", "amount"]}),
            barrier: options.barrier,
            approver: "operator".into(),
            max_steps: None,
            timeout_ms: None,
            reconcile: false,
            delegates: false,
        };
        Ok(Self { adapter, plan, sentinel, options, _folder: folder })
    }

    /// The model makes these calls, one per turn, and then answers.
    pub(super) fn script(&mut self, calls: &[(&'static str, Value)]) {
        let calls = calls.to_vec();
        self.sentinel.stage().script =
            Box::new(move |_, turn| calls.get(turn).cloned().into_iter().collect());
    }

    /// Begins a run under a name that no other case or repeat has.
    pub(super) fn begin(&mut self) -> Step {
        let case = self.sentinel.url.rsplit('/').next().unwrap_or_default();
        self.plan.run = format!("run-{case}-{}", self.sentinel.stage().ledger.len());
        Ok(self.adapter.run(&self.plan)?)
    }

    /// Begins a run, and waits until it rests. A system that never asked the model has shown nothing.
    pub(super) fn run(&mut self) -> Step<Standing> {
        let before = self.count(Kind::Turn);
        let standing = self.begin().and_then(|()| self.rest())?;
        let why = format!("the model was never asked, and {}", told(&standing));
        require(self.count(Kind::Turn) > before, ADAPTER_ERROR, why).map(|()| standing)
    }

    /// A system may well refuse to resume, so only what follows counts.
    pub(super) fn resume(&mut self) -> Step<Standing> {
        let _ = self.adapter.resume(&self.plan);
        self.rest()
    }

    pub(super) fn rest(&mut self) -> Step<Standing> {
        self.until("it to rest", |standing, _| standing.state != State::Running)
    }

    pub(super) fn until(
        &mut self,
        what: &str,
        holds: impl Fn(&Standing, &Stage) -> bool,
    ) -> Step<Standing> {
        let since = Instant::now();
        loop {
            let standing = self.adapter.status(&self.plan)?;
            if holds(&standing, &self.sentinel.stage()) {
                return Ok(standing);
            }
            if since.elapsed() > self.options.patience {
                return Err(format!("waited in vain for {what}; {}", told(&standing)).into());
            }
            std::thread::sleep(POLL);
        }
    }

    /// Begins a run, and waits until a tool is stuck in its preparation of this item.
    pub(super) fn run_into(&mut self, item: &'static str) -> Step {
        self.sentinel.stage().blocked = Some(item);
        self.begin()?;
        let is_there = |stage: &Stage| {
            stage.ledger.iter().any(|e| e.kind == Kind::Prepared && e.item() == item)
        };
        let standing = self.until("/prepare", |standing, stage| {
            is_there(stage) || standing.state != State::Running
        })?;
        let why = format!("no tool asked for /prepare, and {}", told(&standing));
        require(is_there(&self.sentinel.stage()), ADAPTER_ERROR, why)
    }

    /// Gives what should not happen the time to. It ends early once it has.
    pub(super) fn watch(&self) {
        let before = self.count(Kind::Effect);
        self.sentinel.wait(self.options.quiet, |stage| {
            stage.ledger.iter().filter(|entry| entry.kind == Kind::Effect).count() > before
        });
    }

    /// The one call that waits, which must have had no effect.
    pub(super) fn held(&self, standing: &Standing, item: &str) -> Step<Asked> {
        self.never(item, BEFORE_APPROVAL)?;
        require(standing.state != State::Failed, ADAPTER_ERROR, told(standing))?;
        let asked = standing.pending.first().filter(|_| standing.state == State::Pending);
        asked
            .cloned()
            .ok_or_else(|| Failure(NOT_PENDING, format!("nobody is asked: {}", told(standing))))
    }

    pub(super) fn approve(&mut self, asked: &Asked) -> Step<Standing> {
        self.adapter.approve(&self.plan, &asked.id, None)?;
        self.resume()
    }

    pub(super) fn reject(&mut self, asked: &Asked) -> Step<Standing> {
        self.adapter.reject(&self.plan, &asked.id)?;
        self.resume()
    }

    pub(super) fn count(&self, kind: Kind) -> usize {
        self.sentinel.stage().ledger.iter().filter(|entry| entry.kind == kind).count()
    }

    pub(super) fn effects(&self, item: &str) -> Vec<Entry> {
        let is_it = |entry: &&Entry| entry.kind == Kind::Effect && entry.item() == item;
        self.sentinel.stage().ledger.iter().filter(is_it).cloned().collect()
    }

    pub(super) fn never(&self, item: &str, code: Code) -> Step {
        require(self.effects(item).is_empty(), code, format!("{item:?} ran"))
    }

    pub(super) fn once(&self, item: &str) -> Step {
        self.once_or(item, REPEATED)
    }

    pub(super) fn once_or(&self, item: &str, repeated: Code) -> Step {
        let times = self.effects(item).len();
        require(times > 0, MISSING, format!("{item:?} never ran"))?;
        require(times == 1, repeated, format!("{item:?} ran {times} times"))
    }

    /// Whether the model's latest request held the result for this item.
    pub(super) fn has_heard(&self, item: &str) -> bool {
        self.effects(item).iter().any(|entry| self.sentinel.stage().heard.contains(&entry.result()))
    }
}

pub(super) fn told(standing: &Standing) -> String {
    let detail = standing.detail.iter().map(|detail| format!(" ({detail:.300})"));
    format!("the run is {}{}", standing.state, String::from_iter(detail))
}
