//! What the journal keeps so that its calls can be decided again: a note in some receipts, and each
//! gateway's setting. The field names are a stored format.
//!
//! A note is in the receipt's body, so it is erased and archived with that. `log` never shows it.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RunRecord;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Note {
    /// The run as it was opened, or as it has been changed.
    Run(Box<RunRecord>),
    Sent(Box<Sent>),
    /// The facts with which a call was sent again, as JSON.
    Facts(String),
    /// What the guards were told of a tool's end.
    Result {
        hash: String,
        succeeded: bool,
    },
    /// The person's words, without keys, tokens and whatever any tool's masks match.
    Said(String),
    /// A label that no tool's result gave.
    Label(String),
    Output(Box<Output>),
    /// What the guards told the approver about their asks, such as where a value came from. A replay has
    /// no use for it, but an audit has, and the action itself forgets it when it ends.
    Explained(Vec<String>),
}

/// How a call was sent. Its receipt has the arguments as the rules resolved them, and this has the rest.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Sent {
    /// The id of the gateway's [`Setting`].
    pub setting: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Each argument that the rules rewrote: its JSON Pointer, and the text that was sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rewritten: Vec<(String, String)>,
    /// The host's facts, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<String>,
    /// The hash of the request's own business key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The action that this one is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The other families whose labels count for this call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares_labels: Vec<String>,
    /// Whether the call was submitted together with the one before it.
    #[serde(skip_serializing_if = "Not::not")]
    pub continues_batch: bool,
    /// Whether the receipt hides `secret` arguments. The action's payload has them.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_secrets: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    #[serde(skip_serializing_if = "Not::not")]
    pub malformed: bool,

    /// These four are the request's settings of the same names.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_no_turns: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub is_incidental: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub stores_mcp_as_text: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub may_repeat: bool,
}

/// Why a note is not enough to decide its call again.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gap {
    Masked,
    LargeFacts,
    /// The rules did not decide it. See `Run::record_denial`.
    Sandbox,
}

/// An output that reached the model in another way than as an action's stored result.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Output {
    pub setting: String,
    pub tool: String,
    pub cwd: Option<String>,
    /// The call's arguments, as masked JSON.
    pub args: String,
    /// The parts of the result that the tool provides, each as JSON.
    pub data: Vec<String>,
    pub is_replay: bool,
}

/// The policy and the circumstances under which a gateway decided calls. The journal has each once.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// The hash of the policy's text.
    pub policy: String,
    /// What else it takes to make this gateway again. It is null unless a policy file made the gateway.
    pub front_end: Value,
    /// Whether results come in envelopes, as they do at the proxy.
    pub has_envelopes: bool,
    /// The policy's own `limits.calls`, to tell it from a limit that a program gave to its run.
    pub(crate) max_calls: Option<u64>,
    /// The same for `limits.seconds`, in milliseconds.
    pub(crate) timeout: Option<u64>,
}
