//! An action as a person sees it.

use std::borrow::Cow;
use std::fmt;

use serde_json::{Value, json};

use crate::gateway::api::{Error, Principal, State, digest};
use crate::gateway::journal::AskTopic;
use crate::gateway::lifecycle::{
    Snapshot, describe_grant, redacted, why_may_not_answer, why_not_again,
};
use crate::harness::{Call, Decision, Objection, visible};
use crate::toolkit::json;

/// An action as it was when it was read from the journal.
///
/// An answer is given to an entry, and not to an id. So it covers exactly what the person was shown,
/// and it is refused if the action has changed since.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) snapshot: Snapshot,
    call: Call,
}

impl Entry {
    pub(super) fn new(snapshot: Snapshot) -> Result<Self, Error> {
        Ok(Self { call: snapshot.call.call()?, snapshot })
    }

    /// The action's id.
    pub fn id(&self) -> &str {
        &self.snapshot.action.id
    }

    /// The action's state.
    pub fn state(&self) -> State {
        self.snapshot.action.state
    }

    /// The name of the action's run.
    pub fn run(&self) -> &str {
        &self.snapshot.action.run
    }

    /// The tenant of the action's run. It is empty if the run names none.
    pub fn tenant(&self) -> &str {
        &self.snapshot.action.tenant
    }

    /// The scope of the action's run.
    pub fn scope(&self) -> &str {
        &self.snapshot.action.scope
    }

    /// The name of the principal that made the call.
    pub fn requester(&self) -> &str {
        &self.snapshot.action.requester
    }

    /// The call that runs if it is approved, or that ran. Its secret arguments are not masked. The tool's
    /// [masks](crate::gateway::Tool::mask) apply to it once the action has ended.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Whether [`call`](Self::call) is an approver's edit, and not the call that was requested.
    pub fn is_edited(&self) -> bool {
        self.snapshot.action.edited
    }

    /// Each path argument that is a symlink, and its target.
    pub fn links(&self) -> &[(String, String)] {
        &self.snapshot.call.links
    }

    /// The idempotency key that the tool gets.
    pub fn key(&self) -> &str {
        &self.snapshot.action.key
    }

    /// The digest of the call that was requested.
    pub fn digest(&self) -> &str {
        &self.snapshot.action.digest
    }

    /// A hash that changes whenever an answer to the action would mean something else.
    ///
    /// A web page cannot hold an `Entry`. It keeps the revision that it showed, and its server compares
    /// that with the revision of the entry that it reads when the answer arrives.
    pub fn revision(&self) -> String {
        let action = &self.snapshot.action;
        let shown =
            json!([action.state, action.exact_hash, action.asks, action.topics, action.dispatched]);
        digest::sha256(shown.to_string())
    }

    /// What a [`grant`](crate::gateway::Gateway::grant) on this action would cover, in words. `None` if
    /// the action can only be approved once.
    #[doc(hidden)]
    pub fn grantable(&self) -> Option<String> {
        let action = &self.snapshot.action;
        (action.approvals.is_none() && action.topics.iter().any(AskTopic::can_be_granted))
            .then(|| describe_grant(&action.tool, &action.topics))
    }

    /// The ask of each rule that wants a person's approval.
    pub fn asks(&self) -> Vec<Objection> {
        let asks = self.snapshot.action.asks.iter();
        asks.map(|ask| Objection::new(&ask.rule, Decision::Ask, ask.reason.clone())).collect()
    }

    /// The role that a person needs in order to approve or resolve the action, if they need one.
    pub fn approver_role(&self) -> Option<&str> {
        self.snapshot.action.approver_role.as_deref()
    }

    /// How many different people must approve the action, if it asks.
    pub fn approvals_needed(&self) -> usize {
        self.snapshot.action.approvals_needed()
    }

    /// The names of those who have approved a pending action that needs more people.
    pub fn approved_by(&self) -> &[String] {
        &self.snapshot.approved_by
    }

    /// The name of the token with which a server's client made the call.
    #[doc(hidden)]
    pub fn agent(&self) -> Option<&str> {
        self.snapshot.action.agent.as_deref()
    }

    /// Why this person may not approve or resolve the action, if they may not.
    #[doc(hidden)]
    pub fn why_not_by(&self, person: &Principal) -> Option<String> {
        why_may_not_answer(person, &self.snapshot.action)
            .or_else(|| why_not_again(person, self.approved_by().iter(), self.approvals_needed()))
    }

    /// The arguments as the receipts show them, with the secret ones redacted and the tool's masks applied.
    #[doc(hidden)]
    pub fn redacted_args(&self) -> Cow<'_, Value> {
        let Snapshot { action, call, .. } = &self.snapshot;
        if action.secret.is_empty() && action.masks.is_empty() {
            return Cow::Borrowed(self.call.args());
        }
        let args = redacted(action, call).ok().and_then(|args| json::read(&args).ok());
        Cow::Owned(args.unwrap_or_default())
    }

    /// When the wait for an answer, or for an approval's use, ends. In milliseconds since 1970.
    #[doc(hidden)]
    pub fn expires_at(&self) -> Option<u64> {
        self.snapshot.action.expires
    }

    /// The action's call with these arguments in place of its own.
    #[doc(hidden)]
    pub fn call_with(&self, args: Value) -> Call {
        self.call.cwd().into_iter().fold(Call::new(self.call.name(), args), Call::with_cwd)
    }

    /// Why the action is in its state.
    pub fn reason(&self) -> &str {
        &self.snapshot.action.why.reason
    }

    /// When the action was requested, in milliseconds since 1970.
    pub fn requested_at(&self) -> u64 {
        self.snapshot.action.submitted
    }
}

/// One line with the id, the state, the run and the whole call, secret arguments included. Control
/// characters are spelled out, so the line cannot redraw a terminal.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} in {}: {}", self.id(), self.state(), visible(self.run()), self.call)?;
        self.call.cwd().map_or(Ok(()), |cwd| write!(f, " from {}", visible(&cwd.to_string_lossy())))
    }
}
