//! Limits the memory that the requests under way hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::replies::Fault;

/// The most that the requests under way may weigh together. A request's weight is its bytes, and an
/// allowance for the values that are built from it.
const MAX_WEIGHT: usize = 96 << 20;
/// A lighter request is not counted, so that a large call never keeps a person from answering it.
const MIN_WEIGHT: usize = 64 << 10;

/// The weight of the requests that are under way.
#[derive(Default)]
pub(super) struct InFlight(Arc<AtomicUsize>);

/// One request's part of [`InFlight`]. Dropping it gives that part back.
pub(super) struct Share {
    total: Arc<AtomicUsize>,
    weight: usize,
}

impl InFlight {
    pub(super) fn add(&self, weight: usize) -> Share {
        let weight = if weight < MIN_WEIGHT { 0 } else { weight };
        self.0.fetch_add(weight, Relaxed);
        Share { total: self.0.clone(), weight }
    }
}

impl Share {
    /// Whether there is room for this request beside the others. There always is for one alone.
    pub(super) fn fits(&self) -> bool {
        self.weight == 0 || self.total.load(Relaxed) <= MAX_WEIGHT.max(self.weight)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.weight, Relaxed);
    }
}

/// The refusal of a request that does not fit.
pub(super) fn no_room() -> Fault {
    Fault::unavailable(format!(
        "the requests under way would hold more than the limit of {} MiB together; send this one again \
         when another has ended",
        MAX_WEIGHT >> 20
    ))
}
