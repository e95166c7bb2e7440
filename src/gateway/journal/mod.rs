//! Where the gateway's records are kept. A journal stores and locks, and decides nothing.
//!
//! - What is stored: `records.rs` (runs, actions, approvals, grants), `receipt_row.rs`, and
//!   `tables.rs` for all other state. `lists.rs` finds the open actions, and `tenants.rs` keeps names
//!   apart. `migrations.rs` and `version_1.rs` keep old journals readable.
//! - How the state machine reaches it: `handle.rs` queues a step as a job (`job.rs`), and the step
//!   reads and writes through a `Transaction`. `news.rs` wakes the callers that wait.
//! - The stores: `memory.rs`, and `sqlite/` and `postgres/`, which share `database/`. `libpq/` turns a
//!   Postgres URL into a connection.
//! - For a replay: `notes.rs` is what it needs recorded, and it works on `scratch.rs` and `overflow.rs`.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) mod database;
pub(super) mod handle;
pub(super) mod job;
#[cfg(feature = "postgres")]
mod libpq;
mod lists;
pub(super) mod memory;
#[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]
mod migrations;
pub(super) mod news;
pub(super) mod notes;
#[cfg(feature = "sqlite")]
mod overflow;
#[cfg(feature = "postgres")]
mod postgres;
pub(super) mod receipt_row;
mod records;
#[cfg(feature = "sqlite")]
pub(super) mod scratch;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(super) mod tables;
pub(super) mod tenants;
mod transaction;
#[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]
pub(super) mod version_1;

pub(crate) use handle::InlineSteps;
pub use handle::Journal;
pub(crate) use job::Durability;
pub(crate) use lists::List;
#[cfg(feature = "postgres")]
pub use postgres::Login;
pub(crate) use records::{
    ActionRecord, Approval, AskTopic, Claim, ClaimLease, GrantRecord, KeyKind, Objects, Observed,
    RunRecord, StoredCall, decode, encode,
};
pub(crate) use transaction::{PAGE_BYTES, Part, Transaction, Whose, random};
