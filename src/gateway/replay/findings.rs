//! What a replay reports about each call.

use std::fmt;

use crate::gateway::api::State;
use crate::gateway::journal::{ActionRecord, Objects};
use crate::harness::{Call, Decision};

/// The rule under which a call is reported that came after its run's time was up.
pub(super) const OUT_OF_TIME: &str = "limits.seconds";

/// One recorded call, with the decision that it got and the one that it would get now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replayed {
    /// The action's id.
    pub action: String,
    /// The run's name.
    pub run: String,
    /// The run's tenant. It is empty if the run names none.
    pub tenant: String,
    /// When the call was sent, in milliseconds since 1970.
    pub at: u64,
    /// The id of the [`Setting`](super::Setting) under which it was decided, if that is known.
    pub setting: Option<String>,
    /// The call as it was sent, with the facts that the rules saw. Its secrets are masked.
    pub call: Call,
    /// The decision that the call got.
    pub was: Decided,
    /// The decision that it would get.
    pub now: Result<Decided, Unjudged>,
    /// What a person said to it.
    pub answer: Answered,
    /// Whether its run had been shown untrusted text before it, by the record or by the new rules.
    pub follows_untrusted_text: bool,
}

/// What the rules and the guards made of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decided {
    /// What happened to the call. A call that was only observed was allowed.
    pub decision: Decision,
    /// The rule that asked or denied.
    pub rule: Option<String>,
    /// The strictest objection that was only observed, with its rule.
    pub observed: Option<(Decision, String)>,
}

/// What a person said to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answered {
    /// Nobody was asked, or nobody answered.
    None,
    /// A person approved this very call.
    Approved,
    /// A standing approval covered it.
    Granted,
    /// A person said no to it, or wanted another call in its place.
    Rejected,
    /// A host asked at its own prompt, and the answer is not known.
    AtHost,
}

/// Why a call could not be decided again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unjudged {
    /// Version 1 of the journal recorded it.
    Version1,
    /// Its run was erased.
    Erased,
    /// A mask has replaced a part of it.
    Masked,
    /// Its facts were too large to keep.
    LargeFacts,
    /// The start of its run is not in the journal.
    MissingHistory,
    /// A budget denied it, and some of the calls in that budget's window are not in the journal.
    MissingSpending,
    /// It asked because of files that undo does not record, and those are no longer there.
    FilesGone,
    /// The sandbox refused it, and not the rules.
    Sandbox,
    /// The replay was given no gateway for its setting.
    NoGateway,
}

impl fmt::Display for Unjudged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Version1 => "recorded by version 1 of the journal, which kept no facts",
            Self::Erased => "erased",
            Self::Masked => "of which a mask has hidden a part",
            Self::LargeFacts => "with more than 64 KiB of facts, which are not kept",
            Self::MissingHistory => "in a run whose start is archived, or from version 1",
            Self::MissingSpending => {
                "over a budget whose earlier calls are archived or erased, or lack their facts"
            }
            Self::FilesGone => "that asked about deleting files which are not here now",
            Self::Sandbox => "refused by the sandbox while a command ran",
            Self::NoGateway => "decided by a program's own rules, and not by a policy file",
        })
    }
}

/// Whether this is the rule of a tool's `from` or `links_from`.
pub fn is_about_sources(rule: &str) -> bool {
    rule.starts_with("tools.") && (rule.ends_with(".from") || rule.ends_with(".links_from"))
}

impl Decided {
    pub(super) const ALLOWED: Self = Self { decision: Decision::Allow, rule: None, observed: None };

    /// The decision on an action that nothing but the rules and the guards has stopped.
    pub(super) fn of(action: &ActionRecord) -> Self {
        let mut decided = Self::ALLOWED;
        if let Some(ask) = action.asks.first() {
            decided.raise(Decision::Ask, &ask.rule);
        }
        match action.state {
            State::Denied => decided.raise(Decision::Deny, &action.why.rule),
            State::TimedOut => decided.raise(Decision::Deny, OUT_OF_TIME),
            State::Rejected => decided.raise(Decision::Ask, &action.why.rule),
            _ => {}
        }
        for observed in &action.observed {
            decided.observe(observed.decision, &observed.rule);
        }
        decided
    }

    /// Takes on this decision, if it is stricter.
    pub(super) fn raise(&mut self, decision: Decision, rule: &str) {
        if decision > self.decision {
            (self.decision, self.rule) = (decision, Some(rule.into()));
        }
    }

    pub(super) fn observe(&mut self, objects: Objects, rule: &str) {
        let decision = if objects == Objects::Deny { Decision::Deny } else { Decision::Ask };
        if self.observed.as_ref().is_none_or(|(earlier, _)| decision > *earlier) {
            self.observed = Some((decision, rule.into()));
        }
    }
}
