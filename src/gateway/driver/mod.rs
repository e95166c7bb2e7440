//! Everything that happens between transactions: running rules and tools, waiting, and asking.
//!
//! A call goes through these files in order:
//!
//! 1. `calls.rs` takes it from a [`Run`], gives it its turn and makes a [`Ticket`].
//! 2. `ticket.rs` has `evaluate.rs` run the rules, and runs steps of the state machine until the call
//!    may run or must stop.
//! 3. `dispatch.rs` runs the tool and records its end. The tool holds an [`Action`] (`action.rs`).
//!    `results.rs` masks and cuts what it returns.
//! 4. `shown.rs` tells the guards of the output before the caller gets it.
//!
//! `gateway.rs` and `run.rs` define the two handles. The other files add one topic each to them,
//! such as a person's answers or the reconciler.

mod action;
mod answers;
mod calls;
mod dispatch;
mod elsewhere;
mod entry;
mod evaluate;
mod gateway;
mod grants;
mod inbox;
#[cfg(feature = "agent")]
mod lease;
mod notifications;
mod noting;
mod preview;
mod provenance;
pub(super) mod read_back;
mod reconcile;
mod remote;
mod results;
mod run;
mod run_facts;
mod shown;
pub(crate) mod spans;
mod ticket;
mod turns;
mod usage;
mod waiting;

pub use action::{Action, Commit};
pub use entry::Entry;
pub use gateway::Gateway;
pub use grants::Grant;
#[cfg(feature = "agent")]
pub(crate) use lease::Lease;
pub use provenance::ShownPart;
pub use remote::RemoteAttempt;
pub use run::Run;
pub use ticket::Ticket;
