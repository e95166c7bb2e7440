//! Guards on a run: checks that depend on what happened earlier, such as a budget or a loop.
//!
//! Each guard is one file that implements [`Guard`]. The state machine runs the list below, and
//! names no guard itself. To add one, write its file, and add a `mod` line and an entry to the list.
//! `order.rs` is the smallest example, and `pins.rs` the smallest that stores something.
//! `CONTRIBUTING.md` walks through it.

mod context;
mod interface;

pub(super) mod budgets;
pub(super) mod loops;
mod order;
mod pins;
pub(super) mod provenance;
pub(super) mod read_back;
pub(super) mod unknown_outcome;

use super::api::Error;
use super::journal::ActionRecord;
pub(crate) use context::{Context, Services};
pub(crate) use interface::{Ask, Check, Guard, GuardedAction, GuardedCall, Shown, ToolResult};

/// Every guard. If several would deny a call, the refusal names the first.
pub(crate) const ALL: &[&dyn Guard] = &[
    &pins::PinGuard,
    &order::OrderGuard,
    &budgets::BudgetGuard,
    &loops::LoopGuard,
    &read_back::ReadBackGuard,
    &unknown_outcome::UnknownOutcomeGuard,
    &provenance::ProvenanceGuard,
];

/// What the guards have to tell a person about the action's asks, as sentences without their full stops.
pub(crate) fn explain_asks(action: &ActionRecord) -> Result<Vec<String>, Error> {
    let of_each: Result<Vec<_>, _> = ALL.iter().map(|guard| guard.explain_ask(action)).collect();
    Ok(of_each?.concat())
}
