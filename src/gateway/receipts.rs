//! The hash chain of all that was asked, decided and done: reading it and verifying it.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::journal::{Care, ReceiptRow};
use super::lifecycle::decode;
use super::{Error, ErrorKind, Gateway, Reply, digest};
use crate::harness::json;

/// How many receipts are read in one transaction.
const PAGE: usize = 256;

/// The earlier receipts of its run have lost their bodies.
pub(super) const ERASED: &str = "erased";
/// The receipts up to the head in its `rule` are in a file.
pub(super) const ARCHIVED: &str = "archived";

/// One event. `docs/lifecycle.md` lists their names.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// Its place in the chain, from 1.
    pub seq: u64,
    /// When, in milliseconds since 1970. It never falls along the chain.
    pub at: u64,
    /// What happened.
    pub event: String,
    /// The run, or nothing for an event of the whole journal.
    pub run: String,
    /// The action's id.
    pub action: Option<String>,
    /// The action's tool.
    pub tool: Option<String>,
    /// Who did it, unless it was the rules, the clock or the tool.
    pub actor: Option<String>,
    /// The rule that asked or denied.
    pub rule: Option<String>,
    /// Why.
    pub reason: String,
    /// The action's digest.
    pub digest: Option<String>,
    /// The arguments of a request or of an edit, with secrets masked.
    pub args: Option<Value>,
    /// The hash of the policy under which it was written.
    pub policy: String,
}

/// The end of the chain at some time. Keep its text where the journal's writers cannot reach.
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

impl Gateway {
    /// The next page of receipts after the one numbered `after`, of one run or of all. An empty
    /// page is the end.
    pub fn receipts(&self, run: Option<&str>, after: u64) -> Reply<Vec<Receipt>> {
        let page = self.page(run, after);
        Reply::new(async { page.await?.iter().map(read).collect() })
    }

    /// Checks the whole chain, a page at a time, and returns its head.
    ///
    /// An edited, removed or reordered receipt is a [`Damaged`](ErrorKind::Damaged) error that names
    /// it. A cut-off or rewritten end only shows against a head that was `saved` earlier.
    pub fn verify(&self, saved: Option<Head>) -> Reply<Head> {
        let gateway = self.clone();
        Reply::new(async move {
            let (saved, start) = (saved.unwrap_or_default(), gateway.first_head().await?);
            if (1..start.seq).contains(&saved.seq) {
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format!(
                        "receipts up to {} are in an archive, and that head with them",
                        start.seq
                    ),
                ));
            }
            let rewritten = |head: &Head| match head.seq == saved.seq && *head != saved {
                true => Err(Error::damaged(format!("receipts up to {} were rewritten", head.seq))),
                false => Ok(()),
            };
            rewritten(&start)?;
            // What is gone must be owned up to by a later receipt.
            let (mut head, mut is_anchored, mut blanks) =
                (start.clone(), start.seq == 0, HashMap::new());
            loop {
                let page = gateway.page(None, head.seq).await?;
                if page.is_empty() {
                    break;
                }
                for row in page {
                    let header;
                    (head, header) = follow(&head, &row)?;
                    rewritten(&head)?;
                    is_anchored |=
                        header.event == ARCHIVED && header.rule == Some(start.to_string());
                    if header.event == ERASED {
                        blanks.remove(&row.run);
                    }
                    if row.body.is_none() {
                        blanks.entry(row.run).or_insert(row.seq);
                    }
                }
            }
            if let Some(seq) = blanks.into_values().min() {
                return Err(Error::damaged(format!("receipt {seq} was edited")));
            }
            if !is_anchored {
                return Err(Error::damaged(format!("receipts up to {} were removed", start.seq)));
            }
            if head.seq < saved.seq {
                let (found, had) = (head.seq, saved.seq);
                return Err(Error::damaged(format!(
                    "it ends at receipt {found}, and once had {had}"
                )));
            }
            Ok(head)
        })
    }

    /// Where the journal's own part of the chain starts: at nothing, or at the end of its last archive.
    pub fn first_head(&self) -> Reply<Head> {
        self.journal.transact(Care::Lazy, |tx| {
            tx.mark(ARCHIVED, "")?.map_or(Ok(Head::default()), |head| head.parse())
        })
    }

    pub(super) fn page(&self, run: Option<&str>, after: u64) -> Reply<Vec<ReceiptRow>> {
        let run = run.map(String::from);
        self.journal.transact(Care::Lazy, move |tx| tx.receipts(run.as_deref(), after, PAGE))
    }
}

/// The chained part of a receipt. It holds nothing that came from arguments or results.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Header {
    pub(super) seq: u64,
    pub(super) at: u64,
    pub(super) event: String,
    pub(super) run: String,
    pub(super) action: Option<String>,
    pub(super) tool: Option<String>,
    pub(super) actor: Option<String>,
    pub(super) rule: Option<String>,
    pub(super) policy: String,
    /// The hash of the salted body.
    pub(super) body: String,
}

/// The part that is stored apart, so that it can be erased and leave nothing to guess from.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Body {
    pub(super) salt: String,
    pub(super) reason: String,
    pub(super) digest: Option<String>,
    pub(super) args: Option<String>,
}

impl Header {
    pub(super) fn new(event: &str) -> Self {
        Self { event: event.into(), ..Self::default() }
    }
}

impl Body {
    pub(super) fn new(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}

pub(super) fn chained(previous: &str, header: &str) -> String {
    digest::sha256(format!("{previous}\n{header}"))
}

pub(super) fn follow(head: &Head, row: &ReceiptRow) -> Result<(Head, Header), Error> {
    let seq = head.seq + 1;
    let broken = |how| Error::damaged(format!("receipt {seq} {how}"));
    if row.seq != seq {
        return Err(broken("was removed"));
    }
    let header: Header = decode(&row.header).map_err(|_| broken("was edited"))?;
    if header.seq != seq {
        return Err(broken("was moved or replaced"));
    }
    let body_holds = row.body.as_ref().is_none_or(|body| digest::sha256(body) == header.body);
    if !body_holds || header.run != row.run || row.hash != chained(&head.hash, &row.header) {
        return Err(broken("was edited"));
    }
    Ok((Head { seq, hash: row.hash.clone() }, header))
}

fn read(row: &ReceiptRow) -> Result<Receipt, Error> {
    let Header { seq, at, event, run, action, tool, actor, rule, policy, .. } =
        decode(&row.header)?;
    let Body { reason, digest, args, .. } =
        row.body.as_deref().map(decode).transpose()?.unwrap_or_default();
    let args = args.map(|args| json::read(&args).map_err(Error::damaged)).transpose()?;
    Ok(Receipt { seq, at, event, run, action, tool, actor, rule, reason, digest, args, policy })
}
