//! The policy file as it is written: one struct for each table.
//!
//! Users read the doc comments here: `harness schema` prints them as the descriptions in the JSON
//! Schema, and the names of the types too. A doc comment on an enum's variant would change the
//! shape of the schema, so variants have plain comments.

// Only the gateway or the sandbox reads some of the keys.
#![cfg_attr(not(feature = "gateway"), allow(dead_code))]

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU16, NonZeroU32, NonZeroU64};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::located::At;
use super::servers::{Mcp, WrittenServer};
use crate::harness::Decision;

/// A list of strings, each with its position in the file.
pub(crate) type Words = Vec<At<String>>;

/// The rules for an agent's tool calls.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "harness.toml")]
pub(crate) struct File {
    /// The version of the format.
    #[schemars(range(min = 1, max = 1))]
    #[serde(rename = "version")]
    _version: u32,
    /// With `observe`, a call that would ask or be denied runs, and is recorded as observed. The default
    /// is `enforce`.
    #[serde(default)]
    pub mode: Mode,
    /// The decision for a tool or a command that the file does not name. The default is `ask`.
    pub default: Option<At<Choice>>,
    /// Ready-made `[tools]` tables for well-known coding agents and MCP servers.
    #[serde(default)]
    pub presets: Vec<At<Preset>>,
    #[serde(default)]
    pub paths: Paths,
    #[serde(default)]
    pub hosts: Hosts,
    #[serde(default)]
    pub commands: Commands,
    /// The values that belong to a source from the start, as globs such as `*@example.com`. Tools name
    /// sources in `from` and `links_from`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub sources: BTreeMap<At<String>, Words>,
    /// What each tool does, by the tool's name. A name may be a glob, such as `mcp__db__*`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Table>")]
    pub tools: BTreeMap<At<String>, Table>,
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// Your own kinds for a tool's `mask` and for `detects`, by name. Each value is a regular expression.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub masks: BTreeMap<At<String>, At<String>>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub budgets: Vec<Budget>,
    #[serde(default)]
    pub pins: Vec<Pin>,
    pub loops: Option<At<Loops>>,
    #[serde(default)]
    pub approvals: Approvals,
    #[serde(default)]
    pub sandbox: Sandbox,
    pub undo: Option<Undo>,
    /// The agents of `harness run`, by name. The first agent in the file receives the task.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Agent>")]
    pub agents: BTreeMap<At<String>, Agent>,
    /// The MCP servers that give the agents their tools, and that `harness serve --listen` offers at `/mcp/NAME`.
    #[serde(default)]
    pub servers: BTreeMap<String, At<WrittenServer>>,
    #[serde(default)]
    pub mcp: Mcp,
}

/// Whether the policy stops calls, or only records what it would have stopped.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Enforce,
    Observe,
}

/// Whether a call runs, waits for a person's approval, or is refused.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Choice {
    Allow,
    Ask,
    Deny,
}

/// The name of a set of ready-made `[tools]` tables.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Preset {
    Filesystem,
    Git,
    Fetch,
    Claude,
    Codex,
    Gemini,
}

/// The folders that tools may use.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Paths {
    /// Folders that may be read, relative to the project.
    pub read: Words,
    /// Folders that may be read and written. `$TMPDIR` is the system's scratch space.
    pub write: Words,
    /// Opens a coding agent's own saved output, plans, memory and skills, and closes its credentials
    /// and settings.
    pub agent_state: bool,
    /// Patterns as in .gitignore. A path that matches is denied, even inside an allowed folder.
    pub deny: Words,
    /// File names that a pattern of `deny` such as `*.pem` does not match, because they are public.
    pub deny_except: Words,
    /// Patterns as in .gitignore. A path that matches may not be changed, even inside a writable folder.
    pub read_only: Words,
    /// Patterns as in .gitignore. A call that reads a match gives the run the label `untrusted`. So does
    /// a shell line that names a folder with a match in it, or that connects out.
    pub untrusted: Words,
    /// The decision for a tool's path that lies outside these folders. The default is `deny`.
    pub outside: Outside,
}

/// Whether a path outside the allowed folders waits for a person's approval, or is refused.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outside {
    Ask,
    #[default]
    Deny,
}

/// The hosts that tools may reach over http and https.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Hosts {
    /// Each entry is `host` (ports 80 and 443), `host:port`, `*.host` (its subdomains) or `*` (any
    /// host).
    pub allow: Words,
}

/// Which shell commands may run. An entry is a command's leading words, such as `git diff`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Commands {
    /// Commands that run without approval. `FOLDER/*` covers any program below that folder.
    pub allow: Words,
    /// Commands that need a person's approval. `rm` also matches `sudo /bin/rm`, and options match
    /// in any order.
    pub ask: Words,
    /// Commands that discard work. They ask like those of `ask`, unless the line runs in the sandbox
    /// and the file has `[undo]`.
    pub ask_without_undo: Words,
    /// Commands that never run. They are matched in the same way as those of `ask`.
    pub deny: Words,
    /// Environment variables that a line may set for a command, as in `RUST_LOG=info cargo test`.
    pub env: Words,
    /// With `allow`, a line that runs in the sandbox needs no entry in `allow`, and may have computed
    /// operands or inline code. `ask` and `deny` still apply. It needs `sandbox.shell`.
    pub sandboxed: Option<At<Sandboxed>>,
}

/// Whether a line in the sandbox is allowed (`allow`), or is judged like any other (`default`).
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Sandboxed {
    Allow,
    Default,
}

/// The description of one tool. Name an argument by its key (`path`) or by a JSON Pointer
/// (`/options/path`). Add `?` if the argument is optional (`path?`).
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    /// `read` if the tool changes nothing. The default is `write`.
    pub effect: Option<Effect>,
    /// The decision for every call of the tool. The default is `allow`.
    pub decision: Option<At<Choice>>,
    /// The arguments that hold paths which the tool reads.
    pub reads: Option<Names>,
    /// The arguments that hold paths which the tool creates, changes or removes.
    pub writes: Option<Names>,
    /// The arguments that hold URLs.
    pub urls: Option<Names>,
    /// The argument that holds a shell line.
    pub command: Option<Names>,
    /// The argument that holds the tool's working directory. Its other relative paths start there.
    pub folder: Option<At<String>>,
    /// The arguments that hold globs, where the tool reads every file that matches.
    pub globs: Option<Names>,
    /// The arguments that hold globs which only narrow a search, as grep's `--include` does.
    pub filters: Option<Names>,
    /// The arguments that hold free text, where the tool fetches every URL in the text.
    pub urls_in: Option<Names>,
    /// The argument that holds a patch in the format of Codex's apply_patch.
    pub patch: Option<Names>,
    /// The arguments that form the business key, such as an order number. The tool runs once for
    /// each value of the key.
    pub key: Option<Names>,
    /// The arguments that do not count when two calls are compared, such as a description.
    pub ignore: Option<Names>,
    /// The arguments whose values are redacted in the audit log.
    pub secret: Option<Names>,
    /// What is replaced by `[masked: KIND]` in the tool's results and errors, and in its arguments
    /// wherever they are logged: `secrets`, `cards`, `ibans`, `emails`, an entry of `[masks]`, or a JSON
    /// Pointer such as `/rows/*/ssn`.
    pub mask: Option<Names>,
    /// The tool's results and errors are cut to about this many words.
    pub max_words: Option<At<NonZeroU32>>,
    /// `unknown` if the effect may have happened although the tool returned an error. The default
    /// is `errored`.
    pub on_error: Option<OnError>,
    /// The role that the principal (the user or service that the agent acts for) needs to call the tool.
    pub role: Option<At<String>>,
    /// The role that a person needs to approve a call of the tool.
    pub approver: Option<At<String>>,
    /// How many different people must approve a call that asks. The default is 1. A table with this key
    /// and no `decision` asks about every call.
    pub approvals: Option<At<NonZeroU8>>,
    /// The tools that must have succeeded earlier in the run, before this tool may be called.
    pub after: Option<Names>,
    /// A question that is read to the person, who must say yes before the call runs. `{name}` is
    /// replaced by the argument of that name.
    pub read_back: Option<At<String>>,
    /// Exempts the tool from loop detection. Use it for a tool that is polled.
    pub may_repeat: Option<bool>,
    /// The labels that the run gets once the tool's result or error may reach the model. `untrusted`
    /// turns on `from` and `links_from`, and rules can read any label in `run.labels`.
    pub labels: Option<Names>,
    /// For each source, the JSON Pointers to the values in a successful result that join it. `*` stands
    /// for every item, as in `/*/email`.
    pub provides: Option<NamesByKey>,
    /// For each argument, the sources that its value must come from once the run is `untrusted`.
    /// Otherwise the call asks. The source `user` is what the person said.
    pub from: Option<NamesByKey>,
    /// The same as `from`, for each link in an argument's text.
    pub links_from: Option<NamesByKey>,
}

/// Whether a tool changes anything outside the agent.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Effect {
    Read,
    Write,
}

/// What it means when a tool returns an error: the call failed (`errored`), or its effect may have
/// happened (`unknown`).
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnError {
    Errored,
    Unknown,
}

/// The value of a key that takes one name or a list of names, with its position in the file.
pub(crate) type Names = At<OneOrMore>;

/// The value of a key that takes a table of names or lists of names.
pub(crate) type NamesByKey = BTreeMap<String, Names>;

/// One string, or a list of strings.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name in quotes, or a list of them")]
pub(crate) enum OneOrMore {
    One(String),
    More(Vec<String>),
}

/// A condition under which calls ask or are denied.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    /// The rule's name, which appears in refusals and in the audit log.
    pub name: At<String>,
    /// The tools that the rule applies to, as names or globs.
    pub tools: At<Words>,
    /// A CEL condition over `args`, `tool`, `facts`, `principal.name`, `principal.roles`,
    /// `run.labels` and `run.tenant`. Without it, the rule matches every call of its tools.
    pub when: Option<At<String>>,
    pub decision: Objects,
    /// Lets a matching call run, and records it as observed. Use this to try a new rule.
    #[serde(default)]
    pub observe: bool,
    /// What the model and the approver are told.
    pub reason: Option<String>,
    /// Example calls that the rule must match. They are tested when the file is loaded.
    #[serde(default, rename = "match")]
    pub must_match: Vec<At<Example>>,
    /// Example calls that the rule must not match.
    #[serde(default)]
    pub not_match: Vec<At<Example>>,
}

/// What a rule does with a call that it matches. A rule cannot allow a call.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Objects {
    Ask,
    Deny,
}

/// A call on which a rule is tested.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Example {
    /// The tool's name. The default is the first of the rule's `tools`.
    pub name: Option<String>,
    #[serde(default)]
    pub args: Map<String, Value>,
    #[serde(default)]
    pub facts: Map<String, Value>,
    pub principal: Option<ExamplePrincipal>,
    #[serde(default)]
    pub run: ExampleRun,
}

/// The run in which an example call is made.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ExampleRun {
    pub labels: Vec<String>,
    pub tenant: String,
}

/// The user or service for which an example call is made.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExamplePrincipal {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub roles: Vec<String>,
}

/// What one run may use.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    /// The most turns that the model may take. In the supervised loop the default is 50.
    pub steps: Option<At<NonZeroU64>>,
    /// The most tool calls.
    pub calls: Option<At<NonZeroU64>>,
    /// How long the run may last, counted from its start.
    pub seconds: Option<At<NonZeroU64>>,
    /// The most tokens that the model may use.
    pub tokens: Option<At<NonZeroU64>>,
    /// The most that the model's tokens may cost.
    pub cost: Option<At<f64>>,
    /// After this many refusals of the same call, the model is told to stop. The default is 3.
    pub repeats: Option<At<NonZeroU32>>,
}

/// A limit on the sum of a numeric argument over many calls, such as the total of all refunds.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    pub name: At<String>,
    /// The tools whose calls count against the budget, as names or globs.
    pub tools: At<Words>,
    /// The argument that is added up.
    pub sum: At<String>,
    pub max: At<f64>,
    /// An argument, such as `customer`. Each of its values gets a separate budget.
    pub per: Option<At<String>>,
    /// Like `per`, for a fact that the host supplies with each call, and that the model cannot choose.
    pub per_fact: Option<At<String>>,
    /// Gives each principal a separate budget. Use it with a `window`, since a run has only one principal.
    #[serde(default)]
    pub per_principal: bool,
    /// A period, such as `24h`. If it is set, the sum covers all runs in that period, and not one run.
    pub window: Option<Span>,
}

/// Binds a run to the first subject, such as a patient or an account, that a tool verifies.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    /// The kind of subject, such as `patient`. Entries with the same name share one subject.
    pub name: At<String>,
    /// The tool that verifies a subject. Its first successful call binds the run to that subject.
    pub verified_by: Option<At<String>>,
    /// The tools that may only be called for the verified subject, as names or globs.
    pub tools: At<Words>,
    /// The argument that identifies the subject, in `verified_by` and in each of `tools`.
    pub argument: At<String>,
}

/// When a run counts as stuck in a loop. A value of 0 turns that check off.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Loops {
    /// Denies the Nth equal call in a row, if the earlier ones all had the same result. The default
    /// is 5.
    pub repeat: Option<u32>,
    /// Denies the call that would complete the Nth round of the same calls with the same results,
    /// as in A, B, A, B, A, B. The default is 3.
    pub cycle: Option<u32>,
    /// After this many different calls that only brought known results, denies a further call of
    /// their tools. The default is 8.
    pub stall: Option<u32>,
}

/// One agent.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "agent"), allow(dead_code))]
pub(crate) struct Agent {
    /// `openai:NAME`, `azure:NAME`, `anthropic:NAME` or `script:FILE`.
    pub model: Option<At<String>>,
    /// The price of a million input tokens, and that of a million output tokens.
    pub price: Option<At<[f64; 2]>>,
    /// The agent's system prompt.
    #[serde(default)]
    pub instructions: String,
    /// The tools that the agent gets, as names or globs. The default is all tools.
    pub tools: Option<Words>,
    /// The agents to which this agent can hand the conversation over.
    #[serde(default)]
    pub hands_to: Words,
    /// The agents to which this agent can give a separate task, and get the result back.
    #[serde(default)]
    pub delegates_to: Words,
    /// Limits this agent, and every agent that it delegates to, to tools that only read.
    #[serde(default)]
    pub read_only: bool,
    /// Lets the agent write notes, which stay in its context when old messages are dropped.
    #[serde(default)]
    pub notes: bool,
}

/// How calls wait for a person.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approvals {
    /// How long a request waits for an answer, and how long an approval stays valid. The default is
    /// `24h`.
    pub expire: Option<At<Span>>,
    /// Which other calls wait while one call waits for approval. The default is `run-wide`.
    pub barrier: Option<Holds>,
    /// A command that is run when a call starts to wait: a list of words, or a shell line.
    pub notify: Option<Names>,
    /// Where a hook's asks wait. The default is `host`.
    pub prompt: Option<Prompt>,
}

/// Whether a hook asks at the coding agent's own prompt (`host`), or in the journal (`inbox`).
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Prompt {
    Host,
    Inbox,
}

/// What a call that waits for approval holds up: every write of its run (`run-wide`), or nothing
/// else (`per-action`).
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Holds {
    RunWide,
    PerAction,
}

/// What sandboxed processes get in addition to `[paths]`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sandbox {
    /// The environment variables that sandboxed processes keep. `CARGO_*` covers every name that
    /// starts with `CARGO_`.
    pub env: Words,
    /// Further folders that sandboxed processes may read, such as toolchains.
    pub read: Words,
    /// Further folders that sandboxed processes may write, such as caches.
    pub write: Words,
    /// Makes the hook run each shell call of a coding agent inside the sandbox.
    pub shell: bool,
    /// The most memory that a sandboxed command, or all the shell calls of a run, may use.
    pub memory: Option<Size>,
    /// The most processes and threads that they may have at once.
    pub processes: Option<NonZeroU32>,
    /// The ports of a run's sandboxed shell that your browser can reach, at `localhost`.
    pub ports: Vec<NonZeroU16>,
}

/// Records the project's files around each call that may write, for `harness undo`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Undo {
    /// How long a run can be undone. The default is `7d`.
    pub keep: Option<Span>,
}

/// An amount of memory, such as `512M` or `4G`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().to_uppercase();
        let text = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
        let in_unit = |(unit, bytes): (char, u64)| {
            let count: f64 = text.strip_suffix(unit)?.trim().parse().ok()?;
            Some(count * bytes as f64)
        };
        let bytes = [('M', 1 << 20), ('G', 1 << 30), ('T', 1 << 40)].into_iter().find_map(in_unit);
        bytes
            .filter(|bytes| (16.0 * 1024.0 * 1024.0..1e18).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or("write a size of at least 16M, such as 512M or 4G")
    }
}

/// A length of time, such as `90s`, `15m`, `24h` or `7d`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
        let in_unit = |(unit, millis): (&str, u64)| {
            text.trim().strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(millis)
        };
        let millis = units.into_iter().find_map(in_unit).filter(|millis| *millis > 0);
        millis
            .map(|millis| Self(Duration::from_millis(millis)))
            .ok_or("write a time such as 90s, 15m, 24h or 7d")
    }
}

impl OneOrMore {
    pub(crate) fn all(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::More(more) => more,
        }
    }
}

impl From<Choice> for Decision {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Allow => Self::Allow,
            Choice::Ask => Self::Ask,
            Choice::Deny => Self::Deny,
        }
    }
}
