//! Which locks a plan needs on Postgres.
//!
//! They follow from what its steps have read and written, so no step declares any, and a new guard
//! needs none of its own. A row is locked shared if it was read, and exclusively if it is written. Two
//! plans therefore wait for each other only if one changes what the other has used.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::address::{Address, Kind};
use super::store::Plan;
use crate::gateway::journal::lists::Exclusive;

/// The number of the lock on the whole journal, which is the bytes of "AgBd". Version 1 took it for
/// every step.
pub(crate) const JOURNAL: i64 = 0x4167_4264;

/// The most locks that one transaction takes. Postgres has room for some thousands in all.
const MOST: usize = 400;

/// Locks sort in the order in which they are taken. It is the same for all, so there is no deadlock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lock {
    /// Every plan that writes takes this. A pause, a grant and a migration take it exclusively.
    Journal,
    Run(String),
    /// An action, and with it the key that its id was made from.
    Action(String),
    /// A budget's account, a key that has a row, or any other row of a typed table.
    Mark(String, String),
    /// All rows of one holder. Reading those takes it exclusively, and writing one takes it shared.
    Marks(String),
    List(String),
}

/// Each lock, and whether it is exclusive.
#[derive(Clone, Debug, Default)]
pub(crate) struct Locks(pub BTreeMap<Lock, bool>);

impl Locks {
    pub fn of(plan: &Plan) -> Self {
        let mut locks = Self::default();
        locks.add(Lock::Journal, false);
        plan.reads.keys().for_each(|address| locks.add_for(address, false));
        plan.writes.iter().for_each(|(address, _)| locks.add_for(address, true));
        locks
    }

    fn add_for(&mut self, Address { kind, first, second }: &Address, writes: bool) {
        match kind {
            Kind::Run => self.add(Lock::Run(first.clone()), writes),
            Kind::Action | Kind::Payload | Kind::Arguments | Kind::Approval => {
                self.add(Lock::Action(first.clone()), writes);
            }
            Kind::Mark => {
                self.add(Lock::Mark(first.clone(), second.clone()), writes);
                if writes {
                    self.add(Lock::Marks(first.clone()), false);
                }
            }
            Kind::Marks => self.add(Lock::Marks(first.clone()), true),
            Kind::List | Kind::Member => match Exclusive::of_list_named(first) {
                Exclusive::Readers => self.add(Lock::List(first.clone()), !writes),
                Exclusive::Writers => self.add(Lock::List(first.clone()), writes),
                Exclusive::Nobody => {}
            },
            Kind::Grant | Kind::Grants | Kind::Pause | Kind::Pauses => {
                self.add(Lock::Journal, writes)
            }
            // Opening a child run reads its parent, so the parent's lock covers the runs below it. No
            // step ends a process, and the old receipts that a step removes are not read by any check.
            Kind::RunsBelow | Kind::Orphans | Kind::Gone => {}
            Kind::ErasedBodies | Kind::OldBody | Kind::ReceiptsUntil => {}
        }
    }

    fn add(&mut self, lock: Lock, is_exclusive: bool) {
        *self.0.entry(lock).or_default() |= is_exclusive;
    }

    pub fn add_all(&mut self, others: Self) {
        others.0.into_iter().for_each(|(lock, is_exclusive)| self.add(lock, is_exclusive));
    }

    pub fn are_too_many(&self) -> bool {
        self.0.len() > MOST
    }

    /// These locks, or the one on the whole journal where that does as well or they are too many.
    pub fn within_limit(self) -> Self {
        match self.are_too_many() || self.exclude_all() {
            true => Self([(Lock::Journal, true)].into()),
            false => self,
        }
    }

    pub fn cover(&self, others: &Self) -> bool {
        let has = |(lock, is_exclusive)| self.0.get(lock).is_some_and(|own| own >= is_exclusive);
        self.exclude_all() || others.0.iter().all(has)
    }

    fn exclude_all(&self) -> bool {
        self.0.get(&Lock::Journal) == Some(&true)
    }
}

/// Whether this is a list that writers change without locking it.
pub(super) fn is_unlocked_list(Address { kind, first, .. }: &Address) -> bool {
    *kind == Kind::List && matches!(Exclusive::of_list_named(first), Exclusive::Nobody)
}

impl Lock {
    /// The number of its advisory lock. Two locks with one number would only wait for each other.
    pub fn number(&self) -> i64 {
        let (kind, first, second) = match self {
            Self::Journal => return JOURNAL,
            Self::Run(name) => ("run", name, ""),
            Self::Action(id) => ("action", id, ""),
            Self::Mark(holder, name) => ("mark", holder, name.as_str()),
            Self::Marks(holder) => ("marks", holder, ""),
            Self::List(name) => ("list", name, ""),
        };
        let hash = Sha256::digest([kind, first, second].join("\n"));
        hash.first_chunk().map_or(JOURNAL, |bytes| i64::from_be_bytes(*bytes))
    }
}
