//! A server's bearer tokens, as the journal stores them. It has only their hashes.

use std::collections::{BTreeMap, BTreeSet};

use agent_boundary::gateway::{Gateway, Reply};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Failure;

/// The server's table of tokens, by their names.
pub(crate) const TABLE: &str = "tokens";

/// How long a server may go by its copy of that table, in milliseconds.
pub(crate) const CACHED_FOR: u64 = 1000;

/// What the holder of a credential is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// A program that makes calls, and can never answer one
    Agent,
    /// A person who answers calls
    Approver,
    /// A person or a monitor that only reads
    Viewer,
}

/// What an agent's token may do only if it says so.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Permission {
    /// Settle its own unknown outcomes by a lookup
    Reconcile,
    /// Name the tenant of each run, as one program that serves many customers must
    ChooseTenant,
}

/// Who somebody is, as their credential says. The field names are a stored format.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Identity {
    pub name: String,
    pub kind: Kind,
    pub roles: BTreeSet<String>,
    /// The only tenant that they reach. `None` for all of them.
    pub tenant: Option<String>,
    pub may: BTreeSet<Permission>,
}

/// The field names are a stored format. Times are in milliseconds since 1970.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Token {
    pub identity: Identity,
    pub created: u64,
    /// The latest secret comes last. An earlier one is there while a rotation lasts.
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Secret {
    pub hash: String,
    pub expires: Option<u64>,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Approver => "approver",
            Self::Viewer => "viewer",
        }
    }
}

/// Every token, and the journal's time.
pub(crate) fn all(gateway: &Gateway) -> Reply<(BTreeMap<String, Token>, u64)> {
    gateway.server_tables(false, |tables| Ok((tables.all(TABLE)?, tables.now())))
}

/// 256 random bits in hex.
pub(crate) fn random_secret() -> Result<String, Failure> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Failure::Input(format!("no randomness: {error}")))?;
    Ok(hex::encode(bytes))
}

/// A secret is random, so a fast hash is enough to keep it from whoever reads the journal.
pub(crate) fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
