//! One file for each question that the benchmarks answer.

pub mod backlog;
pub mod bytes;
pub mod clients;
pub mod growth;
pub mod million;
pub mod readers;
pub mod trips;
pub mod waiters;
