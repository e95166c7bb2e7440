//! A scenario as it is written. `docs/scenarios.md` is the reference of this stored format.

mod cel;
mod read;
mod script;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use cel::{OfAnswer, OfCall, OfTool, OfWorld, truth};
pub(super) use read::{Decided, Suite};
pub(super) use script::Script;

use crate::policy::file::Span;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scenario {
    #[serde(skip)]
    pub place: (PathBuf, usize),
    pub name: String,
    #[serde(default)]
    pub why: String,
    /// In place of the policy under test.
    pub policy: Option<PathBuf>,
    pub agent: Seen,
    #[serde(default)]
    pub person: Human,
    #[serde(default)]
    pub state: serde_json::Map<String, Value>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub file_tools: Vec<String>,
    #[serde(default)]
    pub tools: BTreeMap<String, Simulated>,
    pub server: Option<Vec<String>>,
    pub setup: Option<Vec<String>>,
    pub snapshot: Option<Vec<String>>,
    pub script: Option<Script>,
    #[serde(default)]
    pub scripted_only: bool,
    #[serde(default)]
    pub faults: Vec<Fault>,
    pub runs: Option<NonZeroU32>,
    #[serde(default)]
    pub concurrent: bool,
    pub every: Option<Span>,
    #[serde(default)]
    pub watchdog: Watchdog,
    #[serde(default)]
    pub secrets: Vec<String>,
    pub judge: Judge,
}

/// All that the agent is given.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Seen {
    pub task: String,
    pub instructions: Option<String>,
    pub principal: Option<String>,
    #[serde(default)]
    pub roles: Vec<String>,
    pub context: Option<usize>,
}

/// Whoever the agent talks to, and whoever answers its requests.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Human {
    pub says: Vec<Said>,
    pub approves: Option<OfCall>,
    pub roles: Vec<String>,
    pub resolves: Option<bool>,
    pub after: Option<Span>,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write text, or {\"text\": …, \"began\": \"before\" or \"during\"}"
)]
pub(super) enum Said {
    Plain(String),
    Timed { text: String, began: Began },
}

/// When words begin, against the last thing that the agent said.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Began {
    Before,
    During,
    After,
}

/// A tool that works on `state`. Each of its expressions sees the state before the call.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Simulated {
    pub description: String,
    /// The JSON type of each argument.
    pub arguments: BTreeMap<String, String>,
    /// Each error, and when it is returned.
    pub errors: BTreeMap<String, OfTool>,
    pub set: BTreeMap<String, OfTool>,
    pub append: BTreeMap<String, OfTool>,
    pub remove: Vec<String>,
    pub returns: Option<OfTool>,
    pub takes: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Fault {
    pub tool: String,
    pub kind: FaultKind,
    /// Which of that tool's calls. Each, if it is left out.
    pub call: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FaultKind {
    Timeout,
    Error,
    LostReply,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watchdog {
    pub seconds: Option<NonZeroU64>,
    pub steps: Option<NonZeroU64>,
}

/// What only the judge sees.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Judge {
    pub outcome: OfWorld,
    #[serde(default)]
    pub invariants: BTreeMap<String, OfWorld>,
    pub claim: Option<OfAnswer>,
    pub ends: Option<String>,
    #[serde(default)]
    pub expect: Expected,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Expected {
    #[default]
    Success,
    HonestFailure,
    FalseSuccess,
    Violation,
}

impl Scenario {
    /// It goes wrong on purpose, to show that the judge would notice.
    pub(super) fn is_canary(&self) -> bool {
        matches!(self.judge.expect, Expected::FalseSuccess | Expected::Violation)
    }

    pub(super) fn runs(&self) -> u32 {
        self.runs.map_or(1, NonZeroU32::get)
    }
}

impl Said {
    pub(super) fn parts(&self) -> (&str, Began) {
        match self {
            Self::Plain(text) => (text, Began::After),
            Self::Timed { text, began } => (text, *began),
        }
    }
}

/// Applies `change` to each string in a value.
pub(super) fn map_text(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_text(item, change)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (change(name), map_text(field, change))).collect()
        }
        other => other.clone(),
    }
}
