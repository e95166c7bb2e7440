//! The lists in which open actions are found. An action's record alone says which lists it is in.
//!
//! Each list holds just what one question needs. So a step costs the same however many other actions
//! wait, and on Postgres it conflicts only with steps that change its answer. A finished action is in
//! no list. The names of the lists are a stored format.

use super::{ActionRecord, Claim};
use crate::gateway::api::{State, digest};

/// One list of a tenant's open actions. [`ActionRecord::is_open`] says what counts as open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List<'a> {
    /// All those of a family.
    Family(&'a str),
    /// Those of a family that are pending and still have a caller, and so raise its barrier.
    Blocking(&'a str),
    /// Those with this digest.
    Equal(&'a str),
    /// Those with this digest in one family.
    EqualIn { family: &'a str, digest: &'a str },
    /// Those with this digest that are unknown, or were found absent and have not run again yet.
    Unsettled(&'a str),
    /// The calls of one tool whose outcome is unknown.
    Unknown { scope: &'a str, tool: &'a str },
    /// The calls of one tool that are pending.
    Pending { scope: &'a str, tool: &'a str },
    /// Those that had to ask, and may start now.
    Answered,
    /// Those that are pending or unknown, the oldest first. See [`entry_of`](Self::entry_of).
    Waiting,
    /// The same for all tenants together.
    WaitingAnywhere,
    /// Those of all tenants that this process is committing.
    CommittingIn(&'a str),
    /// Those of all tenants whose claim has a lease, sorted by its end. That time is given here, so that a
    /// renewal moves the action in the list. To read the list, any time will do.
    Leased(u64),
}

impl<'a> List<'a> {
    /// Every list that the action is in.
    pub(super) fn all_of(action: &'a ActionRecord) -> impl Iterator<Item = Self> {
        let ActionRecord { family, digest, scope, tool, state, .. } = action;
        let (is_pending, is_unknown) = (*state == State::Pending, *state == State::Unknown);
        let was_found_absent = state.is_before_commit() && action.dispatched.is_some();
        let owner = action.claim.as_ref().map_or("", |claim| &claim.owner);
        let end_of_lease = action.claim.as_ref().and_then(Claim::end_of_lease);
        let lists = [
            (Self::Family(family), true),
            (Self::Blocking(family), is_pending && !action.withdrawn),
            (Self::Equal(digest), true),
            (Self::EqualIn { family, digest }, true),
            (Self::Unsettled(digest), is_unknown || was_found_absent),
            (Self::Unknown { scope, tool }, is_unknown),
            (Self::Pending { scope, tool }, is_pending),
            (Self::Answered, *state == State::Ready && !action.asks.is_empty()),
            (Self::Waiting, is_pending || is_unknown),
            (Self::WaitingAnywhere, is_pending || is_unknown),
            (Self::CommittingIn(owner), *state == State::Committing && end_of_lease.is_none()),
            (Self::Leased(end_of_lease.unwrap_or(0)), end_of_lease.is_some()),
        ];
        lists.into_iter().filter(|(_, is_in)| *is_in && action.is_open()).map(|(list, _)| list)
    }

    /// How the action stands in this list, which is sorted by that text. Mostly it is just the id. In a list of
    /// waiting actions the id comes last, after the action's age and a space, so that the inbox pages in order.
    pub fn entry_of(self, action: &ActionRecord) -> String {
        let (id, (submitted, serial)) = (&action.id, action.age_order());
        match self {
            Self::Waiting | Self::WaitingAnywhere => {
                format!("{submitted:012x}{:08x} {id}", serial.unwrap_or(0))
            }
            Self::Leased(_) => {
                let end = action.claim.as_ref().and_then(Claim::end_of_lease);
                format!("{:012x} {id}", end.unwrap_or(0))
            }
            _ => id.clone(),
        }
    }

    /// Whether this list of `tenant` has the action.
    pub(super) fn includes(self, tenant: &str, action: &'a ActionRecord) -> bool {
        let is_this =
            |list| list == self || matches!((list, self), (Self::Leased(_), Self::Leased(_)));
        (self.spans_tenants() || action.tenant == tenant) && Self::all_of(action).any(is_this)
    }

    fn spans_tenants(self) -> bool {
        matches!(self, Self::WaitingAnywhere | Self::CommittingIn(_) | Self::Leased(_))
    }
}

/// On Postgres, a step that reads a list must not overlap with one that changes it. This says which of the
/// two excludes its like too. That is the rarer one, so that ordinary calls do not wait for each other.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(super) enum Exclusive {
    Readers,
    Writers,
    /// The list is only read by listings, and by steps that lock the whole journal.
    Nobody,
}

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
impl Exclusive {
    pub fn of_list_named(name: &str) -> Self {
        match name.chars().next() {
            Some('r') => Self::Readers,
            Some('n' | 'c') => Self::Nobody,
            _ => Self::Writers,
        }
    }
}

#[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]
impl List<'_> {
    /// The name under which a database stores this list. Its first letter tells [`Exclusive`] about it.
    pub(super) fn name(self, tenant: &str) -> String {
        let (letter, words) = match self {
            Self::Family(family) => ('r', ["family", family, ""]),
            Self::Equal(digest) => ('r', ["equal", digest, ""]),
            Self::Blocking(family) => ('w', ["blocking", family, ""]),
            Self::EqualIn { family, digest } => ('w', ["equal in", family, digest]),
            Self::Unsettled(digest) => ('w', ["unsettled", digest, ""]),
            Self::Unknown { scope, tool } => ('w', ["unknown", scope, tool]),
            Self::Pending { scope, tool } => ('n', ["pending", scope, tool]),
            Self::Answered => ('n', ["answered", "", ""]),
            Self::Waiting => ('n', ["waiting", "", ""]),
            Self::WaitingAnywhere => ('n', ["waiting anywhere", "", ""]),
            Self::Leased(_) => ('n', ["leased", "", ""]),
            // The stores find a process's list by this name.
            Self::CommittingIn(owner) => return format!("c{owner}"),
        };
        let ([what, first, second], tenant) =
            (words, if self.spans_tenants() { "" } else { tenant });
        let length = first.len().to_string();
        let mut name =
            digest::short([what, " ", tenant, "\n", &length, " ", first, second].concat());
        name.insert(0, letter);
        name
    }
}

#[test]
fn the_stored_names_never_change() {
    assert_eq!(List::Waiting.name("acme"), "nd8e8c5b747ce9ebf");
    assert_eq!(List::EqualIn { family: "run", digest: "v1:0" }.name(""), "w89263075d5334ea4");
}
