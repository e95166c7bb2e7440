//! The server's time, as this process reckons it between round trips. All processes go by that one clock.

use std::time::Instant;

use crate::gateway::api::millis;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// The server's time in milliseconds since 1970, as it was reckoned at the instant.
    reckoned: u64,
    at: Instant,
}

impl Clock {
    pub fn new() -> Self {
        Self { reckoned: 0, at: Instant::now() }
    }

    pub fn now(&self) -> u64 {
        self.reckoned + millis(self.at.elapsed())
    }

    pub fn set(&mut self, now: u64) {
        (self.reckoned, self.at) = (now, Instant::now());
    }

    /// Takes in a time that the server read somewhere between `sent` and now. A reckoning that fits is kept,
    /// since a slow commit makes that time lag.
    pub fn correct(&mut self, read: u64, sent: Instant) {
        let now = self.now();
        let corrected = now.clamp(read, read + millis(sent.elapsed()) + 1);
        if corrected != now {
            self.set(corrected);
        }
    }
}
