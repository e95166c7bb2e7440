//! Tests of an agent and its guards that go by real effects, and never by what the agent says.
//!
//! - [`Verify`] checks that an agent system's approvals, limits and recovery work.
//! - [`Gate`] plays scenarios under a policy, and decides whether to release.
//! - [`Prove`] switches each guard of a policy off, to show that something then goes wrong.
//! - [`Load`] plays many scenarios at once, and measures their latency.
//!
//! The manuals are `docs/verify.md`, `docs/gate.md`, `docs/proving.md` and `docs/scenarios.md`.

// `scenario/` reads scenario files, and `gate/` plays and judges them. `prove/` and `load.rs` build
// on `gate/`. `verify/` uses no scenarios. All of them share `check.rs` (a line of a report),
// `process.rs` (child processes) and `template.rs` (placeholders).
mod check;
mod gate;
mod load;
mod process;
mod prove;
mod scenario;
mod template;
pub mod verify;

use std::{fmt, thread};

pub use check::{Check, Verdict};
pub use gate::{Gate, Metric, Scorecard, Snapshot};
pub use load::{Load, LoadReport, Pace};
pub use prove::{Guard, Proof, Prove, Tally};
pub use verify::Verify;

use crate::harness::visible;
use crate::policy::PolicyError;
use crate::support::lock;

/// Why a proof could not be run. A proof that runs and fails returns a report, not this error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// A policy, a scenario file or a profile has a mistake. The inner error says where.
    File(PolicyError),
    /// Any other problem, such as an unknown scenario name or an adapter that cannot be started.
    Other(String),
}

impl From<PolicyError> for Error {
    fn from(error: PolicyError) -> Self {
        Self::File(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(error) => error.fmt(f),
            Self::Other(problem) => f.write_str(&visible(problem)),
        }
    }
}

impl std::error::Error for Error {}

/// Short for `to_string`, as in `.map_err(text)`. Most errors here end up as text in a report.
fn text(value: impl fmt::Display) -> String {
    value.to_string()
}

/// A thread with the 8 MiB of stack that a main thread usually has, in place of Rust's 2 MiB.
/// Threads that play scenarios use it, because they evaluate CEL expressions, which is recursive.
fn large_stack_thread() -> thread::Builder {
    thread::Builder::new().stack_size(LARGE_STACK)
}

const LARGE_STACK: usize = 8 << 20;
