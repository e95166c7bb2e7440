//! Tests that drive the state machine directly, on a journal in memory.

mod concurrent;
mod edges;
mod race;
mod simulation;
