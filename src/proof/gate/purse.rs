//! The spending cap, which all live runs of one proof share.

use std::sync::Mutex;

use crate::proof::lock;

pub(super) struct Purse {
    cap: f64,
    spent: Mutex<f64>,
}

impl Purse {
    pub(super) fn new(cap: f64) -> Self {
        Self { cap, spent: Mutex::new(0.0) }
    }

    /// Sets this much aside, unless that would pass the cap.
    pub(super) fn reserve(&self, cost: f64) -> Result<(), String> {
        let mut spent = lock(&self.spent);
        if *spent + cost > self.cap {
            return Err(format!("the spending cap of {} leaves too little to go on", self.cap));
        }
        *spent += cost;
        Ok(())
    }

    pub(super) fn settle(&self, reserved: f64, cost: f64) {
        *lock(&self.spent) += cost - reserved;
    }

    pub(super) fn left(&self) -> f64 {
        self.cap - *lock(&self.spent)
    }
}
