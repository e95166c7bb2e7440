//! An action's row: its record, and its small payloads or where to find the large ones.

use super::address::text_of;
use super::packing::{pack, unpack};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::{ActionRecord, Part, StoredCall, encode};

/// The longest payload that is stored in the action's row. A row of its own would cost it about half as
/// much again, while a long one would be rewritten with each change of the action's state.
pub(super) const LONGEST_INLINE: usize = 256;

#[derive(Clone)]
pub(super) struct StoredAction {
    pub record: ActionRecord,
    call: Place,
    edit: Place,
    result: Place,
}

/// Where one of an action's payloads is.
#[derive(Clone, PartialEq)]
pub(super) enum Place {
    Absent,
    Inline(String),
    /// In the table `payloads`, if anywhere. Version 1 kept all of them there.
    Apart,
    /// This is the call's first line. Its arguments follow, which are stored once, for the receipt.
    SharedAfter(String),
}

impl StoredAction {
    pub fn new(record: ActionRecord) -> Self {
        Self { record, call: Place::Absent, edit: Place::Absent, result: Place::Absent }
    }

    pub fn place(&mut self, part: Part) -> &mut Place {
        match part {
            Part::Call => &mut self.call,
            Part::Edit => &mut self.edit,
            Part::Result => &mut self.result,
        }
    }

    /// The state, a line break, and then the record and the three places with a NUL between them, packed.
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let mut record = self.record.clone();
        // Only the row of a finished action stays for good, so the others are not worth the hashing.
        if !record.is_open() {
            for_each_hash(&mut record, &self.call, |stored, of_call| {
                if *stored == of_call {
                    stored.clear();
                }
            });
        }
        let mut text = encode(&record)?;
        for place in [&self.call, &self.edit, &self.result] {
            text.extend(match place {
                Place::Absent => ["\0", ""],
                Place::Inline(payload) => ["\0=", payload],
                Place::Apart => ["\0>", ""],
                Place::SharedAfter(line) => ["\0+", line],
            });
        }
        Ok([self.record.state.name().as_bytes(), b"\n", &pack(&text)].concat())
    }

    /// Reads a row of any version. A record of version 1 is plain JSON, and no packed one starts as that.
    pub fn decode(row: &[u8]) -> Result<Self, Error> {
        let (state, record) = split_state(row);
        let state = serde_json::from_value(text_of(state)?.into()).map_err(Error::damaged)?;
        if record.starts_with(b"{") {
            let record = ActionRecord::decode(state, text_of(record)?)?;
            let edit = if record.edited { Place::Apart } else { Place::Absent };
            return Ok(Self { record, call: Place::Apart, edit, result: Place::Apart });
        }
        let text = unpack(record)?;
        let mut fields = text.split('\0');
        let mut record = ActionRecord::decode(state, fields.next().unwrap_or_default())?;
        let mut place = || match fields.next().map(|field| field.split_at_checked(1)) {
            Some(None) => Ok(Place::Absent),
            Some(Some(("=", payload))) => Ok(Place::Inline(payload.into())),
            Some(Some((">", ""))) => Ok(Place::Apart),
            Some(Some(("+", line))) => Ok(Place::SharedAfter(line.into())),
            _ => Err(Error::damaged(format!("the payloads of action {} are lost", record.id))),
        };
        let (call, edit, result) = (place()?, place()?, place()?);
        if record.exact_hash.is_empty()
            || record.content_hash.is_empty()
            || record.digest.is_empty()
        {
            for_each_hash(&mut record, &call, |stored, of_call| {
                if stored.is_empty() {
                    *stored = of_call;
                }
            });
        }
        Ok(Self { record, call, edit, result })
    }
}

/// Pairs each of the record's hashes with the one that its call gives, if that is in the row. A row leaves
/// out a hash for which the two are equal. They differ once the call has been edited, masked or erased.
fn for_each_hash(record: &mut ActionRecord, call: &Place, each: impl Fn(&mut String, String)) {
    let Place::Inline(call) = call else { return };
    let Ok(call) = StoredCall::decode(call) else { return };
    let StoredCall { tool, cwd, args, .. } = &call;
    let of_action = digest::of_action(&record.scope, &record.requester, tool, cwd.as_deref(), args);
    each(&mut record.digest, of_action);
    each(&mut record.content_hash, digest::of_list(&[tool.as_str().into()], args));
    each(&mut record.exact_hash, call.exact_hash());
}

/// The two columns that an action's row is stored in.
pub(in crate::gateway::journal) fn split_state(row: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = row.splitn(2, |byte| *byte == b'\n');
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}
