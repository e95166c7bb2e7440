//! A position in the chain of receipts, and the check of each receipt against the one before it.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use crate::gateway::api::{Error, ErrorKind, digest};
use crate::gateway::journal::receipt_row::{ERASED, Header, ReceiptRow, chained};
use crate::gateway::journal::tables::Text;
use crate::gateway::journal::tenants::qualified;
use crate::gateway::journal::{Transaction, decode};
use crate::gateway::lifecycle::ARCHIVED_HEAD;

/// The number and hash of the chain's last receipt at some time. Save its text where those who can
/// write the journal cannot reach it, and pass it to [`verify`](crate::gateway::Gateway::verify) later.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    seq: u64,
    hash: String,
}

impl Head {
    /// How many receipts the chain had.
    pub fn receipts(&self) -> u64 {
        self.seq
    }

    pub(super) fn hash(&self) -> &str {
        &self.hash
    }

    /// Where the journal's own part of the chain starts.
    pub(in crate::gateway) fn first(tx: &mut dyn Transaction) -> Result<Self, Error> {
        ARCHIVED_HEAD.at("").get(tx)?.map_or(Ok(Self::default()), |Text(head)| head.parse())
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl FromStr for Head {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let head = text.split_once(':').and_then(|(seq, hash)| {
            let head = Self { seq: seq.parse().ok()?, hash: hash.to_ascii_lowercase() };
            let digits = if head.seq == 0 { 0 } else { 64 };
            (hash.len() == digits && hex::decode(hash).is_ok()).then_some(head)
        });
        head.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "a head is a number, `:` and 64 hex digits")
        })
    }
}

/// A check of the chain that is under way.
pub(super) struct Walk {
    /// The last receipt that was checked.
    pub(super) head: Head,
    /// The head that the caller saved earlier, which the chain must pass through.
    saved: Head,
    /// For each run, its first receipt that has no body. That is an edit, unless a later `erased`
    /// receipt of the run explains it.
    missing_bodies: HashMap<String, u64>,
    /// The last receipt whose stored hash was compared. A later hash covers those in between.
    compared: u64,
}

impl Walk {
    pub(super) fn new(head: Head, saved: Option<Head>) -> Result<Self, Error> {
        let saved = saved.unwrap_or_default();
        if (1..head.seq).contains(&saved.seq) {
            let why = format!(
                "receipts up to {} are archived, so that head can only be checked with the archives",
                head.seq
            );
            return Err(Error::new(ErrorKind::Invalid, why));
        }
        let walk = Self { compared: head.seq, head, saved, missing_bodies: HashMap::new() };
        walk.check_against_saved_head().map(|()| walk)
    }

    /// Checks the next receipt, and returns its header.
    pub(super) fn step(&mut self, row: &ReceiptRow) -> Result<Header, Error> {
        self.step_with(row, None)
    }

    /// Like [`step`](Self::step). If the row's body was too long to keep, `body_hash` is its hash.
    pub(super) fn step_with(
        &mut self,
        row: &ReceiptRow,
        body_hash: Option<&str>,
    ) -> Result<Header, Error> {
        let seq = self.head.seq + 1;
        let broken = |how| Error::damaged(format!("receipt {seq} {how}"));
        if row.seq != seq {
            return Err(broken("was removed"));
        }
        let header: Header = decode(&row.header).map_err(|_| broken("was edited"))?;
        if header.seq != seq {
            return Err(broken("was moved or replaced"));
        }
        let body_holds = match body_hash {
            Some(hash) => hash == header.body,
            None => row.body.as_ref().is_none_or(|body| digest::sha256(body) == header.body),
        };
        if !body_holds || header.run != row.run {
            return Err(broken("was edited"));
        }
        let hash = chained(&self.head.hash, &row.header);
        if row.hash == hash {
            self.compared = seq;
        } else if !row.hash.is_empty() {
            return Err(self.edited_up_to(seq));
        }
        let run = qualified(&header.tenant, &header.run);
        if header.event == ERASED {
            self.missing_bodies.remove(&run);
        }
        if row.body.is_none() {
            self.missing_bodies.entry(run).or_insert(seq);
        }
        self.head = Head { seq, hash };
        self.check_against_saved_head().map(|()| header)
    }

    /// Makes the checks that are only possible at the end of the chain, and returns its head.
    pub(super) fn finish(self) -> Result<Head, Error> {
        if let Some(seq) = self.missing_bodies.values().min() {
            return Err(Error::damaged(format!("receipt {seq} was edited")));
        }
        let (found, had) = (self.head.seq, self.saved.seq);
        if found < had {
            return Err(Error::damaged(format!("it ends at receipt {found}, and once had {had}")));
        }
        Ok(self.head)
    }

    fn edited_up_to(&self, last: u64) -> Error {
        match self.compared + 1 {
            first if first == last => Error::damaged(format!("receipt {last} was edited")),
            first => Error::damaged(format!("one of the receipts {first} to {last} was edited")),
        }
    }

    fn check_against_saved_head(&self) -> Result<(), Error> {
        match self.head.seq == self.saved.seq && self.head != self.saved {
            true => Err(Error::damaged(format!("receipts up to {} were rewritten", self.head.seq))),
            false => Ok(()),
        }
    }
}
