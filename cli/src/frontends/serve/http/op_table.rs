//! Every op that a server offers: who may send it, and which keys it takes. The routes, the check of a
//! credential and `/openapi.json` are all made from this table.

use super::limits::Lane;
use crate::frontends::serve::wire::Op;
use crate::support::tokens::Kind;

pub(super) struct OpRow {
    pub op: Op,
    /// The last part of its route.
    pub name: &'static str,
    pub who: &'static [Kind],
    /// Its keys, apart from `id` and `tenant`. One that may be left out ends with `?`.
    pub keys: &'static str,
    pub answer: Answer,
    pub summary: &'static str,
}

/// What the op's reply has.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    Object,
    GoOrEnding,
    Ending,
    Entry,
    /// A list of entries, or what stands in their place.
    List,
    EntryOrList,
}

const AGENTS: &[Kind] = &[Kind::Agent];
const APPROVERS: &[Kind] = &[Kind::Approver];
const BOTH: &[Kind] = &[Kind::Agent, Kind::Approver];

const fn row(
    (op, name): (Op, &'static str),
    who: &'static [Kind],
    keys: &'static str,
    answer: Answer,
    summary: &'static str,
) -> OpRow {
    OpRow { op, name, who, keys, answer, summary }
}

#[rustfmt::skip]
pub(super) const OPS: &[OpRow] = &[
    row((Op::Hello, "hello"), BOTH, "version", Answer::Object,
        "Check the protocol's version, and learn who the token says you are"),
    row((Op::Call, "call"), AGENTS, "run call wait_ms? client?", Answer::GoOrEnding,
        "Ask to run a tool"),
    row((Op::Commit, "commit"), AGENTS, "action attempt?", Answer::Object,
        "Ask for the commit token. The reply is empty if you have it, and otherwise has `stopped`"),
    row((Op::Renew, "renew"), AGENTS, "action attempt?", Answer::Object,
        "Extend the lease of a running call. The reply has `lease_ms`, or `stopped` if the claim is lost"),
    row((Op::Finish, "finish"), AGENTS, "action attempt? result? error? unknown?", Answer::Ending,
        "Report how the tool ended"),
    row((Op::Abandon, "abandon"), AGENTS, "action attempt? started?", Answer::Object,
        "Give a call up. If its effect could have begun, its outcome becomes unknown"),
    row((Op::Submit, "submit"), AGENTS, "run calls", Answer::List,
        "Register the calls of one turn together"),
    row((Op::Registered, "registered"), AGENTS, "run steps", Answer::List,
        "Learn for each step whether the run has had a call under it"),
    row((Op::Said, "said"), AGENTS, "run text untrusted?", Answer::Object,
        "Report what the person said"),
    row((Op::History, "history"), AGENTS, "run own? shown?", Answer::Object,
        "Report the results in a conversation, so that those from another run label this one"),
    row((Op::Validate, "validate"), AGENTS, "call schema", Answer::Object,
        "Check a call's arguments against a JSON Schema"),
    row((Op::Reconcile, "reconcile"), AGENTS, "action finding result? reason? revision?", Answer::Entry,
        "Settle an unknown outcome by your own lookup. The token needs `--may reconcile`"),
    row((Op::Release, "release"), AGENTS, "run call verdict? can_ask?", Answer::Object,
        "Decide a call that a coding agent runs itself. `harness hook` sends this"),
    row((Op::Report, "report"), AGENTS, "run labels? call? verdict? result? error? is_mcp?", Answer::Object,
        "Report what a coding agent's model is shown. `harness hook` sends this"),
    row((Op::Pending, "pending"), BOTH, "", Answer::List,
        "List the actions that are pending or unknown. An agent gets only its own"),
    row((Op::Inbox, "inbox"), BOTH, "", Answer::List,
        "List those, and each error that blocks a business key"),
    row((Op::Find, "find"), BOTH, "action", Answer::Entry,
        "Read one action"),
    row((Op::Receipts, "receipts"), BOTH, "run? after?", Answer::List,
        "Read a page of the audit log. An agent must name one of its runs"),
    row((Op::Cancel, "cancel"), BOTH, "run? action? reason? by?", Answer::EntryOrList,
        "End a run or an action"),
    row((Op::Approve, "approve"), APPROVERS, "action args? reason? revision? by?", Answer::Entry,
        "Let a pending call run once"),
    row((Op::Reject, "reject"), APPROVERS, "action reason? by?", Answer::Entry,
        "Say no to a call"),
    row((Op::Resolve, "resolve"), APPROVERS, "action finding result? reason? revision? by?", Answer::Entry,
        "Settle an unknown outcome by what you found out"),
];

impl OpRow {
    pub(super) fn lane(&self) -> Lane {
        match self.op {
            Op::Commit | Op::Renew | Op::Finish | Op::Abandon | Op::Cancel => Lane::FollowUps,
            _ => Lane::Usual,
        }
    }
}
