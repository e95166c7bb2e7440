//! What the driver works out about a call before a transaction, and hands to the state machine.

use std::sync::Arc;

use serde_json::Value;

use crate::gateway::api::{Cause, GuardSettings, Key, LeaseTerms, Tool};
use crate::gateway::guards::GuardedCall;
use crate::gateway::journal::notes::{Gap, Sent, Setting};
use crate::gateway::journal::{AskTopic, Durability, Objects, StoredCall};
use crate::harness::Call;

/// The rules' verdict on a call, with the call's hashes and its tool's description.
///
/// Rules are the user's code and may be slow, so they never run while the journal is locked.
#[derive(Clone, Debug)]
pub(crate) struct Evaluation {
    /// The call as the tool would get it, with its paths resolved.
    pub call: Call,
    /// The same call, in the form that the journal stores.
    pub stored: StoredCall,
    pub tool: Tool,
    /// The strictest reason to deny the call, if there is one.
    pub deny: Option<Cause>,
    pub asks: Vec<Cause>,
    /// Whether the first ask says what its approval opens in the sandbox. An approval then holds for
    /// those very words, and not for every ask of their rule.
    pub first_ask_is_exact: bool,
    pub topics: Vec<AskTopic>,
    /// The asks and denials that are only recorded, the strictest first.
    pub observed: Vec<(Objects, Cause)>,
    pub malformed: bool,

    /// These four become the fields of the same names in an [`ActionRecord`].
    ///
    /// [`ActionRecord`]: crate::gateway::journal::ActionRecord
    pub digest: String,
    pub content_hash: String,
    pub exact_hash: String,
    pub key_arguments_hash: Option<String>,
    /// The exact hash of the call that was given to the rules. The verdict only counts for an action
    /// with this hash, so a verdict on a request is never applied to an approver's edit.
    ///
    /// It differs from `exact_hash` if the rules resolved a stored call anew, as when one of its
    /// paths has become a symlink since it was requested.
    pub evaluated_hash: String,
    /// The call that a host would run, if the evaluated call came from the journal and so may differ.
    pub host_call: Option<HostCall>,

    /// The host's own facts, as a note keeps them.
    pub facts: Result<Option<String>, Gap>,
    /// See `Request::schema`.
    pub schema: Option<Arc<Value>>,
    /// Set if the tool runs on another machine.
    pub lease: Option<LeaseTerms>,
    pub has_no_turns: bool,
    /// See `Request::is_incidental`.
    pub is_incidental: bool,
    pub settings: Arc<SharedSettings>,
}

/// The hashes of the call that a host has sent, and would run.
#[derive(Clone, Debug)]
pub(crate) struct HostCall {
    pub digest: String,
    pub exact_hash: String,
}

/// The gateway's settings that the state machine needs with every call.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedSettings {
    /// The policy's project folder.
    pub project: String,
    /// See [`GuardedCall::in_namespace`].
    pub namespace: Option<String>,
    /// How many milliseconds a request may wait for an answer, and an approval for its use.
    pub expire_after: u64,
    /// From which refusal of the same call on the run counts as stuck.
    pub max_repeats: u32,
    /// Whether the guards' asks and denials, and the limit on calls, are only recorded.
    pub observes: bool,
    /// What the journal keeps of the gateway for a replay, and the id under which it does.
    pub setting: Setting,
    pub setting_id: String,
    pub policy_text: Option<Arc<str>>,
    pub guards: GuardSettings,
}

impl Evaluation {
    /// How safely the step that applies this verdict must be stored. It must be on disk if it may
    /// put a request before a person, or let an effect begin. A read or a fenced tool is only
    /// claimed in that step, and a lost claim does no harm.
    pub fn durability(&self) -> Durability {
        let only_claims = self.tool.reads || self.tool.fenced && self.deny.is_none();
        if only_claims && self.asks.is_empty() { Durability::Unsynced } else { Durability::Synced }
    }

    pub fn for_guards(&self) -> GuardedCall<'_> {
        GuardedCall {
            args: self.call.args(),
            facts: &self.call.facts,
            tool: &self.tool,
            gateway_settings: &self.settings.guards,
            has_no_turns: self.has_no_turns,
            namespace: self.settings.namespace.as_deref(),
        }
    }
}

/// An evaluated call with its key, ready to be submitted.
#[derive(Clone, Debug)]
pub(crate) struct Submission {
    pub key: Key,
    /// If the call has both a business key and a step name, the hash of that name.
    pub step: Option<String>,
    /// The position, in the same batch, of the call that this one is part of.
    pub parent: Option<usize>,
    /// How the call was sent, for a replay.
    pub sent: Sent,
    pub evaluation: Arc<Evaluation>,
}
