//! How a receipt is stored, and how each is chained to the one before it.
//!
//! The field names here are a stored format.

use serde::{Deserialize, Serialize};

use super::Objects;
use super::notes::Note;
use crate::gateway::api::digest;

/// The event of a receipt which says that its run's earlier receipts have had their bodies erased.
pub(crate) const ERASED: &str = "erased";
/// The event of a receipt which says that the oldest receipts were moved to an archive. Its `rule`
/// holds the head at which the archive ends.
pub(crate) const ARCHIVED: &str = "archived";
/// The event of a receipt which says that a rule would have asked about a call, or denied it.
pub(crate) const OBSERVED: &str = "observed";

/// A receipt as the journal and an archive hold it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct ReceiptRow {
    pub seq: u64,
    pub run: String,
    /// A [`Header`] as JSON. The chain covers exactly this text.
    pub header: String,
    /// The result of [`chained`] for this receipt. A database stores it only for the last receipt of
    /// each step, which covers the earlier ones. For those it is empty.
    pub hash: String,
    /// A [`Body`] as JSON, or `None` once it has been erased.
    pub body: Option<String>,
}

/// The part of a receipt that is never erased. It holds nothing that came from arguments or results.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Header {
    pub seq: u64,
    pub at: u64,
    pub event: String,
    pub run: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    pub action: Option<String>,
    pub tool: Option<String>,
    pub actor: Option<String>,
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<Objects>,
    pub policy: String,
    /// The hash of the body's text. Through it, the chain covers the body too.
    pub body: String,
}

/// The part of a receipt that may hold personal data, and can be erased.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Body {
    /// Random text. Without it, a short erased body could be guessed from its hash in the header.
    pub salt: String,
    pub reason: String,
    pub digest: Option<String>,
    pub args: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
}

impl Header {
    pub fn new(event: &str) -> Self {
        Self { event: event.into(), ..Self::default() }
    }
}

impl Body {
    pub fn new(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}

/// A receipt's hash, from the hash of the receipt before it and its own header.
pub(crate) fn chained(previous: &str, header: &str) -> String {
    digest::sha256([previous, "\n", header].concat())
}
