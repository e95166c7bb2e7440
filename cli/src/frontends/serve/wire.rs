//! The requests of `harness serve`, on stdio and over HTTP. Their doc comments are also the descriptions
//! in `/openapi.json`.

// Some keys are only read over HTTP.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use agent_boundary::gateway::{self, Barrier, Principal};
use agent_boundary::harness::Call;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::replies::Fault;
use super::size;
use crate::support::json_size::Size;

/// The version of the protocol, which the client names in `hello`.
pub(super) const VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Op {
    Hello,
    Validate,
    Submit,
    Registered,
    Said,
    History,
    Call,
    Commit,
    Finish,
    Abandon,
    Reconcile,
    Pending,
    Inbox,
    Find,
    Approve,
    Reject,
    Resolve,
    Cancel,
    Receipts,
    // These three exist only over HTTP.
    Renew,
    Release,
    Report,
}

/// A request with the keys of every op. Each op checks for the keys that it needs with [`needed`].
///
/// An enum tagged by `op` would be neater, but serde cannot read a `RawValue` inside one, and `args` and
/// `result` must stay exactly as they were written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    /// A number that the reply repeats.
    pub id: Option<u64>,
    #[schemars(skip)]
    pub op: Option<Op>,
    /// The version of the protocol, which is 1.
    pub version: Option<u32>,
    pub run: Option<RunSpec>,
    /// The only tenant that the op may reach. It must be that of the token, if the token has one.
    pub tenant: Option<String>,
    pub call: Option<CallSpec>,
    /// All the calls of one turn of the model, each with a `step`.
    pub calls: Option<Vec<CallSpec>>,
    /// The `step` of each call that you ask about.
    pub steps: Option<Vec<String>>,
    /// A JSON Schema of the tool's arguments.
    pub schema: Option<Value>,
    /// How long to wait for a person's answer. A server waits for 50 seconds at most.
    pub wait_ms: Option<u32>,
    /// On stdio, the id of the `call` request that this is about.
    pub of: Option<u64>,
    /// What the tool returned.
    pub result: Option<Box<RawValue>>,
    /// The text of the tool's error.
    pub error: Option<String>,
    /// Why you cannot tell whether the effect happened.
    pub unknown: Option<String>,
    /// The action's id.
    pub action: Option<String>,
    /// The `attempt` of the `go`. With it, the request can safely be sent again.
    pub attempt: Option<String>,
    /// A random name for your process. Choose a new one whenever you lose track of a write, or give one up.
    pub client: Option<String>,
    /// False if the tool has certainly had no effect, so that the call may run again.
    pub started: Option<bool>,
    /// The `revision` of the entry that you looked at.
    pub revision: Option<String>,
    /// Who answers. A token fixes that, so this may only repeat it.
    #[schemars(with = "Option<PrincipalSchema>")]
    pub by: Option<Principal>,
    /// Your reason, which is kept in the receipt.
    pub reason: Option<String>,
    /// The arguments to approve in place of the requested ones.
    pub args: Option<Box<RawValue>>,
    pub finding: Option<Found>,
    /// The `seq` of the last receipt that you have.
    pub after: Option<u64>,
    /// What the person said.
    pub text: Option<String>,
    /// True for text that the person did not write.
    #[serde(default)]
    pub untrusted: bool,
    /// The ids of the calls of the model's latest turn.
    #[serde(default)]
    pub own: Vec<String>,
    /// The results in the conversation that the model is about to read.
    #[serde(default)]
    pub shown: Vec<PartSpec>,
    /// What `harness hook` has found under the project's own policy. It can only add objections.
    pub verdict: Option<Value>,
    /// Whether the host can put the verdict's asks to its user.
    #[serde(default)]
    pub can_ask: bool,
    /// Labels to give to the run.
    #[serde(default)]
    pub labels: Vec<String>,
    /// Whether `result` is the text of an MCP server's reply.
    #[serde(default)]
    pub is_mcp: bool,
    /// The name of the agent's token, if the op may only reach that agent's runs and actions.
    #[serde(skip)]
    pub agent: Option<String>,
    /// About how many bytes one parsed copy of the request takes.
    #[serde(skip)]
    pub weight: usize,
}

/// One piece of an agent's work, such as a support ticket.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a `name`")]
#[schemars(rename = "Run")]
pub(super) struct RunSpec {
    pub name: String,
    pub tenant: Option<String>,
    /// The name of a group of runs that share equal waiting calls and timed grants.
    pub scope: Option<String>,
    /// Whom the run acts for, with no roles beyond the token's. By default the token's name and roles.
    #[schemars(with = "Option<PrincipalSchema>")]
    pub principal: Option<Principal>,
    /// What a pending call holds back: `run-wide` or `per-action`.
    #[schemars(with = "Option<String>", pattern("^(run-wide|per-action)$"))]
    pub barrier: Option<Barrier>,
    #[serde(default)]
    pub read_only: bool,
    /// Whether unrelated pieces of work share this run.
    #[serde(default)]
    pub shared: bool,
    /// For a sub-agent's call, the path from this run down to the sub-agent's.
    #[serde(default)]
    pub children: Vec<ChildSpec>,
    /// The name of the token that the run is bound to.
    #[serde(skip)]
    pub agent: Option<String>,
    #[serde(skip)]
    pub caller: Caller,
}

/// What sends a run's calls, which decides the gateway that they go through.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Caller {
    /// A program that runs the tools itself, and reports how each ended.
    #[default]
    Program,
    Hook {
        reports_mcp_reply: bool,
    },
}

/// A person or a service, with the roles that they hold.
#[derive(JsonSchema)]
#[schemars(rename = "Principal")]
#[expect(dead_code, reason = "it only describes the library's `Principal`")]
struct PrincipalSchema {
    name: String,
    #[serde(default)]
    roles: BTreeSet<String>,
}

/// One result in a conversation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Part")]
pub(super) struct PartSpec {
    pub id: String,
    pub tool: Option<String>,
    pub text: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ChildRun")]
pub(super) struct ChildSpec {
    pub name: String,
    #[serde(default)]
    pub read_only: bool,
}

/// One call of a tool.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Call")]
pub(super) struct CallSpec {
    pub name: String,
    /// An object, or the JSON text that the model wrote.
    #[schemars(with = "Value")]
    args: Arguments,
    /// The folder from which relative paths start.
    pub cwd: Option<PathBuf>,
    /// Values from your program for the rules to read.
    #[serde(default)]
    pub facts: Map<String, Value>,
    /// A name for this call within its run. Sending the same step again replays the stored result.
    step: Option<String>,
    /// A business key, such as an order number. It is the call's idempotency key across runs.
    key: Option<String>,
    /// In `submit`, the position of the call that this one is part of.
    parent: Option<usize>,
    /// If true, the tool has no effect until `commit` gives it the token.
    #[serde(default)]
    fenced: bool,
    /// If true, the loop checks skip this call.
    #[serde(default)]
    may_repeat: bool,
    /// How long the tool may take.
    timeout_ms: Option<u32>,
    /// The JSON Schema against which an approver's edit is checked.
    schema: Option<Value>,
}

/// A call's `args` as JSON text.
enum Arguments {
    /// They were part of the request's own JSON.
    Inline(Box<RawValue>),
    /// They came in a string, as a model wrote them. If that text is malformed, the gateway refuses the call.
    Written(String),
}

/// What became of an action whose outcome was unknown.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Finding")]
pub(super) enum Found {
    Committed,
    Absent,
    Conflicting,
    Unavailable,
}

impl Request {
    /// How the client's tool ended, as a `finish` reports it.
    pub(super) fn tool_end(self) -> Result<Box<RawValue>, ToolFailure> {
        let failure = self.unknown.map(ToolFailure::Unknown).or(self.error.map(ToolFailure::Error));
        failure.map_or(Ok(self.result.unwrap_or_default()), Err)
    }

    /// Puts the request's tenant both into `tenant` and into its `run`, wherever it was named. `confined`
    /// is the tenant of `serve --tenant`, which no request can leave.
    pub(super) fn settle_tenant(&mut self, confined: Option<&str>) -> Result<(), Fault> {
        let of_run = self.run.as_ref().and_then(|run| run.tenant.as_deref());
        if self.tenant.as_deref().zip(of_run).is_some_and(|(own, of_run)| own != of_run) {
            return Err(Fault::invalid("`tenant` and `run.tenant` differ"));
        }
        let named = self.tenant.as_deref().or(of_run);
        if let Some(only) = confined.filter(|only| named.is_some_and(|named| named != *only)) {
            return Err(Fault::refused(format!("this engine only serves the tenant {only:?}")));
        }
        self.tenant = named.or(confined).map(Into::into);
        if let Some(run) = &mut self.run {
            run.tenant.clone_from(&self.tenant);
        }
        Ok(())
    }

    /// Parses a request. `op` is given if the transport has named it, as a route does.
    pub(super) fn parse(text: &[u8], op: Option<Op>) -> Result<Self, String> {
        let mut size = Size::of(text);
        // A tool's result is stored as text and never built, so it may hold any number of values. To refuse
        // it would leave an effect that has happened in doubt.
        if size.check().is_err()
            && let Ok(Finish { op: written, result }) = serde_json::from_slice(text)
            && op.or(written) == Some(Op::Finish)
        {
            size = size.without(Size::of(result.get().as_bytes()));
        }
        size.check()?;
        let mut request: Self =
            serde_json::from_slice(text).map_err(|error| with_key_path(text, &error))?;
        let texts = [&mut request.error, &mut request.unknown, &mut request.reason];
        texts.into_iter().flatten().for_each(size::shorten);
        if let Some(run) = &request.run {
            size::check_name("scope", run.scope.as_ref().map_or(0, String::len))?;
        }
        let principal = request.run.as_ref().and_then(|run| run.principal.as_ref());
        for person in principal.into_iter().chain(&request.by) {
            size::check_name("roles", person.roles.iter().map(String::len).sum())?;
        }
        size::check_name("client", request.client.as_ref().map_or(0, String::len))?;
        for call in request.call.iter().chain(request.calls.iter().flatten()) {
            size::check_name("name", call.name.len())?;
            size::check_name("cwd", call.cwd.as_ref().map_or(0, |cwd| cwd.as_os_str().len()))?;
            if let Arguments::Written(args) = &call.args {
                size = size + Size::of(args.as_bytes());
            }
        }
        request.weight = text.len() + size.parsed_bytes();
        size.check().map(|()| request)
    }
}

/// The keys by which a `finish` request is recognised before it is parsed in full.
#[derive(Deserialize)]
struct Finish<'a> {
    op: Option<Op>,
    #[serde(borrow)]
    result: &'a RawValue,
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?;
        let written = serde_json::from_str(raw.get());
        Ok(written.map_or_else(|_| Self::Inline(raw.to_owned()), Self::Written))
    }
}

/// The error's message with the path of the key that caused it, such as `run.name`. Tracking the path
/// slows parsing, so it is done in a second pass, and only for a line that failed.
fn with_key_path(line: &[u8], error: &serde_json::Error) -> String {
    let again = serde_path_to_error::deserialize::<_, Request>(
        &mut serde_json::Deserializer::from_slice(line),
    );
    again.err().map_or_else(|| error.to_string(), |error| error.to_string())
}

impl CallSpec {
    pub(super) fn has_a_step(&self) -> bool {
        self.step.is_some()
    }

    pub(super) fn call(&self) -> Call {
        match &self.args {
            Arguments::Inline(args) => Call::parse(&self.name, args.get()),
            Arguments::Written(args) => Call::parse(&self.name, args),
        }
    }

    /// The call with its folder and its facts, which are moved out of this.
    pub(super) fn take_whole_call(&mut self) -> Call {
        let mut call = self.cwd.take().into_iter().fold(self.call(), Call::with_cwd);
        for (name, fact) in std::mem::take(&mut self.facts) {
            call = call.with_fact(name, fact);
        }
        call
    }

    pub(super) fn request(mut self) -> gateway::Request {
        let call = self.take_whole_call();
        let mut request = match self.step {
            Some(step) => gateway::Request::new(call).step(step),
            None => gateway::Request::new(call).unnumbered(),
        };
        if let Some(key) = self.key {
            request = request.key(key);
        }
        if let Some(parent) = self.parent {
            request = request.child_of(parent);
        }
        if let Some(millis) = self.timeout_ms {
            request = request.timeout(Duration::from_millis(millis.into()));
        }
        if self.may_repeat {
            request = request.may_repeat();
        }
        if self.fenced {
            request = request.fenced();
        }
        request.schema(self.schema)
    }
}

/// The value of a key that this op requires, or the error that names the missing key.
pub(super) fn needed<T>(key: &str, value: Option<T>) -> Result<T, Fault> {
    value.ok_or_else(|| Fault::invalid(format!("this op needs `{key}`")))
}

/// How the client's tool failed, as its `finish` reports.
pub(super) enum ToolFailure {
    Error(String),
    /// The effect may or may not have happened. The text says why that is in doubt.
    Unknown(String),
}

impl ToolFailure {
    pub(super) fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }
}

impl fmt::Display for ToolFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Error(why) | Self::Unknown(why)) = self;
        f.write_str(why)
    }
}
