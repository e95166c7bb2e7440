//! What SQLite and Postgres share: how a step becomes rows, and how it is committed.
//!
//! A step never writes to the database itself. It works on a `view.rs`, which turns records into rows
//! (`stored_action.rs`, `stored_receipts.rs`, `packing.rs`). A `draft.rs` notes each row that is read
//! and written, by its `address.rs`. The store (`store.rs`) then commits that draft if all that was read
//! still holds. If not, `attempts.rs` runs the step again. `worker.rs` is the thread that does this.
//!
//! On Postgres, `known.rs` remembers rows, `optimistic.rs` decides what to send, and `locks.rs` what to lock.

pub(in crate::gateway) mod address;
pub(in crate::gateway) mod attempts;
mod draft;
mod known;
#[cfg(feature = "postgres")]
pub(in crate::gateway) mod locks;
#[cfg(feature = "postgres")]
pub(in crate::gateway) mod optimistic;
mod packing;
pub(super) mod receipt_pages;
pub(in crate::gateway) mod store;
pub(super) mod stored_action;
pub(super) mod stored_receipts;
pub(super) mod unmigrated;
pub(super) mod upgrade;
mod view;
pub(super) mod worker;
