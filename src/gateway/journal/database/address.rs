//! The names of all that a step can read or write in a database.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::gateway::api::Error;

/// What is stored at an address, or `None` if nothing is.
pub(crate) type Answer = Option<Arc<Vec<u8>>>;

/// The rows of a group, by name.
pub(crate) type Group = BTreeMap<String, String>;

/// One row, or one group of rows. [`Kind`] says what `first` and `second` are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub kind: Kind,
    pub first: String,
    pub second: String,
}

/// Each store has one query for each kind that can be read, and one statement for each that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    // Rows that are read and written.
    /// By its qualified name.
    Run,
    /// By its id. The value is its state, a line break and its record.
    Action,
    /// By an action's id and the part's name.
    Payload,
    /// The arguments that an action shares with its `requested` receipt, by the action's id.
    Arguments,
    /// By the action's id.
    Approval,
    /// By its holder and name.
    Mark,

    // Rows that are written one by one, and read as a group.
    /// By nothing and its id.
    Grant,
    /// By nothing and its key.
    Pause,
    /// An action's place in a list, by the list's name and the action's entry. The value is empty.
    Member,

    // What is only read.
    /// The group of one holder's marks.
    Marks,
    Grants,
    Pauses,
    /// The group of a list's members, with empty values.
    List,
    /// The same for the actions that are committing in a process which is gone.
    Orphans,
    /// The group of runs whose qualified names start with this one and a slash, with empty values.
    RunsBelow,
    /// By a process's name. It has a value if the process is gone.
    Gone,

    // What is only written. Each is addressed by a receipt's number.
    /// The bodies of the row that ends there. The value is their hashes, which take their place.
    ErasedBodies,
    /// The body of a receipt that version 1 wrote.
    OldBody,
    /// All receipts up to there.
    ReceiptsUntil,
}

impl Kind {
    pub fn at(self, first: &str) -> Address {
        self.under(first, "")
    }

    pub fn under(self, first: &str, second: &str) -> Address {
        Address { kind: self, first: first.into(), second: second.into() }
    }

    /// The kind of group that rows of this kind belong to.
    pub fn group(self) -> Option<Self> {
        match self {
            Self::Mark => Some(Self::Marks),
            Self::Grant => Some(Self::Grants),
            Self::Pause => Some(Self::Pauses),
            Self::Member => Some(Self::List),
            _ => None,
        }
    }
}

impl Address {
    pub fn group(&self) -> Option<Self> {
        Some(self.kind.group()?.at(&self.first))
    }
}

/// A group as one value: each name and each value in the order of the names, after its length in four
/// bytes. `step.sql` builds the same. An empty group has no value.
pub(crate) fn join_group(group: &Group) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for text in group.iter().flat_map(|(name, value)| [name, value]) {
        bytes.extend((text.len() as u32).to_be_bytes());
        bytes.extend(text.bytes());
    }
    Some(bytes).filter(|bytes| !bytes.is_empty())
}

pub(super) fn split_group(mut bytes: &[u8]) -> Result<Group, Error> {
    let (mut group, unreadable) = (Group::new(), || Error::damaged("a group cannot be read"));
    while !bytes.is_empty() {
        let mut next = || {
            let (length, rest) = bytes.split_first_chunk()?;
            let (text, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            bytes = rest;
            String::from_utf8(text.into()).ok()
        };
        let (name, value) = next().zip(next()).ok_or_else(unreadable)?;
        group.insert(name, value);
    }
    Ok(group)
}

pub(super) fn text_of(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(Error::damaged)
}
