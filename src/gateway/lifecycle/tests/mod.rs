//! Tests that drive the state machine directly, on a journal in memory.

mod concurrent;
mod edges;
mod news;
mod race;
mod simulation;
