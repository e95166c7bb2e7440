//! CEL, the Common Expression Language, in which a rule's `when` is written.
//!
//! - `values` sets up the library, and converts JSON values to CEL values. `patterns` runs its
//!   regular expressions.
//! - `detects` is our own function of that name, which finds what a mask would.
//! - `compile` parses an expression and checks it. `stack` gives the parser a large stack.
//! - `condition` evaluates a rule's `when` on a call. `direct` does that faster for the usual ones.
//! - `cost` limits the steps that it may take, and `metering` finds the places to count them.
//! - `expression` evaluates the CEL in a scenario file, which may give any JSON value.

mod compile;
mod condition;
mod cost;
mod detects;
mod direct;
#[cfg(feature = "proof")]
mod expression;
mod metering;
mod patterns;
mod stack;
mod values;

pub(super) use condition::{Condition, principal};
pub(super) use cost::TOO_COSTLY;
#[cfg(feature = "proof")]
pub(crate) use expression::Expression;
pub(crate) use stack::with_large_stack;
