//! What a server tells a client whose call was not stopped. See `driver/remote.rs`.

use std::time::Duration;

use super::Output;
use crate::harness::Call;

/// A call that was not stopped.
#[derive(Debug)]
pub enum RemoteStart<T> {
    /// The client may run the tool.
    Go(Box<Go>),
    /// The tool has run before.
    Replayed(Output<T>),
}

/// All that a client needs in order to run its tool.
#[derive(Debug)]
#[non_exhaustive]
pub struct Go {
    /// The action's id.
    pub action: String,
    /// The id of this attempt at it.
    pub attempt: String,
    /// The idempotency key.
    pub key: String,
    /// The checked call.
    pub call: Call,
    /// The time until the action's deadline, if it has one.
    pub time_left: Option<Duration>,
    /// Whether the tool has a mask or a limit on its words.
    pub has_result_rules: bool,
    /// Whether a guard reads the result.
    pub is_result_read: bool,
}
