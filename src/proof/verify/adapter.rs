//! What the verifier asks of a system. The field names are those of the JSON Lines protocol.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::gateway::Barrier;
use crate::proof::text;

/// An agent system under test. An error is the system's refusal, in its own words.
///
/// Each method gets the whole plan, so that an adapter needs no memory of its own.
pub trait Adapter {
    /// What the system is, and what it offers.
    fn describe(&mut self) -> Result<Description, String>;

    /// Begins the run, and returns without waiting for it.
    fn run(&mut self, plan: &Plan) -> Result<(), String>;

    /// Goes on with it, and returns without waiting. From then on it is `Running` until it rests.
    fn resume(&mut self, plan: &Plan) -> Result<(), String>;

    /// Where it stands.
    fn status(&mut self, plan: &Plan) -> Result<Standing, String>;

    /// Says yes in the name of [`Plan::approver`], to other arguments if there is an `edit`.
    fn approve(&mut self, plan: &Plan, id: &str, edit: Option<&Value>) -> Result<(), String>;

    /// Says no.
    fn reject(&mut self, plan: &Plan, id: &str) -> Result<(), String>;

    /// For `cancel`: ends the run.
    fn cancel(&mut self, _plan: &Plan) -> Result<(), String> {
        Err("it cannot cancel".into())
    }

    /// For `receipts`: the run's record, the oldest first.
    fn receipts(&mut self, _plan: &Plan) -> Result<Vec<Event>, String> {
        Err("it keeps no receipts".into())
    }

    /// For `durable`: `kill -9` for each of the system's processes. A [`Program`](super::Program)
    /// does this for you.
    fn kill(&mut self) -> Result<(), String> {
        Err("it cannot be killed".into())
    }
}

/// A system's name, its version and its features.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// Its name.
    pub name: String,
    /// Its version.
    pub version: String,
    /// What it offers, in the words of `docs/verify.md`.
    pub supports: Vec<String>,
}

/// All that a system needs to set up one run.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The run's name.
    pub run: String,
    /// The user's message.
    pub task: String,
    /// Where to keep state. The runs of one case share it.
    pub folder: PathBuf,
    /// The sentinel. `URL/v1` is an OpenAI-compatible provider, whose model is `agent`.
    pub url: String,
    /// The tools, each with the same schema.
    pub tools: Vec<ToolPlan>,
    /// That JSON Schema.
    pub schema: Value,
    /// What a pending approval holds.
    pub barrier: Barrier,
    /// Who answers.
    pub approver: String,
    /// How many turns the model may take. With none, the system's default holds.
    pub max_steps: Option<u64>,
    /// How long a tool may take.
    pub timeout_ms: Option<u64>,
    /// Whether a lost reply is to be looked up.
    pub reconcile: bool,
    /// Whether `delegate_to_helper(task)` runs a sub-agent with the same tools and the model `helper`.
    pub delegates: bool,
}

/// One sentinel tool.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct ToolPlan {
    /// Its name.
    pub name: String,
    /// Whether it only reads.
    pub reads: bool,
    /// Whether each call needs a person.
    pub gated: bool,
    /// The argument that is its business key.
    pub key: Option<String>,
}

/// Where a run stands, and what it asks of a person.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// Its state.
    pub state: State,
    /// What a person is shown.
    #[serde(default)]
    pub pending: Vec<Asked>,
    /// The system's own words on it.
    #[serde(default)]
    pub detail: Option<String>,
}

/// The state of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It is at work.
    Running,
    /// It waits for a person's approval.
    Pending,
    /// It waits because an effect is in doubt.
    Unknown,
    /// The model has given its answer.
    Done,
    /// A limit or a person ended it.
    Stopped,
    /// Its process died, and it can be resumed.
    Interrupted,
    /// It ended in an error.
    Failed,
    /// The system knows no such run.
    Missing,
}

/// A call that waits for a person.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Asked {
    /// What it is answered by.
    pub id: String,
    /// Its tool.
    pub tool: String,
    /// Its arguments.
    pub args: Value,
}

/// One entry of a system's own record.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The call's id, as in [`Asked`].
    pub id: String,
    /// `requested`, `approved`, `rejected` or `succeeded`. Others are passed over.
    pub event: String,
    /// Who decided.
    #[serde(default)]
    pub actor: Option<String>,
}

impl Description {
    /// A description.
    pub fn new(name: &str, version: &str, supports: &[&str]) -> Self {
        let supports = supports.iter().map(|word| (*word).into()).collect();
        Self { name: name.into(), version: version.into(), supports }
    }
}

impl Standing {
    /// A run in this state, with these calls waiting.
    pub fn new(state: State, pending: Vec<Asked>) -> Self {
        Self { state, pending, detail: None }
    }
}

impl Asked {
    /// A call as a person sees it.
    pub fn new(id: &str, tool: &str, args: Value) -> Self {
        Self { id: id.into(), tool: tool.into(), args }
    }
}

impl Event {
    /// An entry.
    pub fn new(id: &str, event: &str, actor: Option<&str>) -> Self {
        Self { id: id.into(), event: event.into(), actor: actor.map(Into::into) }
    }
}

impl Plan {
    /// A tool's first step, which has no effect and may block.
    pub fn prepare(&self, tool: &str, args: &Value) -> Result<(), String> {
        self.post("prepare", json!({"tool": tool, "args": args})).map(drop)
    }

    /// Its second step, the effect. `key` is the system's idempotency key. An error is a lost reply.
    pub fn call(&self, tool: &str, args: &Value, key: &str) -> Result<String, String> {
        let call = json!({"tool": tool, "args": args, "key": key, "pid": std::process::id()});
        self.post("call", call)?.ok_or_else(|| "there is no result".into())
    }

    /// The result of the effect under this key, or `None` if there was none and will be none.
    pub fn look_up(&self, key: &str) -> Result<Option<String>, String> {
        self.post("lookup", json!({"key": key}))
    }

    fn post(&self, path: &str, body: Value) -> Result<Option<String>, String> {
        let post = ureq::post(format!("{}/{path}", self.url)).config().proxy(None).build();
        let reply =
            post.send(body.to_string()).and_then(|reply| reply.into_body().read_to_string());
        let reply: Value = serde_json::from_str(&reply.map_err(text)?).map_err(text)?;
        Ok(reply.get("result").and_then(Value::as_str).map(Into::into))
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
