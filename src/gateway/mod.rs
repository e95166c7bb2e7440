//! The durable gateway: a boundary whose approvals, rejections and results survive a crash.
//!
//! A [`Gateway`] puts a [`Journal`] behind a [`Boundary`](crate::harness::Boundary). Open a [`Run`]
//! on it, and call tools through that run as you would through the boundary. A rejected call stays
//! rejected, a cancelled one never starts, and a finished one is replayed and not run again.
//! `docs/gateway.md` is the manual, and `docs/lifecycle.md` says exactly what holds.

// The folders, from the top down. Each imports only those below it, and a test holds that.
//
//   replay/     decides a journal's calls again, under other rules
//   audit/      reading, verifying, archiving and erasing the audit log
//   driver/     `Gateway`, `Run` and `Ticket`: runs rules and tools, and waits, between transactions
//   lifecycle/  the state machine, in which each step is one transaction
//   guards/     the guards on a run, one file each
//   journal/    the records, and the stores that keep them
//   api/        the plain public types
mod api;
mod audit;
mod driver;
mod guards;
mod journal;
mod lifecycle;
#[cfg(feature = "sqlite")]
#[doc(hidden)]
pub mod replay;

pub use api::{
    Barrier, Error, ErrorKind, Finding, Handover, Mask, Moment, Outcome, Output, Principal,
    Progress, Reply, Request, RunOptions, Signed, State, Status, Stopped, StoppedKind, Term, Tool,
    Usage,
};
#[doc(hidden)]
pub use api::{Go, RemoteStart, ResultRules, Shorten};
#[doc(hidden)]
pub use audit::Evidence;
pub use audit::{Head, Receipt};
pub use driver::{Action, Commit, Entry, Gateway, Grant, Run, ShownPart, Ticket};
pub use guards::budgets::Budget;
pub use guards::loops::Loops;
pub use guards::provenance::origins::Origin;
pub use journal::Journal;
#[cfg(feature = "postgres")]
pub use journal::Login;
#[doc(hidden)]
pub use {driver::RemoteAttempt, lifecycle::Contents, lifecycle::ServerTables};

#[cfg(feature = "proof")]
pub(crate) use api::digest::canonical;
#[cfg(feature = "policy")]
pub(crate) use guards::provenance::settings::{Checked, Requirement};
#[cfg(feature = "agent")]
pub(crate) use {
    api::block_on, api::digest::sha256, driver::Lease, driver::spans, guards::read_back::READ_BACK,
    lifecycle::LoopData,
};
