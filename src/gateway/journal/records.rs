//! What the journal holds about runs, actions, approvals and grants.
//!
//! The names under which these fields are stored are a stored format. A record with a field that
//! this release does not know is refused: reading it and writing it back would drop that field,
//! and with it whatever a newer release meant it to enforce.

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::version_1;
use crate::gateway::api::{Barrier, Cause, Error, Limits, Principal, State, Usage, digest};
use crate::harness::Call;
use crate::harness::boundary::About;
use crate::support::masks::Mask;
use crate::toolkit::json;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunRecord {
    pub name: String,
    /// The tenant that it belongs to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    /// Random text that starts each default key. Tools pass keys on to other services, where two
    /// runs of the same name from different journals must not collide.
    pub nonce: String,
    pub scope: String,
    pub principal: Principal,
    /// The name of the token with which a server's client opened the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The run that opened this one.
    pub parent: Option<String>,
    /// The name of the top-level run, which is this run's own if it has no parent.
    pub family: String,
    /// The action whose tool opened this run, or a run above it.
    #[serde(rename = "under")]
    pub parent_action: Option<String>,
    pub barrier: Barrier,
    pub read_only: bool,
    pub limits: Limits,
    /// What this run and its child runs have used.
    pub used: Usage,
    /// The limit or the rule that stopped the run for good.
    pub halted: Option<Cause>,
    /// When the run was first opened.
    pub opened: u64,
    pub deadline: Option<u64>,
    pub cancelled: bool,
    /// Actions of other families that a call of this family joined. While one of them is pending,
    /// it holds this family's writes too. Only a top-level run has these.
    pub joined: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ActionRecord {
    pub id: String,
    /// The tenant that it belongs to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    /// Stored in a column of its own, so that a Postgres trigger can keep a final state final.
    #[serde(skip)]
    pub state: State,
    pub key: String,
    pub key_kind: KeyKind,
    /// The hash of the arguments that form the tool's business key. An edit may not change them.
    #[serde(default, rename = "subject", skip_serializing_if = "Option::is_none")]
    pub key_arguments_hash: Option<String>,
    pub scope: String,
    /// The run that made the request, until a run claims the action. From then on, that run.
    pub run: String,
    pub family: String,
    pub requester: String,
    /// The [agent](RunRecord::agent) of that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The action that this one is part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub tool: String,
    pub digest: String,
    /// The hash of the requested tool and arguments alone. Business keys and rejections compare
    /// this, because they hold whoever sends the call.
    #[serde(rename = "content")]
    pub content_hash: String,
    /// [`StoredCall::exact_hash`] of what would run now, which is the approver's edit if there is one.
    #[serde(rename = "exact")]
    pub exact_hash: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub edited: bool,
    /// Whether the tool only reads.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reads: bool,
    /// Whether the call only organises the agent's work. See `Request::is_incidental`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub incidental: bool,
    /// JSON Pointers to the arguments that receipts mask.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secret: Vec<String>,
    /// What reasons, receipts and notifications mask, and the stored arguments once the action has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<Mask>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver_role: Option<String>,
    /// How many different people must approve, if that is more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvals: Option<u8>,
    /// Every ask that a rule has made about the action. Once there is one, the action needs an
    /// approval or grants, even if the rule later stops asking.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<Cause>,
    /// What those asks are about. Grants must cover all of these to stand in for an approval.
    #[serde(default, rename = "needs", skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<AskTopic>,
    /// The asks and denials that were only recorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<Observed>,
    /// The policy's project folder. A grant only covers actions of the same project.
    pub project: String,
    /// The ids of the grants that covered the asks when the action was last evaluated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<String>,
    /// What the guards keep about this action, as JSON text under each table's name. See
    /// [`ActionValue`](super::tables::ActionValue).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub guard_data: BTreeMap<String, String>,
    /// Why the action is in its state.
    pub why: Cause,
    /// Whether the arguments could not be read.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub malformed: bool,
    /// How often the family has had this call refused, once that is `max_repeats` or more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<u32>,
    /// When the action was requested.
    pub submitted: u64,
    /// A number that orders the actions which one process requested in the same millisecond.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u32>,
    /// How many milliseconds the action may wait for an answer, and an approval for its use.
    pub expire_after: u64,
    /// When the present wait ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// The id of the last attempt that got the commit token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dispatched: Option<String>,
    /// True while a caller is still owed this action's end: it was told to send the call again, or
    /// it may not have got the result. Until then, an equal call joins this action.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub undelivered: bool,
    /// True if no caller waits for this pending action any more, so that it holds no other call.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub withdrawn: bool,
    /// True once a notification has been started for the action in its present state.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub announced: bool,
    /// True once a host has run this delegated call, which shows that the person said yes at its prompt.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub accepted: bool,
    /// True once the arguments and the result have been erased.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub erased: bool,
    /// Only in records of version 1. `decode` moves it into `guard_data`.
    #[serde(default, rename = "reserved", skip_serializing)]
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]
    pub v1_reserved: Vec<version_1::Reserved>,
    /// Only in records of version 1. `decode` moves it into `guard_data`.
    #[serde(default, rename = "verifies", skip_serializing)]
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]
    pub v1_verifies: Vec<serde_json::Value>,
}

impl ActionRecord {
    /// Reads a stored record of any version.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn decode(state: State, record: &str) -> Result<Self, Error> {
        let mut action = Self { state, ..decode(record)? };
        let reserved = std::mem::take(&mut action.v1_reserved);
        let verifies = std::mem::take(&mut action.v1_verifies);
        action
            .guard_data
            .extend(version_1::guard_data(reserved, verifies).map_err(Error::damaged)?);
        Ok(action)
    }

    /// Whether the action has not ended, or a caller is still owed its end. Only open actions are
    /// indexed, so finished ones slow nothing down.
    pub fn is_open(&self) -> bool {
        self.state.is_before_commit() || self.state.is_in_doubt() || self.undelivered
    }

    /// Whether the action has ended, and is certain to have had no effect. That includes a fenced
    /// tool which failed before it took the commit token.
    pub fn came_to_nothing(&self) -> bool {
        self.state.ended_without_effect()
            || self.state == State::Errored && self.dispatched.is_none()
    }

    /// Sorting by this puts the oldest action first.
    pub fn age_order(&self) -> (u64, Option<u32>) {
        (self.submitted, self.serial)
    }

    /// How many different people must approve the action, if it asks.
    pub fn approvals_needed(&self) -> usize {
        self.approvals.map_or(1, usize::from)
    }

    pub fn is_claimed_by(&self, attempt: &str) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.attempt == attempt)
    }
}

/// An ask or a denial that did not stop its call.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Observed {
    pub decision: Objects,
    pub rule: String,
}

/// How a rule objects to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Objects {
    Ask,
    Deny,
}

impl Objects {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// How an action's key was made. A step's key and an unnumbered call's key are stored as `Turn`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyKind {
    #[default]
    Turn,
    Business,
    Minted,
}

/// An attempt's exclusive right to run an action's tool.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Claim {
    /// The attempt's random id.
    pub attempt: String,
    /// The process that makes the attempt. The claim ends if that process dies, unless it has a lease.
    pub owner: String,
    pub deadline: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<ClaimLease>,
}

impl Claim {
    /// When a claim with a lease ends. No process waits for its tool, so the deadline counts too.
    pub fn end_of_lease(&self) -> Option<u64> {
        self.lease.as_ref().map(|lease| lease.until.min(self.deadline.unwrap_or(u64::MAX)))
    }
}

/// Keeps a claim alive for a tool that runs on another machine. It outlives the server that gave it, so
/// it also has what any other server needs in order to record the tool's end.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClaimLease {
    pub until: u64,
    /// The client's name for its own process, if it gave one.
    pub client: Option<String>,
    pub fenced: bool,
    pub may_repeat: bool,
}

/// A person's yes to an action. Approvals have a table of their own, so that an agent's Postgres
/// login can update actions and still not write an approval.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approval {
    pub approver: Principal,
    /// [`StoredCall::exact_hash`] of the call that was approved.
    #[serde(rename = "exact")]
    pub exact_hash: String,
    /// The rules whose asks the approver was shown.
    pub rules: Vec<String>,
    /// The people who approved the same call before this approver, where it needs several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Principal>,
}

/// One thing that a rule asks about, such as writing in a folder or running `git push`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AskTopic {
    pub rule: String,
    pub about: About,
}

impl AskTopic {
    /// An ask that is about this one call can only be approved once, and never granted.
    pub fn can_be_granted(&self) -> bool {
        !matches!(self.about, About::ThisCall | About::History)
    }
}

/// A standing approval.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GrantRecord {
    /// The id of the action on which the grant was given.
    pub id: String,
    /// The tenant that it belongs to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    pub approver: Principal,
    pub requester: String,
    pub scope: String,
    pub project: String,
    pub tool: String,
    #[serde(rename = "needs")]
    pub topics: Vec<AskTopic>,
    /// If set, the grant only applies in this run and its child runs.
    pub run: Option<String>,
    pub until: u64,
}

/// A call as it is stored: all that its tool gets. The host's facts are only in its receipt.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredCall {
    pub tool: String,
    pub cwd: Option<String>,
    /// Each path argument that is a symlink, and its target.
    pub links: Vec<(String, String)>,
    /// The arguments as canonical JSON. They are stored on a second line, after the other fields,
    /// so that they need no escaping.
    #[serde(skip)]
    pub args: String,
}

impl StoredCall {
    /// Fails, with the reason, if the call cannot be stored exactly.
    pub fn of(call: &Call) -> Result<Self, String> {
        let args = digest::canonical(call.args())?;
        let cwd =
            call.cwd().map(|cwd| cwd.to_str().map(String::from).ok_or("its folder is not UTF-8"));
        let links = call.intent.links.clone();
        Ok(Self { tool: call.name().into(), cwd: cwd.transpose()?, links, args })
    }

    pub fn call(&self) -> Result<Call, Error> {
        let mut call = Call::new(&self.tool, json::read(&self.args).map_err(Error::damaged)?);
        if let Some(cwd) = &self.cwd {
            call = call.with_cwd(cwd);
        }
        call.intent.links.clone_from(&self.links);
        Ok(call)
    }

    /// The hash of everything that would run: tool, folder, symlink targets and all arguments. An
    /// approval is bound to this.
    pub fn exact_hash(&self) -> String {
        digest::of_list(&[serde_json::json!([self.tool, self.cwd, self.links])], &self.args)
    }

    pub fn encode(&self) -> Result<String, Error> {
        Ok([&encode(self)?, "\n", &self.args].concat())
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        let (fields, args) = text.split_once('\n').unwrap_or_default();
        Ok(Self { args: args.into(), ..decode(fields)? })
    }
}

pub(crate) fn encode(record: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(record).map_err(Error::damaged)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        let problem = error.to_string();
        // serde has no error kind for an unknown field or variant, so its message is read.
        match problem.split_once(", expected").filter(|_| problem.starts_with("unknown ")) {
            Some((unknown, _)) => {
                Error::unavailable(format!("a record has the {unknown}; upgrade agent-boundary"))
            }
            None => Error::damaged(format!("in a record, {problem}")),
        }
    })
}
