//! Why a call has no result, in words for the model.

use std::fmt;

use super::{Cause, Error};
use crate::harness::{Call, Decision, Denied, DeniedKind, Objection, Stuck, visible};

/// Why a call has no result from its tool: it was refused, it must wait, or its outcome is unknown.
///
/// Give the model its `to_string()` in place of the tool's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stopped {
    kind: StoppedKind,
    pub(crate) action: Option<String>,
    pub(crate) why: Cause,
    pub(crate) stuck: Option<Stuck>,
}

/// The kinds of [`Stopped`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StoppedKind {
    /// A rule, a guard, a missing role, a limit or a read-only run forbids the call.
    Denied,
    /// The arguments could not be read.
    Malformed,
    /// A person said no.
    Rejected,
    /// The call waits for a person. Send it again once they have answered.
    Pending,
    /// The call waits for another call's approval, for a pause to end, or for a read-back. Send it
    /// again later.
    Held,
    /// Another caller is running the same action. Send the call again to get the result.
    Running,
    /// Nobody answered in time, or the approval was not used in time.
    Expired,
    /// The action was cancelled before its effect began.
    Cancelled,
    /// The action's time ran out before its effect began.
    TimedOut,
    /// The call's key already belongs to a different call.
    Conflict,
    /// The effect may or may not have happened. The tool does not run again until that is settled.
    Unknown,
    /// The tool ran and failed, and this is the error that was recorded.
    Errored,
    /// The tool has run, but its result is not stored, or is not of the type that was asked for. A mask
    /// can cause that, by putting a text in the place of a number.
    NoResult,
    /// The tool ran, but the journal could not record that yet. Send the call again to get the result.
    Unrecorded,
    /// The journal is unavailable, so the tool did not run.
    Unavailable,
}

impl Stopped {
    /// What stopped the call.
    pub fn kind(&self) -> StoppedKind {
        self.kind
    }

    /// The id of the call's action. A person needs it to answer.
    pub fn action(&self) -> Option<&str> {
        self.action.as_deref()
    }

    /// The rule that denied the call or asked about it.
    pub fn rule(&self) -> Option<&str> {
        Some(self.why.rule.as_str()).filter(|rule| !rule.is_empty())
    }

    /// The reason alone, without the sentences that `Display` puts around it for the model.
    pub fn reason(&self) -> &str {
        &self.why.reason
    }

    /// Set once the run has had the same call refused `max_repeats` times. End your loop then.
    pub fn stuck(&self) -> Option<Stuck> {
        self.stuck
    }

    /// Whether the action is still open, so that the same call may yet get a result.
    pub fn is_open(&self) -> bool {
        use StoppedKind::{Unavailable, Unknown, Unrecorded};
        self.waits() || matches!(self.kind, Unknown | Unrecorded | Unavailable)
    }

    /// Whether the call waits for something that may happen at any moment, so that waiting helps.
    #[doc(hidden)]
    pub fn waits(&self) -> bool {
        matches!(self.kind, StoppedKind::Pending | StoppedKind::Held | StoppedKind::Running)
    }

    /// Whether a guard holds the call until its own caller does something, such as a read-back.
    /// Waiting is then useless. The barrier and a pause hold a call without naming a rule.
    pub(crate) fn waits_for_its_caller(&self) -> bool {
        self.kind == StoppedKind::Held && self.rule().is_some()
    }

    pub(crate) fn without_action(kind: StoppedKind, why: Cause) -> Self {
        Self { kind, action: None, why, stuck: None }
    }

    pub(crate) fn new(kind: StoppedKind, action: &str, why: impl Into<Cause>) -> Self {
        Self { kind, action: Some(action.into()), why: why.into(), stuck: None }
    }
}

impl From<Error> for Stopped {
    fn from(error: Error) -> Self {
        Self::without_action(StoppedKind::Unavailable, error.message.into())
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A refusal is printed through `Denied`, so that the model reads the same words with and
        // without a gateway.
        let denied = |kind| Denied {
            kind,
            objection: Objection::new(&self.why.rule, Decision::Deny, self.why.reason.clone()),
            stuck: self.stuck,
            call: Box::new(Call::new("", serde_json::Value::Null)),
        };
        let id = self.action().unwrap_or_default();
        let reason = visible(self.why.reason.trim_end_matches('.'));
        match self.kind {
            StoppedKind::Denied => denied(DeniedKind::Forbidden).fmt(f),
            StoppedKind::Malformed => denied(DeniedKind::Malformed).fmt(f),
            StoppedKind::Rejected => denied(DeniedKind::Rejected).fmt(f),
            StoppedKind::Pending => write!(
                f,
                "{} It is pending as {id}; send the same call again once it is answered.",
                denied(DeniedKind::NeedsApproval)
            ),
            StoppedKind::Held | StoppedKind::Running => {
                write!(f, "Not run yet: {reason}. Send the same call again later.")
            }
            StoppedKind::Expired
            | StoppedKind::Cancelled
            | StoppedKind::TimedOut
            | StoppedKind::Conflict
            | StoppedKind::Unavailable => write!(f, "Not run: {reason}."),
            StoppedKind::Unknown => write!(
                f,
                "Outcome unknown: {reason}. It may have taken effect, so do not try it another way. \
                 It will not run again until action {id} is settled."
            ),
            StoppedKind::Errored => write!(f, "Error: {reason}"),
            StoppedKind::NoResult => write!(f, "Already done, and not run again: {reason}."),
            StoppedKind::Unrecorded => write!(
                f,
                "The tool ran, but {reason}. Send the same call again to get its result; \
                 it will not run twice."
            ),
        }
    }
}

impl std::error::Error for Stopped {}
