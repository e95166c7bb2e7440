//! The requests and replies of `harness serve`.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use agent_boundary::gateway::{self, Barrier, ErrorKind, Principal, Stopped};
use agent_boundary::harness::Call;
use agent_boundary::support::lines::Line;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::size;
use crate::support::json_size::Size;
use crate::support::observing::NOTICE;

/// The version of the protocol, which the client names in `hello`.
pub(super) const VERSION: u32 = 1;

/// Whether the next reply must say that the policy only observes. Like stdout, it belongs to the process.
static MUST_WARN: AtomicBool = AtomicBool::new(false);

/// Gives the next reply the key `warning`. A line of its own could confuse a client that expects replies.
pub(super) fn warn_of_observing() {
    MUST_WARN.store(true, SeqCst);
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Op {
    Hello,
    Validate,
    Submit,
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
}

/// A request with the keys of every op. Each op checks for the keys that it needs with [`needed`].
///
/// An enum tagged by `op` would be neater, but serde cannot read a `RawValue` inside one, and `args` and
/// `result` must stay exactly as they were written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    pub id: u64,
    pub op: Op,
    pub version: Option<u32>,
    pub run: Option<RunSpec>,
    /// The only tenant that the op may reach. See [`settle_tenant`](Self::settle_tenant).
    pub tenant: Option<String>,
    pub call: Option<CallSpec>,
    pub calls: Option<Vec<CallSpec>>,
    pub schema: Option<Value>,
    pub wait_ms: Option<u32>,
    /// The id of the `call` request that this is about.
    pub of: Option<u64>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<String>,
    pub unknown: Option<String>,
    pub action: Option<String>,
    pub revision: Option<String>,
    pub by: Option<Principal>,
    pub reason: Option<String>,
    pub args: Option<Box<RawValue>>,
    pub finding: Option<Found>,
    pub after: Option<u64>,
    pub text: Option<String>,
    #[serde(default)]
    pub untrusted: bool,
    #[serde(default)]
    pub own: Vec<String>,
    #[serde(default)]
    pub shown: Vec<PartSpec>,
    /// About how many bytes one parsed copy of the request takes.
    #[serde(skip)]
    pub weight: usize,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `name`")]
pub(super) struct RunSpec {
    pub name: String,
    pub tenant: Option<String>,
    pub scope: Option<String>,
    pub principal: Option<Principal>,
    pub barrier: Option<Barrier>,
    #[serde(default)]
    pub read_only: bool,
    /// Whether unrelated pieces of work share this run.
    #[serde(default)]
    pub shared: bool,
    #[serde(default)]
    pub children: Vec<ChildSpec>,
}

/// An element of `shown` in a `history` request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PartSpec {
    pub id: String,
    pub tool: Option<String>,
    pub text: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChildSpec {
    pub name: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallSpec {
    pub name: String,
    args: Arguments,
    pub cwd: Option<PathBuf>,
    #[serde(default)]
    facts: Map<String, Value>,
    step: Option<String>,
    key: Option<String>,
    parent: Option<usize>,
    #[serde(default)]
    fenced: bool,
    #[serde(default)]
    may_repeat: bool,
    timeout_ms: Option<u32>,
    schema: Option<Value>,
}

/// A call's `args` as JSON text.
enum Arguments {
    /// They were part of the request's own JSON.
    Inline(Box<RawValue>),
    /// They came in a string, as a model wrote them. If that text is malformed, the gateway refuses the call.
    Written(String),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Found {
    Committed,
    Absent,
    Conflicting,
    Unavailable,
}

/// The body of an `error` reply.
#[derive(Serialize)]
pub(super) struct Fault {
    kind: &'static str,
    message: String,
}

/// Sends the replies to one request, and makes sure that there is exactly one last reply. If it is dropped
/// before that, it sends an error.
pub(super) struct Responder {
    /// `None` if the request was so broken that its id is not known.
    id: Option<u64>,
    has_replied: bool,
}

impl Request {
    /// Parses a line. `Err` has a responder for the broken request, and the reason to send.
    pub(super) fn parse(line: Line) -> Result<Self, (Responder, String)> {
        let text = line.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line.bytes);
        let parsed = match line.is_too_long {
            true => Err("the line is larger than the limit of 64 MiB".into()),
            false => Self::parse_within_limits(text),
        };
        parsed.map_err(|why| (Responder { id: leading_id(text), has_replied: false }, why))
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

    fn parse_within_limits(text: &[u8]) -> Result<Self, String> {
        let mut size = Size::of(text);
        // A tool's result is stored as text and never built, so it may hold any number of values. To refuse
        // it would leave an effect that has happened in doubt.
        if size.check().is_err()
            && let Ok(Finish { op: Op::Finish, result }) = serde_json::from_slice(text)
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
    op: Op,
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

/// The `id` of a line that cannot be parsed, if `id` is its first key.
fn leading_id(line: &[u8]) -> Option<u64> {
    let start = line.split(|byte| matches!(byte, b',' | b'}')).next()?;
    serde_json::from_slice::<Value>(&[start, b"}"].concat()).ok()?.get("id")?.as_u64()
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

    pub(super) fn request(self) -> gateway::Request {
        let mut call = self.call();
        if let Some(cwd) = self.cwd {
            call = call.with_cwd(cwd);
        }
        for (name, fact) in self.facts {
            call = call.with_fact(name, fact);
        }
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

/// The body of the reply to a call that the gateway stopped. Any `advice` is added to its text.
pub(super) fn stopped(stopped: &Stopped, advice: Option<String>) -> Value {
    let text = advice.map_or_else(|| stopped.to_string(), |advice| format!("{stopped} {advice}."));
    json!({"stopped": {
        "kind": stopped.kind(), "action": stopped.action(), "rule": stopped.rule(), "reason": stopped.reason(),
        "text": text, "stuck": stopped.stuck().is_some(),
    }})
}

impl Fault {
    pub(super) fn invalid(message: impl Display) -> Self {
        Self { kind: "invalid", message: message.to_string() }
    }

    pub(super) fn refused(message: impl Display) -> Self {
        Self { kind: "refused", message: message.to_string() }
    }

    pub(super) fn unavailable(message: impl Display) -> Self {
        Self { kind: "unavailable", message: message.to_string() }
    }
}

impl From<gateway::Error> for Fault {
    fn from(error: gateway::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::invalid(error),
            ErrorKind::Refused => Self::refused(error),
            ErrorKind::NotFound => Self { kind: "not_found", message: error.to_string() },
            _ => Self::unavailable(error),
        }
    }
}

impl Responder {
    pub(super) fn new(id: u64) -> Self {
        Self { id: Some(id), has_replied: false }
    }

    pub(super) fn reply(self, answer: Result<Value, Fault>) {
        match answer {
            Ok(answer) => self.last("ok", &answer),
            Err(fault) => self.last("error", &fault),
        }
    }

    /// Sends the request's last reply, as `{"id": …, KEY: BODY}`.
    pub(super) fn last(mut self, key: &str, body: &impl Serialize) {
        self.send(key, body);
        self.has_replied = true;
    }

    /// Ends the request without a reply, as `finish` and `abandon` do.
    pub(super) fn dismiss(mut self) {
        self.has_replied = true;
    }

    /// Writes one reply. A failed write is ignored: it means that the client is gone, and the engine will
    /// exit when it reaches the end of its input.
    pub(super) fn send(&self, key: &str, body: &impl Serialize) {
        // The body is written piece by piece, so that a large one is not copied.
        let write = || -> io::Result<()> {
            let mut out = BufWriter::new(io::stdout().lock());
            write!(out, "{{\"id\":{},\"{key}\":", json!(self.id))?;
            serde_json::to_writer(&mut out, body)?;
            if MUST_WARN.swap(false, SeqCst) {
                write!(out, ",\"warning\":{}", json!(NOTICE))?;
            }
            out.write_all(b"}\n")?;
            out.flush()
        };
        let _ = write();
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if !self.has_replied {
            self.send("error", &Fault::refused("the call has ended"));
        }
    }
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
