//! The ops `pending` and `inbox`, which list the actions that need a person in one reply.

use agent_boundary::gateway::{Entry, Gateway, State};
use serde_json::value::{RawValue, to_raw_value};

use super::replies::Fault;
use super::wire::Op;
use crate::support::approver::display::detailed_entry_json;

/// The largest list. It has room for the largest call, and as much again for the others.
const MAX_LIST_BYTES: usize = 128 << 20;

/// The entries as JSON text, which takes far less memory than parsed JSON. With an `agent`, only
/// that agent's are listed.
pub(super) async fn list(
    gateway: &Gateway,
    op: Op,
    agent: Option<String>,
) -> Result<Vec<Box<RawValue>>, Fault> {
    let mut bytes = 0;
    let as_text = move |entry: Entry| {
        let is_listed = matches!(op, Op::Inbox) || entry.state() != State::Errored;
        let is_reached = agent.is_none() || entry.agent() == agent.as_deref();
        if !is_listed || !is_reached || bytes > MAX_LIST_BYTES {
            return None;
        }
        let json = detailed_entry_json(&entry);
        drop(entry);
        Some(to_raw_value(&json).map_err(Fault::unavailable).and_then(|text| {
            bytes += text.get().len();
            (bytes <= MAX_LIST_BYTES).then_some(text).ok_or_else(too_large)
        }))
    };
    gateway.map_inbox(as_text).await?.into_iter().flatten().collect()
}

fn too_large() -> Fault {
    Fault::unavailable(format!(
        "the list is larger than the limit of {} MiB; `harness pending` lists any number of calls",
        MAX_LIST_BYTES >> 20
    ))
}
